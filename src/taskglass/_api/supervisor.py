"""`Supervisor`: the front door. It checks what users pass and leaves the work to the engine."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, TypeVarTuple, cast, overload

from taskglass._api.batches import AsyncResults, BlockingResults
from taskglass._api.children import AsyncWork, PlainWork
from taskglass._api.context import TaskContext
from taskglass._api.handle import TaskHandle
from taskglass._api.job_queue import JobQueue
from taskglass._api.lending import await_tasks, block_for_tasks
from taskglass._calling.child_imports import check_not_importing
from taskglass._delivery.bus import Bus
from taskglass._delivery.streams import STREAM_CAPACITY, EventStream
from taskglass._delivery.subscriber import SubscriberTo
from taskglass._engine.attempt.stopping import KILL_AFTER
from taskglass._engine.base import Phase, Settings
from taskglass._engine.batch import Batch
from taskglass._engine.engine import Engine
from taskglass._engine.lifecycle.admission import check_all, not_running
from taskglass._engine.observe import snapshots
from taskglass._engine.observe.health import NOT_RUNNING, health
from taskglass._engine.observe.holds import ReadyWait
from taskglass._engine.resolver import Resolver
from taskglass._engine.run.run import SAVE_TIMEOUT, Run
from taskglass._hosting.body import Body
from taskglass._hosting.ctrl_c import is_unwinding_after_ctrl_c
from taskglass._hosting.exits import shutdown_at_exit
from taskglass._hosting.lifespans import in_server_lifespan
from taskglass._hosting.sigterm import default_sigterm
from taskglass._hosting.threads import host_in_thread, refuse_green_threads
from taskglass._model.declare import checks
from taskglass._model.declare.checks import Delay, Duration
from taskglass._model.declare.limits import Cost
from taskglass._model.declare.options import TaskDefaults
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.specs import TaskSpec, Wrappers
from taskglass._model.errors import CapacityError, ConfigError, NotRunningError
from taskglass._model.masking import Masker, Patterns
from taskglass._model.report.events import Event
from taskglass._model.report.outcomes import Outcome, ShutdownReport
from taskglass._model.report.snapshots import Health, SlotInfo, Stats, TaskInfo
from taskglass._model.words import SlotPolicy, State
from taskglass._singletons.leaders.base import Leader
from taskglass._util.awaiting import until
from taskglass._util.cores import usable_cores
from taskglass._util.forks import at_fork
from taskglass._util.lock import Lock
from taskglass._util.signals import stop_on_signals

if TYPE_CHECKING:
    from taskglass._queue.consumer.consumer import QueueConsumer

_R = TypeVar("_R")
_Item = TypeVar("_Item")
_Args = TypeVarTuple("_Args")

_Specs: TypeAlias = PlainWork[*tuple[()], Any] | Iterable[PlainWork[*tuple[()], Any]]
_Labels: TypeAlias = Mapping[str, object] | None
_Subscriber: TypeAlias = "SubscriberTo[Supervisor] | Callable[[Event], object]"

_NOTHING_TO_REPORT = ShutdownReport((), 0, 0)
_started: weakref.WeakSet[Supervisor] = weakref.WeakSet()


class Supervisor:
    """Runs tasks, restarts them, stops them in time, and reports all that happens.

    Run it with `async with sup:` on your event loop, or with `with sup:` in a program that has
    none, and give it work with `add`. Building one needs no loop and starts no thread. Once stopped
    it can start again, on any loop. Every plain method works from any thread. Durations are seconds
    or a `timedelta`.

    Args:
        name: Its name on every event and metric.
        specs: Specs to add at each start, all or none. Bind their arguments with
            `functools.partial`.
        subscribers: Exporters, other `Subscriber` objects, or functions that take an `Event`.
        defaults: A `TaskDefaults`, for the keywords that a spec leaves out.
        grace: How long an attempt that was told to stop has before it is force-aborted, in a
            shutdown too.
        drain_timeout: How long subscribers get, at the end of a shutdown, for the events that wait.
        max_concurrent: The most attempts that run at once, or `None` for no limit. Workers do not
            count, nor does an attempt while it waits for another task.
        max_threads: The most plain functions that run at once. Workers do not count.
        max_processes: The most attempts with `run_in="process"` that run at once, by default one
            for each usable core. Workers do not count.
        max_attempts_per_process: How many attempts a child process makes before a new one takes its
            place, which gives back what they leaked. `None` keeps it for as long as it has work.
        max_tasks: The most active tasks. Past it, `add` raises `CapacityError`.
        max_slot_queue: The most tasks that wait behind the owner of a slot.
        log_failures: Whether failures go to the standard logger `taskglass`, unless a subscriber
            logs them.
        loop_block_threshold: How long the event loop may be blocked before a `loop_blocked` event
            says by what. `None` turns those off.
        leader: A `FileLeader` or a `PostgresLeader`, which picks the one process that runs the
            specs with `singleton=True`.
        queue: A `JobQueue`, whose stored jobs it then runs.
        consumes: The registered specs whose stored jobs it runs: by default all, and none if empty.
        around: Functions with no arguments that each return a context manager, such as Flask's
            `app.app_context`. They are entered inside every attempt, before the spec's own.
        carry: Context variables that a job takes from its submitter whatever they hold. Otherwise
            it takes only plain values, the trace context and structlog's bindings.
        integrations: False turns off what is done for Django and Sentry where the application has
            imported them: connections and a scope for each attempt, and captured failures.
        redact: Regular expressions for secrets to mask in events, besides the built-in ones.
    """

    def __init__(
        self,
        *,
        name: str = "default",
        specs: _Specs = (),
        subscribers: _Subscriber | Iterable[_Subscriber] = (),
        defaults: TaskDefaults | None = None,
        grace: Duration = 20,
        drain_timeout: Duration = 5,
        max_concurrent: int | None = None,
        max_threads: int = 32,
        max_processes: int | None = None,
        max_attempts_per_process: int | None = None,
        max_tasks: int = 1_000_000,
        max_slot_queue: int = 100,
        log_failures: bool = True,
        loop_block_threshold: Duration | None = 0.5,
        leader: Leader | None = None,
        queue: JobQueue | None = None,
        consumes: TaskSpec[Any] | Iterable[TaskSpec[Any]] | None = None,
        around: Wrappers = (),
        carry: ContextVar[Any] | Iterable[ContextVar[Any]] = (),
        integrations: bool = True,
        redact: Patterns = (),
    ) -> None:
        if not isinstance(defaults, TaskDefaults | None):
            raise checks.wrong("defaults", defaults, "a TaskDefaults(...)")
        if not isinstance(leader, Leader | None):
            raise checks.wrong("leader", leader, "a FileLeader(path) or PostgresLeader(dsn, name)")
        if not isinstance(queue, JobQueue | None):
            raise checks.wrong("queue", type(queue), "a JobQueue(path or DSN)")
        self._leader = leader
        self._queue = queue
        self._consumes = _consumed_names(queue, consumes)
        self._consumer: QueueConsumer | None = None
        self._settings = Settings(
            name=checks.label("name", name),
            defaults=defaults,
            grace=checks.seconds("grace", grace),
            drain_timeout=checks.seconds("drain_timeout", drain_timeout),
            max_concurrent=checks.count_limit("max_concurrent", max_concurrent),
            max_threads=checks.whole("max_threads", max_threads, least=1),
            max_processes=checks.count_limit("max_processes", max_processes) or usable_cores(),
            max_attempts_per_process=checks.count_limit(
                "max_attempts_per_process", max_attempts_per_process
            ),
            max_tasks=checks.whole("max_tasks", max_tasks, least=1),
            max_slot_queue=checks.whole("max_slot_queue", max_slot_queue, least=0),
            loop_block_threshold=checks.time_limit("loop_block_threshold", loop_block_threshold),
            has_leader=leader is not None,
            around=checks.wrappers("around", around),
            carry=checks.variables("carry", carry),
            integrations=checks.flag("integrations", integrations),
            masker=Masker(redact),
        )
        self._resolver = Resolver(self._settings)
        self._specs = self._resolve(specs)
        self._bus = Bus(self.masker, log_failures=checks.flag("log_failures", log_failures))
        self._run: Run | None = None
        self._engine: Engine | None = None
        self._body: Body | None = None
        for subscriber in checks.several(subscribers):
            self._bus.subscribe(subscriber)

    @property
    def name(self) -> str:
        """The name on its events and metrics."""
        return self._settings.name

    @property
    def shutdown_limit(self) -> float:
        """The most seconds that a shutdown takes: the grace, one to force-abort, and the drain.

        With a `queue` it has two more, to save the results.
        """
        to_save = 0.0 if self._queue is None else SAVE_TIMEOUT
        return self._settings.grace + 2 * KILL_AFTER + to_save + self._settings.drain_timeout

    @property
    def queue(self) -> JobQueue | None:
        """The `JobQueue` that it was given."""
        return self._queue

    @property
    def masker(self) -> Masker:
        """What hides the secrets in its events, `redact` included."""
        return self._settings.masker

    @property
    def subscribers(self) -> tuple[SubscriberTo[Supervisor], ...]:
        """Its subscribers, in order."""
        return tuple(queue.subscriber for queue in self._bus.subscribed)

    def subscribe(self, subscriber: _Subscriber) -> None:
        """Add a subscriber to a supervisor that is not running."""
        if self._is_live():
            raise ConfigError("Subscribe before the start, or read sup.events() while it runs.")
        self._bus.subscribe(subscriber)

    def _resolve(self, specs: _Specs) -> list[tuple[Any, Policy]]:
        return [(spec, self._resolver.policy_for(spec, 0)) for spec in checks.several(specs)]

    def _is_live(self) -> bool:
        run = self._run
        return run is not None and run.report is None and not run.engine.lock.forked

    # Starting and stopping

    async def start(self) -> None:
        """Start on the running loop, and add the `specs`. Installs no signal handler."""
        await self._new_run(self._specs).start(self, self._specs)

    def _new_run(
        self, specs: list[tuple[Any, Policy]], on_critical: Callable[[], None] | None = None
    ) -> Run:
        refuse_green_threads()
        check_not_importing()
        policies = [policy for _, policy in specs]
        listed = {policy.identity for policy in policies}
        needed = self._resolver.needs_of(policies, lambda policy: policy.identity in listed)
        check_all(self._settings, policies + [policy for _, policy in needed])
        self._check_consumed_specs()
        if self._run and self._is_live() and self._run.engine.runtime.loop.raw.is_closed():
            self._run.end_without_loop()  # Sooner than the watchdog would.
        new_election = None
        if self._leader is not None:
            from taskglass._singletons.election import Election  # To keep `import taskglass` quick.

            new_election = partial(Election, self._leader)
        with self._bus.lock.mutex:
            if self._is_live():
                raise ConfigError(f"Supervisor {self.name} is running already. Shut it down first.")
            # Across a fork the bus is new, and nothing of the last run goes on.
            last = self._engine if self._engine and self._engine.bus is self._bus else None
            self._engine = Engine(
                settings=self._settings,
                resolver=self._resolver,
                bus=self._bus,
                previous=last,
                on_critical=on_critical,
                new_handle=TaskHandle,
                context_of=TaskContext,
            )
            self._run = Run(self._engine, new_election)
            if self._queue is not None:
                self._consumer = self._queue._consumer(self._run, self._consumes, self)
                self._run.use_consumer(self._consumer)
            _started.add(self)
            return self._run

    def _check_consumed_specs(self) -> None:
        registered = self._queue._registry.by_name if self._queue else {}
        for name, (spec, policy, _) in registered.items():
            if self._consumes is None or name in self._consumes:
                self._resolver.policy_for(spec, policy.least_args)

    def request_shutdown(self, skip_grace: bool = False, *, start_due: bool = True) -> None:
        """Begin the shutdown and return at once. Safe in a signal handler.

        With `skip_grace`, what still runs is force-aborted now. With `start_due=False`, jobs that
        only await their turn do not start any more, as after Ctrl-C.
        """
        if self._engine is not None and self._is_live():
            with_grace = Phase.DRAINING if start_due else Phase.CLOSING
            self._engine.request_shutdown(Phase.FORCING if skip_grace else with_grace)

    async def shutdown(self) -> ShutdownReport:
        """Stop every task within `shutdown_limit`. All callers share one shutdown and report."""
        if (run := self._run) is None:
            return _NOTHING_TO_REPORT
        run.engine.deadlocks.refuse_shutdown()
        self.request_shutdown(start_due=not is_unwinding_after_ctrl_c())
        await run.wait_for_report()
        return _report_of(run)

    async def __aenter__(self) -> Self:
        body = Body()
        run = self._new_run(self._specs, body.cancel)
        self._body = body
        await run.start(self, self._specs)
        body.enter(canceled=run.engine.losses.critical_error is not None)
        default_sigterm.watch(run, body)
        return self

    async def __aexit__(self, error_type: object = None, *_: object) -> None:
        self._bus.lock.release_if_leaked()
        if self._body is not None:
            self._body.leave()
        try:
            if self._run is not None and self._waits_for_jobs(error_type):
                await self._run.leave_block()
        finally:
            try:
                await self.shutdown()
            finally:
                default_sigterm.after_shutdown()

    def _waits_for_jobs(self, error_type: object) -> bool:
        return error_type is None and self._is_live() and not in_server_lifespan()

    def start_in_thread(self) -> None:
        """Start on a loop and a daemon thread of its own, for a program that has no loop.

        If the program exits without a shutdown, that happens then.
        """

        async def stopped() -> None:
            assert self._run is not None
            await self._run.stopped()

        host_in_thread(self.start, stopped)
        assert self._run is not None
        shutdown_at_exit.add(self._run)
        default_sigterm.watch(self._run)
        if asyncio._get_running_loop() is not None:  # As when an ASGI server imports the program.
            self._run.note_callers_loop()

    def shutdown_blocking(self) -> ShutdownReport:
        """`shutdown`, for code on another thread. It returns in time even if the loop is stuck."""
        if (run := self._run) is None:
            return _NOTHING_TO_REPORT
        if run.report is None:
            run.engine.deadlocks.refuse_blocking("shutdown_blocking()", "await sup.shutdown()")
            run.engine.deadlocks.refuse_shutdown()
            try:
                with default_sigterm.exit_put_off():
                    self.request_shutdown(start_due=not is_unwinding_after_ctrl_c())
                    run.block_for_report()
            except KeyboardInterrupt:
                self.request_shutdown(skip_grace=True)
                raise
        default_sigterm.after_shutdown()
        return _report_of(run)

    def __enter__(self) -> Self:
        self.start_in_thread()
        return self

    def __exit__(self, error_type: object = None, *_: object) -> None:
        self._bus.lock.release_if_leaked()
        try:
            if self._run is not None and self._waits_for_jobs(error_type):
                self._run.leave_block_blocking()
        finally:
            self.shutdown_blocking()

    async def run(self, specs: _Specs = ()) -> list[Outcome[Any]]:
        """Start, run until every task has ended or SIGINT or SIGTERM comes, and shut down.

        With a `queue`, only a signal or a shutdown ends it. Returns the outcomes of `specs` in
        order, or with none given, of the supervisor's own.
        """
        given = self._resolve(specs)
        run = self._new_run(self._specs + given)
        lock = run.engine.lock
        registry = run.engine.registry
        with stop_on_signals(self.request_shutdown):
            try:
                handles = await run.start(self, self._specs + given)
                if self._queue is None:
                    await until(lock, registry.idle_waiters, registry.is_idle)
                else:
                    await run.stopped()
            finally:
                await self.shutdown()
        return [await handle for handle in handles[-len(given) :]]

    # Adding work

    @overload
    def add(
        self,
        spec: AsyncWork[*_Args, _R],
        /,
        *args: *_Args,
        delay: Delay | None = None,
        labels: _Labels = None,
        priority: Duration | None = None,
        cost: Cost | None = None,
    ) -> TaskHandle[_R]: ...
    @overload
    def add(
        self,
        spec: PlainWork[*_Args, _R],
        /,
        *args: *_Args,
        delay: Delay | None = None,
        labels: _Labels = None,
        priority: Duration | None = None,
        cost: Cost | None = None,
    ) -> TaskHandle[_R]: ...
    def add(  # type: ignore[misc]
        self,
        spec: Any,
        /,
        *args: Any,
        delay: Any = None,
        labels: Any = None,
        priority: Any = None,
        cost: Any = None,
        **stray: Any,
    ) -> TaskHandle[Any]:
        """Make a task of a spec or a bare function, and return its handle at once.

        Args:
            spec: A `TaskSpec`, or a function, which stands for `TaskSpec.once(function)`.
            *args: The function's arguments. Give it keywords with `functools.partial`.
            delay: A duration to wait, or an aware datetime to wait for, in place of the spec's.
            labels: Labels besides the spec's. These win, and `None` as a value removes one.
            priority: A head start, in seconds, over the other tasks that wait to start.
            cost: How many times each start counts against a rate, as in `{tokens: 1200}`.

        Raises:
            DuplicateTaskError: The spec is `unique`, and a task of its name is active.
            CapacityError: The supervisor holds `max_tasks` tasks.
            NotRunningError: It has not started, or is shutting down.
        """
        if stray:
            raise checks.stray_keywords("add", stray)
        engine = self._engine or self._engine_for(spec, args)
        handle: TaskHandle[Any] = engine.add(
            spec, args, delay=delay, labels=labels, priority=priority, cost=cost
        )
        return handle

    @overload
    async def add_when_ready(
        self,
        spec: AsyncWork[*_Args, _R],
        /,
        *args: *_Args,
        delay: Delay | None = None,
        labels: _Labels = None,
        priority: Duration | None = None,
        cost: Cost | None = None,
    ) -> TaskHandle[_R]: ...
    @overload
    async def add_when_ready(
        self,
        spec: PlainWork[*_Args, _R],
        /,
        *args: *_Args,
        delay: Delay | None = None,
        labels: _Labels = None,
        priority: Duration | None = None,
        cost: Cost | None = None,
    ) -> TaskHandle[_R]: ...
    async def add_when_ready(self, spec: Any, /, *args: Any, **options: Any) -> TaskHandle[Any]:  # type: ignore[misc]
        """Like `add`, with its `delay`, `labels`, `priority` and `cost`. Waits at `max_tasks`."""
        engine = self._engine_for(spec, args)  # A wrong call need not wait for its error.

        policy = self._resolver.policy_for(spec, len(args))
        registry = engine.registry
        waiters = registry.wide_room_waiters if policy.needs else registry.room_waiters

        def room() -> int:
            wanted = 1 + len(self._resolver.needs_of([policy], engine.needs.task_of))
            return self._settings.max_tasks - wanted

        def can_wait() -> bool:
            return engine.runtime.phase is Phase.RUNNING and room() >= 0

        def may_try() -> bool:
            return len(registry.tasks) <= room() or not can_wait()

        try:
            while True:
                await await_tasks(engine, waiters, may_try)
                try:
                    return self.add(spec, *args, **options)
                except CapacityError:  # Another thread took the room.
                    if not engine.lock.run(can_wait):
                        raise
        finally:
            with engine.lock.mutex:  # If we leave room unused, the next in line must hear of it.
                if len(registry.tasks) < self._settings.max_tasks:
                    registry.offer_room()

    @overload
    def submit(
        self,
        spec: AsyncWork[*_Args, _R],
        /,
        *args: *_Args,
        slot: object = None,
        policy: SlotPolicy | str = "queue",
        delay: Delay | None = None,
        labels: _Labels = None,
        priority: Duration | None = None,
        cost: Cost | None = None,
    ) -> TaskHandle[_R]: ...
    @overload
    def submit(
        self,
        spec: PlainWork[*_Args, _R],
        /,
        *args: *_Args,
        slot: object = None,
        policy: SlotPolicy | str = "queue",
        delay: Delay | None = None,
        labels: _Labels = None,
        priority: Duration | None = None,
        cost: Cost | None = None,
    ) -> TaskHandle[_R]: ...
    def submit(  # type: ignore[misc]
        self,
        spec: Any,
        /,
        *args: Any,
        slot: object = None,
        policy: SlotPolicy | str = "queue",
        delay: Any = None,
        labels: Any = None,
        priority: Any = None,
        cost: Any = None,
        **stray: Any,
    ) -> TaskHandle[Any]:
        """Like `add`, but one task at a time owns the `slot`.

        The slot is a string, an integer or a UUID, and by default the `name` that the spec was
        given. If it is busy, `policy` says what the new task does: "queue" behind the owner,
        "replace" it, or "drop" out. A task that the slot refuses gets the outcome `rejected`.
        `delay`, `labels`, `priority` and `cost` are as for `add`.
        """
        if stray:
            raise checks.stray_keywords("submit", stray)
        options = self._resolver.policy_for(spec, len(args))
        if slot is None and "name" not in options.given:
            raise ConfigError(
                f'submit() needs a slot, such as sup.submit({options.name}, slot="tenant-42").'
                " Only a spec that was given a name may leave it out."
            )
        key = options.name if slot is None else checks.slot_label(slot)
        when_busy = checks.word("policy", policy, SlotPolicy)
        engine = self._engine or self._engine_for(spec, args)
        handle: TaskHandle[Any] = engine.add(
            spec,
            args,
            delay=delay,
            labels=labels,
            priority=priority,
            cost=cost,
            slot=key,
            when_busy=when_busy,
        )
        return handle

    @overload
    def map(
        self,
        spec: AsyncWork[_Item, _R],
        items: Iterable[_Item] | AsyncIterable[_Item],
        /,
        *,
        ordered: bool = False,
        labels: _Labels = None,
    ) -> AsyncIterator[tuple[_Item, Outcome[_R]]]: ...
    @overload
    def map(
        self,
        spec: PlainWork[_Item, _R],
        items: Iterable[_Item] | AsyncIterable[_Item],
        /,
        *,
        ordered: bool = False,
        labels: _Labels = None,
    ) -> AsyncIterator[tuple[_Item, Outcome[_R]]]: ...
    def map(
        self, spec: Any, items: Any, /, *, ordered: bool = False, labels: _Labels = None
    ) -> AsyncIterator[tuple[Any, Outcome[Any]]]:
        """Run a job for each item, and yield each item with its `Outcome` as that comes.

        It takes items lazily, and keeps about twice as many in flight as can run. After a `break`
        it takes no more, and those in flight finish. An error of the input is raised after the
        outcomes of the items before it.

        Args:
            spec: A job's `TaskSpec` or a function, which is called with one item.
            items: An iterable, or an async one.
            ordered: True yields in the order of the items.
            labels: Labels for every job.

        Raises:
            NotRunningError: A shutdown has kept an item from running to its end.
        """
        return AsyncResults(self._batch(spec, ordered, labels), items)

    @overload
    def map_blocking(
        self,
        spec: AsyncWork[_Item, _R],
        items: Iterable[_Item],
        /,
        *,
        ordered: bool = False,
        labels: _Labels = None,
    ) -> Iterator[tuple[_Item, Outcome[_R]]]: ...
    @overload
    def map_blocking(
        self,
        spec: PlainWork[_Item, _R],
        items: Iterable[_Item],
        /,
        *,
        ordered: bool = False,
        labels: _Labels = None,
    ) -> Iterator[tuple[_Item, Outcome[_R]]]: ...
    def map_blocking(
        self, spec: Any, items: Any, /, *, ordered: bool = False, labels: _Labels = None
    ) -> Iterator[tuple[Any, Outcome[Any]]]:
        """`map`, with its `ordered` and `labels`, for code on another thread."""
        return BlockingResults(self._batch(spec, ordered, labels), items)

    def _batch(self, spec: Any, ordered: bool, labels: _Labels) -> Batch:
        policy = self._resolver.policy_for(spec, 1)
        checks.labels("labels", labels, policy.labels)
        engine = self._running_engine()
        return Batch(engine, spec, policy, labels=labels, ordered=checks.flag("ordered", ordered))

    def _engine_for(self, spec: Any, args: tuple[Any, ...]) -> Engine:
        """The engine. A mistake in the call is raised before the lack of one."""
        self._resolver.policy_for(spec, len(args))
        return self._running_engine()

    async def join(self) -> None:
        """Wait until no job is left, retries included. Long-lived tasks do not count."""
        if (engine := self._engine) is not None:
            engine.deadlocks.refuse_join()
            await await_tasks(engine, engine.registry.job_waiters, lambda: not engine.registry.jobs)

    def join_blocking(self, timeout: Duration | None = None) -> None:
        """`join`, for code on another thread. Raises `TimeoutError` after `timeout`."""
        limit = None if timeout is None else checks.seconds("timeout", timeout)
        if (run := self._run) is not None and run.report is None:
            engine = run.engine
            registry = run.engine.registry
            engine.deadlocks.refuse_blocking("join_blocking()", "await sup.join()")
            engine.deadlocks.refuse_join()
            if not block_for_tasks(engine, registry.job_waiters, lambda: not registry.jobs, limit):
                raise TimeoutError(f"{registry.jobs} job(s) are still active after {limit:g} s.")

    async def ready(self) -> None:
        """Wait until every task that another `needs` is ready.

        Raises `DependencyError` if one has failed for good, and `NotRunningError` in a shutdown.
        """
        wait = ReadyWait(engine := self._running_engine())
        await await_tasks(engine, engine.runtime.changes, wait.is_over)
        wait.raise_unless_ready()

    def ready_blocking(self, timeout: Duration | None = None) -> None:
        """`ready`, for code on another thread. Raises `TimeoutError` after `timeout`."""
        limit = None if timeout is None else checks.seconds("timeout", timeout)
        wait = ReadyWait(engine := self._running_engine())
        engine.deadlocks.refuse_blocking("ready_blocking()", "await sup.ready()")
        if not block_for_tasks(engine, engine.runtime.changes, wait.is_over, limit):
            names = ", ".join(name for name, need in self.stats().needs.items() if not need.ready)
            raise TimeoutError(f"Still not ready after {limit:g} s: {names}.")
        wait.raise_unless_ready()

    def _running_engine(self) -> Engine:
        if self._engine is None:
            raise not_running(self.name)
        return self._engine

    # Looking

    def get(self, task_id: str) -> TaskHandle[Any] | None:
        """The handle of the active task with this id."""
        task = self._engine.find(task_id) if self._engine else None
        return cast("TaskHandle[Any]", task.handle) if task and task.outcome is None else None

    def tasks(
        self,
        *,
        name: str | None = None,
        slot: object = None,
        state: State | str | None = None,
        labels: _Labels = None,
        parent: TaskHandle[Any] | str | None = None,
        limit: int | None = None,
    ) -> list[TaskHandle[Any]]:
        """The handles of the active tasks that match every filter, oldest first.

        Args:
            name: Only tasks of this name.
            slot: Only the owner of this slot, and the tasks behind it.
            state: Only tasks in this `State`.
            labels: Only tasks that have all these labels.
            parent: Only the children of this task, given by its handle or id.
            limit: The most to return.
        """
        name = None if name is None else checks.label("name", name)
        slot = None if slot is None else checks.slot_label(slot)
        state = None if state is None else checks.word("state", state, State)
        wanted = checks.labels("labels", labels)
        limit = checks.count_limit("limit", limit)
        if (engine := self._engine) is None:
            return []
        parent_id = parent.id if isinstance(parent, TaskHandle) else parent
        return snapshots.handles(engine, name, slot, state, wanted, parent_id, limit)

    def info(self, task_id: str) -> TaskInfo | None:
        """A snapshot of an active task, or of one of the last 1,000 that finished."""
        if (engine := self._engine) is None or (task := engine.find(task_id)) is None:
            return None
        return engine.lock.run(snapshots.task_info, engine, task)

    def stack(self, task_id: str) -> str | None:
        """`handle.stack()` by id. It also reaches the abandoned code of a job that has ended."""
        if (engine := self._engine) is None or (task := engine.find(task_id)) is None:
            return None
        return snapshots.stack(engine, task)

    def slots(self, *, limit: int | None = None) -> dict[str, SlotInfo]:
        """The busy slots, up to `limit`."""
        if (engine := self._engine) is None:
            return {}
        return snapshots.slots(engine, checks.count_limit("limit", limit))

    def stats(self) -> Stats:
        """Counts and times for each name, and the counts of each subscriber."""
        lag = self._run.watchdog.loop_lag if self._run else 0.0
        stats = self._lock().run(snapshots.stats, self._settings, self._bus, self._engine, lag)
        if self._consumer is None or not self._is_live():
            return stats
        return stats._replace(queue=self._consumer.stats())

    def health(self) -> Health:
        """`ok`, `degraded` or `down`, with the reasons."""
        if (run := self._run) is None:
            return NOT_RUNNING
        queue_troubles = self._consumer.troubles() if self._consumer else []
        return health(run.engine, run.watchdog.loop_stuck_for, queue_troubles)

    def events(self, capacity: int = STREAM_CAPACITY) -> EventStream:
        """Every event from now until `supervisor_stopped`. It is empty once that has passed.

        Up to `capacity` events wait for the reader; more are dropped and counted.
        """
        capacity = checks.whole("capacity", capacity, least=1)
        with self._lock().mutex:
            ended = self._engine is not None and self._engine.runtime.ended
            return self._bus.stream(None, capacity, None, [] if ended else None)

    def _lock(self) -> Lock:
        return self._engine.lock if self._engine else self._bus.lock

    def __repr__(self) -> str:
        return f"<Supervisor {self.name} {'running' if self._is_live() else 'stopped'}>"


def _consumed_names(queue: JobQueue | None, consumes: object) -> frozenset[str] | None:
    if consumes is None:
        return None
    if queue is None:
        raise ConfigError("consumes lists the stored jobs to run, so it needs queue=JobQueue(...).")
    return frozenset(queue._registry.of(spec).policy.name for spec in checks.several(consumes))


def _report_of(run: Run) -> ShutdownReport:
    if run.engine.losses.critical_error is not None:
        raise run.engine.losses.critical_error
    assert run.report is not None
    return run.report


def _started_before_fork() -> NotRunningError:
    return NotRunningError(
        "This supervisor was started before the process forked, and its threads did not come"
        " along. Start it after the fork: in gunicorn's post_fork hook, or in the"
        " application's lifespan."
    )


def _disown_after_fork() -> None:
    for supervisor in list(_started):
        if supervisor._engine is not None and supervisor._is_live():
            supervisor._engine.lock.refuse_after_fork(_started_before_fork)
        supervisor._bus = supervisor._bus.for_child_process()


at_fork(after_in_child=_disown_after_fork)

"""One run of a supervisor: brings the engine and the threads around it up, and down again."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeAlias

from taskglass._delivery.failure_log import log_without_waiting, logger
from taskglass._delivery.thread import SubscriberThread
from taskglass._engine.attempt import attempt_of
from taskglass._engine.attempt.stopping import KILL_AFTER
from taskglass._engine.base import EventLoop, Phase, VirtualClock
from taskglass._engine.engine import Engine
from taskglass._engine.lifecycle.losses import goes_back_to_queue
from taskglass._engine.observe.health import is_down
from taskglass._engine.observe.notices import report_subscriber_trouble
from taskglass._engine.observe.watchdog import Watchdog
from taskglass._engine.run.gil_sharing import GilSharing
from taskglass._engine.run.shutdown import Shutdown, commonest_names
from taskglass._model.declare.policy import Policy
from taskglass._model.errors import NotRunningError
from taskglass._model.report.outcomes import AbortedTask, ShutdownReport
from taskglass._model.words import EventKind
from taskglass._util.awaiting import until
from taskglass._util.waiting import block_until

_Specs: TypeAlias = Sequence[tuple[Any, Policy]]

SUBSCRIBER_START_TIMEOUT = 30.0
_SPECS_PER_TURN = 2_000
_EXPLAIN_WAIT_AFTER = 10.0


class Election(Protocol):
    """The threads that try for the lead, if the supervisor has a leader."""

    def start(self) -> None: ...

    def is_busy(self) -> bool: ...

    @property
    def done(self) -> bool: ...


NewElection: TypeAlias = Callable[[Engine, Callable[[], bool]], Election]  # It is given `is_down`.

SAVE_TIMEOUT = 2.0


class Consumer(Protocol):
    """The threads that take jobs from a queue and save their results. Call it under the lock."""

    def start(self) -> None: ...

    def is_busy(self) -> bool: ...

    def finish(self) -> None:
        """Every task has its outcome, so save what is left."""

    def has_saved(self) -> bool: ...


class Run:
    """Its public methods take the lock themselves."""

    def __init__(self, engine: Engine, new_election: NewElection | None) -> None:
        self.engine = engine
        self._new_election = new_election
        self.watchdog = Watchdog(engine, self._do_housekeeping, self.end_without_loop)
        self.report: ShutdownReport | None = None
        self._runtime = engine.runtime
        self._lock = engine.lock
        self._changes = engine.bus.changes
        self._shutdown = Shutdown(engine)
        self._gil_sharings: list[GilSharing] = []
        self._election: Election | None = None
        self._consumer: Consumer | None = None
        self._threads: Sequence[SubscriberThread] = ()  # The bus's own list passes to the next run.
        self._started = False
        self._aborted: tuple[AbortedTask, ...] = ()
        self._dropped_before = engine.bus.dropped()
        if isinstance(clock := engine.runtime.clock, VirtualClock):
            clock.holds.append(self._needs_real_time)
            clock.mutexes.append(self._lock.mutex)

    def use_consumer(self, consumer: Consumer) -> None:
        """Call this before the start."""
        self._consumer = consumer

    async def start(self, supervisor: object, specs: _Specs) -> list[Any]:
        """Start the subscribers, add the specs, open, and return the handles.

        If it raises, nothing is left running.
        """
        runtime = self._runtime
        handles = list[Any]()
        self._lock.run(self._share_gil, runtime.loop)
        try:
            await self._start_subscribers(supervisor)
            self.watchdog.start()
        except BaseException:
            self._lock.run(self._close_events)
            await self._drain([thread for thread in self._threads if thread.started])
            raise
        # From here on the main task ends the run, even if our caller is canceled.
        main_task = runtime.loop.start_main_task(self._main(specs, handles))
        main_task.add_done_callback(self._main_ended)
        try:
            await until(self._lock, self._changes, lambda: self._started or runtime.ended)
        except asyncio.CancelledError:
            self.engine.request_shutdown()
            await self.stopped()
            raise
        if not self._started:
            name = runtime.settings.name
            raise NotRunningError(f"Supervisor {name} was shut down before it had started.")
        return handles

    def note_callers_loop(self) -> None:
        """The caller's thread runs another loop than ours, which could starve ours of the GIL."""
        self._lock.run(self._share_gil, EventLoop(self._lock))

    def _share_gil(self, loop: EventLoop) -> None:
        if self.report is None:
            self._gil_sharings.append(GilSharing(loop, self.watchdog.interval))

    async def _start_subscribers(self, supervisor: object) -> None:
        self._threads = threads = self._lock.run(self.engine.bus.open, supervisor)
        for thread in threads:
            thread.start()

        def slow() -> list[str]:
            return [thread.queue.name for thread in threads if not thread.started]

        def hurried() -> bool:
            return self._runtime.requested >= Phase.FORCING

        with suppress(TimeoutError):
            async with asyncio.timeout(SUBSCRIBER_START_TIMEOUT):
                await until(self._lock, self._changes, lambda: hurried() or not slow())
        if (names := ", ".join(slow())) and not self._runtime.ended:
            limit = "before the shutdown" if hurried() else f"in {SUBSCRIBER_START_TIMEOUT:g} s"
            raise TimeoutError(f"The start() of subscriber {names} did not return {limit}.")
        for thread in threads:
            if thread.start_error is not None:
                thread.start_error.add_note(f"Subscriber {thread.queue.name} could not start.")
                raise thread.start_error

    async def _main(self, specs: _Specs, handles: list[Any]) -> None:
        while self._lock.run(self._add_specs, specs, handles):
            await self._shutdown.next_turn()
        del specs, handles
        await self._shutdown.end_all_tasks()
        if self._consumer is not None:
            self._lock.run(self._consumer.finish)
            deadline = self._runtime.clock.now() + SAVE_TIMEOUT
            await self._shutdown.wait(self._consumer.has_saved, deadline)
        if self._emit_last_event():
            await self._drain(self._threads)

    def _main_ended(self, _task: object) -> None:
        if not self._runtime.ended:  # Such as when it was canceled before its first step.
            self.end_without_loop()

    def _add_specs(self, specs: _Specs, handles: list[Any]) -> bool:
        """Add one turn's worth of specs, and open after the last. True while more are to come.

        It is one step so that whoever sees `supervisor_started` can add tasks.
        """
        engine = self.engine
        added = len(handles)
        if self._runtime.phase is not Phase.STARTING:
            return False
        if not added:
            engine.events.emit(EventKind.SUPERVISOR_STARTED)
        for spec in specs[added : added + _SPECS_PER_TURN]:
            handles.append(engine.add_at_start(*spec))
        if added + _SPECS_PER_TURN < len(specs):
            return True
        self._started = True
        self._runtime.end_start()
        if self._new_election is not None:
            self._election = self._new_election(engine, self._is_down)
            self._lock.after_release(self._election.start)
        if self._consumer is not None:
            self._consumer.start()
        engine.dispatcher.open(engine.attempts.executors)
        return False

    def _is_down(self) -> bool:
        return is_down(self.engine, self.watchdog.loop_stuck_for)

    async def leave_block(self) -> None:
        """Wait for the jobs, however long they take, or until a shutdown is requested."""
        self._lock.run(self._begin_leaving)
        await until(self._lock, self._changes, self.engine.block.may_end)

    def leave_block_blocking(self) -> None:
        """`leave_block`, for code on another thread."""
        self._lock.run(self._begin_leaving)
        block_until(self._lock, self._changes, self.engine.block.may_end, None)

    def _begin_leaving(self) -> None:
        self.engine.block.leave(self.engine.registry.tasks.values())
        self._explain_wait_after(_EXPLAIN_WAIT_AFTER)

    def _explain_wait_after(self, delay: float) -> None:
        self._runtime.timers.set(self._runtime.clock.now() + delay, self._explain_wait, delay)

    def _explain_wait(self, last_delay: float) -> None:
        if not self.engine.block.may_end():
            jobs = self.engine.block.awaited
            message = (
                f"The block of supervisor {self._runtime.settings.name} is waiting for {len(jobs)}"
                f" job(s): {commonest_names(jobs)}. To end it without them, call"
                " request_shutdown()."
            )
            log_without_waiting(self._lock, logger.warning, "%s", message)
            self._explain_wait_after(2 * last_delay)

    async def stopped(self) -> None:
        """Wait until there is a report."""
        await until(self._lock, self._changes, lambda: self.report)

    async def wait_for_report(self) -> None:
        """Wait for the end of a shutdown that has been requested."""
        loop = self._runtime.loop
        # Only a main task on our own loop is sure to run whenever we could.
        ours = loop.main_task is not None and asyncio.get_running_loop() is loop.raw
        if not ours and self.report is None:
            guard = self.block_for_report
            threading.Thread(target=guard, name="taskglass-shutdown", daemon=True).start()
        await self.stopped()

    def block_for_report(self) -> None:
        """Block until the shutdown has ended, and end it from here if the loop does not."""
        runtime = self._runtime
        settings = self._runtime.settings
        lock = self._lock
        changes = self._changes
        block_until(lock, changes, lambda: runtime.requested >= Phase.FORCING, settings.grace)
        to_save = 0.0 if self._consumer is None else SAVE_TIMEOUT
        if block_until(lock, changes, lambda: runtime.ended, 2 * KILL_AFTER + to_save):
            block_until(lock, changes, lambda: self.report, settings.drain_timeout + KILL_AFTER)
        if self.report is None:
            self.end_without_loop()

    def end_without_loop(self) -> None:
        """End the run from another thread, because the loop has closed or will not answer."""
        self._shutdown.end_all_tasks_without_loop()
        if self._consumer is not None:
            self._lock.run(self._consumer.finish)
            block_until(self._lock, self._changes, self._consumer.has_saved, KILL_AFTER)
        if self._emit_last_event():
            threads = self._threads
            timeout = self._runtime.settings.drain_timeout
            parts: list[SubscriberThread | Election] = [*threads, *filter(None, [self._election])]
            block_until(self._lock, self._changes, lambda: all(p.done for p in parts), timeout)
        self._lock.run(self._publish_report)

    def _do_housekeeping(self) -> None:
        self._lock.run(self._tidy)
        for executor in self.engine.attempts.executors.values():
            executor.recover()

    def _tidy(self) -> None:
        if not self._runtime.ended:
            report_subscriber_trouble(self.engine.events)
            self.engine.dispatcher.refill()
            self.engine.lifecycle.compact()

    def _emit_last_event(self) -> bool:
        """False if somebody else has."""
        self.watchdog.stop()
        return self._lock.run(self._say_stopped)

    def _say_stopped(self) -> bool:
        engine = self.engine
        if self._runtime.ended:
            return False
        stacks = dict(engine.losses.aborted)
        for task in engine.registry.tasks.values():  # Only abandoned code is left.
            if (attempt := attempt_of(task)) is not None and not goes_back_to_queue(task):
                stacks[task] = attempt.stop.stack if attempt.stop else None
        self._aborted = tuple(
            AbortedTask(engine.ids.of(task), task.policy.name, task.slot, stack)
            for task, stack in stacks.items()
        )
        report_subscriber_trouble(engine.events)
        undone = engine.losses.unfinished
        losses = [f"{undone} job(s) were left undone by the shutdown."] if undone else []
        losses += [f"{len(stacks)} task(s) were force-aborted."] if stacks else []
        if unsaved := engine.stored.unsaved:
            losses.append(f"{unsaved} stored job(s) could not be saved, and will run again.")
        detail = " ".join(losses) or None
        engine.events.emit(EventKind.SUPERVISOR_STOPPED, count=undone, detail=detail)
        self._close_events()
        self._runtime.timers.close()
        for executor in engine.attempts.executors.values():
            executor.close()
        return True

    def _close_events(self) -> None:
        if not self._runtime.ended:
            self._runtime.advance(Phase.FLUSHING)
            self._runtime.end_start()
            self.engine.bus.close()

    async def _drain(self, threads: Sequence[SubscriberThread]) -> None:
        runtime = self._runtime
        election = self._election
        deadline = runtime.clock.now() + runtime.settings.drain_timeout
        await self._shutdown.wait(lambda: all(thread.done for thread in threads), deadline)
        await self._shutdown.wait(lambda: not self._is_busy(), deadline)
        if election is not None:
            await self._shutdown.wait(lambda: election.done, deadline)
        self._lock.run(self._publish_report)

    def _publish_report(self) -> None:
        engine = self.engine
        if self.report is None:
            for thread in self._threads:
                thread.give_up()
            dropped = engine.bus.dropped() - self._dropped_before
            unfinished = engine.losses.unfinished
            undone = tuple(engine.losses.undone)
            self.report = ShutdownReport(self._aborted, unfinished, dropped, undone)
            self._runtime.advance(Phase.STOPPED)
            while self._gil_sharings:
                self._gil_sharings.pop().stop()
            if isinstance(clock := self._runtime.clock, VirtualClock):
                clock.holds.remove(self._needs_real_time)
                clock.mutexes.remove(self._lock.mutex)

    def _needs_real_time(self) -> bool:
        """Virtual time must not skip ahead of a thread that is at work."""
        with self._lock.mutex:
            electing = self._election is not None and self._election.is_busy()
            consuming = self._consumer is not None and self._consumer.is_busy()
            return (
                electing or consuming or self._is_busy() or self._runtime.ended or not self._started
            )

    def _is_busy(self) -> bool:
        return any(each.is_busy() for each in self.engine.attempts.executors.values())

"""Runs functions in child processes, which can be killed. `taskglass._processes` does the work."""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from taskglass._calling.wrappers import call_wrapped, integrations_of
from taskglass._engine.attempt.attempt import Attempt
from taskglass._engine.attempt.calls import run_in_process
from taskglass._engine.attempt.executor import AttemptHost, Executor
from taskglass._engine.attempt.stopping import KILL_AFTER_TIMEOUT, Stopper
from taskglass._engine.base import Runtime, Timer, VirtualClock
from taskglass._model.report.stacks import render_position
from taskglass._util.waiting import wake_all

if TYPE_CHECKING:
    from taskglass._processes.parent import Call, Calls, Pool, Runner

# A killed attempt ends at once, unless its thread here is stuck, as in a handler of its logs.
_GIVE_UP_AFTER_TIMEOUT: Final = 10.0
_GIVE_UP_AFTER_GRACE: Final = 0.9
_SHARE_OF_DRAIN: Final = 0.9  # For children to exit in. The rest is for killing those that do not.


class _Job:
    """An attempt, from its launch until its runner has finished with it."""

    def __init__(self, attempt: Attempt, call: "Call") -> None:
        self.attempt = attempt
        self.call = call
        self.context: Context = attempt.context  # An attempt that is abandoned lets go of it.
        self.begun = False
        self.timer: Timer | None = None
        self.forced = False
        self.released = False


class _ProcessResources:
    """Made for the first attempt, since most programs never need them."""

    def __init__(self, calls: "Calls", pool: "Pool") -> None:
        self.calls = calls
        self.pool = pool


class ProcessExecutor(Executor):
    """Each child has a thread here, which speaks for it to the engine.

    `context_of` makes an attempt's `current()`, and `carried` picks the variables to send.
    """

    def __init__(
        self,
        runtime: Runtime,
        host: AttemptHost,
        stopper: Stopper,
        context_of: Callable[[Attempt], Any],
        carried: Callable[[Context], dict[Any, Any]],
    ) -> None:
        self.can_kill = True
        self._runtime = runtime
        self._host = host
        self._stopper = stopper
        self._context_of = context_of
        self._carried = carried
        self._jobs: dict[Attempt, _Job] = {}
        self._resources: _ProcessResources | None = None

    def start(self, attempt: Attempt) -> None:
        resources = self._ensure_resources()
        call = resources.calls.new(attempt.policy, attempt.task.fn, attempt.task.args)
        job = _Job(attempt, call)
        self._jobs[attempt] = job
        resources.pool.submit(job, beyond_limit=attempt.policy.worker)

    def _ensure_resources(self) -> _ProcessResources:
        if self._resources is None:
            # The check of the spec has imported it, without the lock.
            from taskglass._processes.parent import Calls, Options, Pool, Runner

            runtime = self._runtime
            settings = runtime.settings
            options = Options(
                masker=runtime.masker,
                integrations=settings.integrations,
                virtual_time=isinstance(runtime.clock, VirtualClock),
                grace=settings.grace,
            )
            pool = Pool(
                lock=runtime.lock,
                limit=settings.max_processes,
                new_runner=partial(
                    Runner, grace=settings.grace, max_attempts=settings.max_attempts_per_process
                ),
                serve=self._serve,
                on_exit=self._wake_shutdown,
            )
            self._resources = _ProcessResources(Calls(options), pool)
        return self._resources

    def _serve(self, job: _Job, runner: "Runner") -> None:
        """On the runner's thread, without the lock."""
        attempt = job.attempt
        try:
            if not attempt.ended:
                job.call.prepare(runner, self._carried(job.context))
            job.begun = job.context.run(self._host.begin, attempt)
            value = self._run(job, runner) if job.begun else None
        except BaseException as error:
            self._note_stop(job)
            self._end(job, runner, None, self._host.read_error(attempt, error))
        else:
            self._note_stop(job)
            self._end(job, runner, value, None)

    def _run(self, job: _Job, runner: "Runner") -> Any:
        attempt = job.attempt
        job.call.describe(
            self._context_of(attempt),
            trace_id=attempt.trace.trace_id if attempt.trace else None,
            variables=self._carried(job.context),  # A hook may have set more.
        )
        wrappers = integrations_of(attempt.integrations, on_loop=False)
        return job.context.run(call_wrapped, wrappers, run_in_process, (job.call.run, runner))

    def _note_stop(self, job: _Job) -> None:
        if (stopped := job.call.stopped) is not None:
            stack = self._runtime.masker.mask(render_position(stopped.places))
            note = self._stopper.note_remote_stop
            self._runtime.lock.run(note, job.attempt, stopped.seen, stopped.cancel_raised, stack)

    def _end(self, job: _Job, runner: "Runner", value: Any, failure: Any) -> None:
        job.call.finish(runner)
        self._runtime.lock.run(self._release, job, runner)
        try:
            if job.begun:
                self._host.end(job.attempt, value, failure)
        finally:
            del self._jobs[job.attempt]
        if self._runtime.closing:
            self._wake_shutdown()

    def _release(self, job: _Job, runner: "Runner") -> None:
        """The runner is free before the attempt ends, so that it takes the next one."""
        self._runtime.timers.cancel(job.timer)
        job.released = True
        self._ensure_resources().pool.release(runner, beyond_limit=job.attempt.policy.worker)

    def _wake_shutdown(self) -> None:
        self._runtime.lock.run(wake_all, self._runtime.changes)

    def notify_stop(self, attempt: Attempt) -> None:
        # Later, when the stopper has said all that it has to say.
        self._runtime.lock.after_release(partial(self._runtime.lock.run, self._escalate, attempt))

    def _escalate(self, attempt: Attempt) -> None:
        job = self._jobs.get(attempt)
        stop = attempt.stop
        if job is None or stop is None or job.forced or job.released:
            return
        job.call.stop(cancel=stop.cancel_pending, urgent=stop.urgent)
        if stop.forced:
            job.forced = True
            self._kill(attempt)
        elif stop.timeout_message is not None and job.timer is None:
            self._set_timer(job, KILL_AFTER_TIMEOUT, self._kill, attempt)

    def _kill(self, attempt: Attempt) -> None:
        job = self._jobs[attempt]
        self._runtime.lock.after_release(job.call.kill_after_stack)
        patience = _GIVE_UP_AFTER_GRACE if job.forced else _GIVE_UP_AFTER_TIMEOUT
        self._set_timer(job, patience, self._give_up, attempt)

    def _give_up(self, attempt: Attempt) -> None:
        if attempt.under_way:
            self._stopper.force_abort(attempt, abandon=True)

    def _set_timer(
        self, job: _Job, delay: float, action: Callable[[Attempt], None], attempt: Attempt
    ) -> None:
        timers = self._runtime.timers
        timers.cancel(job.timer)
        job.timer = timers.set(self._runtime.clock.now() + delay, action, attempt)

    def stack(self, attempt: Attempt) -> str:
        return ""  # The child must be asked. That of a stop comes with the attempt's end.

    def request_stack(self, attempt: Attempt, receiver: Callable[[str], object]) -> None:
        if (job := self._jobs.get(attempt)) is None:
            receiver("")
        else:
            lock = self._runtime.lock
            lock.after_release(partial(job.call.request_stack, partial(lock.run, receiver)))

    def recover(self) -> None:
        if self._resources is not None:
            self._resources.pool.grow()

    def trouble(self) -> str | None:
        if self._resources is None:
            return None
        return self._resources.pool.trouble() or self._resources.calls.starts.trouble()

    def is_busy(self) -> bool:
        if self._resources is None:
            return False
        return self._resources.pool.is_closing() or any(
            job.released or not (attempt.begun and (attempt.ended or attempt.stop_waiters))
            for attempt, job in self._jobs.copy().items()
        )

    def close(self) -> None:
        if self._resources is None:
            return
        self._resources.pool.close(within=_SHARE_OF_DRAIN * self._runtime.settings.drain_timeout)
        for job in self._jobs.copy().values():
            job.call.kill()

"""Runs functions in child processes, which can be killed. `taskglass._processes` has the means."""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from taskglass._engine.attempt.attempt import Attempt
from taskglass._engine.attempt.calls import run_in_process
from taskglass._engine.attempt.executor import AttemptHost, Executor
from taskglass._engine.attempt.stopping import Stopper
from taskglass._engine.attempt.wrappers import call_wrapped, integrations_of
from taskglass._engine.base import Runtime, Timer, VirtualClock
from taskglass._report.stacks import render
from taskglass._waiting import wake_all

if TYPE_CHECKING:
    from taskglass._processes import Call, Calls, Pool, Runner

KILL_AFTER_TIMEOUT: Final = 1.0
# A killed attempt ends at once, unless its thread here is stuck, as in a handler of its logs.
_GIVE_UP_AFTER_TIMEOUT: Final = 10.0
_GIVE_UP_AFTER_GRACE: Final = 0.9


class _Job:
    def __init__(self, call: "Call") -> None:
        self.call = call
        self.timer: Timer | None = None
        self.forced = self.running = False


class ProcessExecutor(Executor):
    """Each child has a thread here, which speaks for it to the engine.

    `context_of` makes an attempt's `current()`, and `carried` picks the variables to send.
    """

    def __init__(
        self, runtime: Runtime, host: AttemptHost, stopper: Stopper,
        context_of: Callable[[Attempt], Any], carried: Callable[[Context], dict[Any, Any]],
    ) -> None:  # fmt: skip
        self.can_kill = True
        self._runtime, self._host, self._stopper = runtime, host, stopper
        self._context_of, self._carried = context_of, carried
        self._jobs: dict[Attempt, _Job] = {}
        self._pool: Pool | None = None
        self._calls: Calls | None = None

    def start(self, attempt: Attempt) -> None:
        if self._pool is None or self._calls is None:
            self._pool, self._calls = self._open()
        self._jobs[attempt] = _Job(self._calls.new(attempt.policy.name))
        self._pool.submit(attempt, beyond_limit=attempt.policy.worker)

    def _open(self) -> "tuple[Pool, Calls]":
        from taskglass._processes import Calls, Pool  # The check of the spec has imported it.

        runtime, settings = self._runtime, self._runtime.settings
        virtual = isinstance(runtime.clock, VirtualClock)
        return (
            Pool(runtime.lock, settings.max_processes, self._serve, self._wake_shutdown),
            Calls(runtime.masker, integrations=settings.integrations, virtual_time=virtual),
        )

    def _serve(self, attempt: Attempt, runner: "Runner") -> None:
        """On the runner's thread, without the lock."""
        # Read first: once the attempt has begun, it may be abandoned and the task emptied.
        fn, args, context = attempt.task.fn, attempt.task.args, attempt.context
        job, around = self._jobs[attempt], attempt.policy.around
        value: Any = None
        failure: Any = None
        if not attempt.ended:
            job.call.prepare(runner, fn, around)
        if begun := context.run(self._host.begin, attempt):
            try:
                more = attempt.policy.singleton, attempt.trace.trace_id if attempt.trace else None
                current, variables = self._context_of(attempt), self._carried(context)
                parts = job.call.run, runner, fn, args, around, current, more, variables
                job.running = True
                wrappers = integrations_of(attempt.integrations, on_loop=False)
                value = context.run(call_wrapped, wrappers, run_in_process, parts)
            except BaseException as error:
                self._note_stop(attempt, job.call)
                failure = self._host.read_error(attempt, error)
            else:
                self._note_stop(attempt, job.call)
        job.running = False
        job.call.finish(runner)
        self._runtime.lock.run(self._release, attempt, job, runner)
        if begun:
            self._host.end(attempt, value, failure)
        failure = None  # Its traceback leads to this frame, and the cycle would keep the arguments.
        del self._jobs[attempt]
        if self._runtime.closing:
            self._wake_shutdown()

    def _note_stop(self, attempt: Attempt, call: "Call") -> None:
        if (stopped := call.stopped) is not None:
            stack = self._runtime.masker.mask(render(stopped.places))
            note = self._stopper.note_remote_stop
            self._runtime.lock.run(note, attempt, stopped.seen, stopped.cancel_raised, stack)

    def _release(self, attempt: Attempt, job: _Job, runner: "Runner") -> None:
        """The runner is free before the attempt ends, so that it takes the next one."""
        self._runtime.timers.cancel(job.timer)
        job.timer, job.forced = None, True  # No stop arms a timer again.
        if self._pool is not None:
            self._pool.release(runner, beyond_limit=attempt.policy.worker)

    def _wake_shutdown(self) -> None:
        self._runtime.lock.run(wake_all, self._runtime.changes)

    def notify_stop(self, attempt: Attempt) -> None:
        # Later, when the stopper has said all that it has to say.
        self._runtime.lock.after_release(partial(self._runtime.lock.run, self._escalate, attempt))

    def _escalate(self, attempt: Attempt) -> None:
        job, stop = self._jobs.get(attempt), attempt.stop
        if job is None or stop is None or job.forced:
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

    def _set_timer(self, job: _Job, delay: float, action: Any, attempt: Attempt) -> None:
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
        if self._pool is not None:
            self._pool.grow()

    def trouble(self) -> str | None:
        if self._pool is None or self._calls is None:
            return None
        return self._pool.trouble() or self._calls.starts.trouble()

    def is_busy(self) -> bool:
        if self._pool is None:
            return False
        return self._pool.is_closing() or any(
            not (job.running and (attempt.ended or attempt.stop_waiters))
            for attempt, job in self._jobs.copy().items()
        )

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        for job in self._jobs.copy().values():
            job.call.kill()

"""Runs functions in child processes, which can be killed. `taskglass._processes` has the means."""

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
    from taskglass._processes import Call, Calls, Pool, Runner, Shortcut

# A killed attempt ends at once, unless its thread here is stuck, as in a handler of its logs.
_GIVE_UP_AFTER_TIMEOUT: Final = 10.0
_GIVE_UP_AFTER_GRACE: Final = 0.9
# While the loop is blocked, a call that it made is not heard until `recover` takes it away.
_HEARD_IN_TIME: Final = 5.0


class _Job:
    def __init__(self, attempt: Attempt, call: "Call") -> None:
        self.attempt, self.call = attempt, call
        self.context: Any = attempt.context  # An attempt that is abandoned lets go of it.
        self.begun: bool | None = None  # What the host said.
        self.timer: Timer | None = None
        self.forced = self.released = False


class _Means:
    """Made for the first attempt, since most programs never need it."""

    def __init__(self, calls: "Calls", pool: "Pool", shortcut: "Shortcut") -> None:
        self.calls, self.pool, self.shortcut = calls, pool, shortcut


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
        self._means: _Means | None = None

    def start(self, attempt: Attempt) -> None:
        task, policy, means = attempt.task, attempt.policy, self._need_means()
        call = means.calls.new(policy, task.fn, task.args)
        self._jobs[attempt] = job = _Job(attempt, call)
        means.pool.submit(job, beyond_limit=policy.worker)

    def _need_means(self) -> _Means:
        if self._means is None:
            # The check of the spec has imported it, without the lock.
            from taskglass._processes import Calls, Pool, Shortcut, Wakeups

            runtime, settings = self._runtime, self._runtime.settings
            virtual, limit = isinstance(runtime.clock, VirtualClock), settings.max_processes
            # In virtual time their timer would wait for the children, and then move the clock.
            wakeups = None if virtual else Wakeups(runtime.loop.raw)
            self._means = _Means(
                Calls(
                    runtime.masker,
                    settings.grace,
                    integrations=settings.integrations,
                    virtual_time=virtual,
                ),
                Pool(runtime.lock, limit, self._serve, self._assign, self._wake_shutdown, wakeups),
                Shortcut(runtime.loop.raw, self._send_from_loop, self._end),
            )
        return self._means

    def _assign(self, job: _Job, runner: "Runner") -> None:
        shortcut, on_loop = self._need_means().shortcut, self._runtime.loop.is_current()
        silence = job.attempt.policy.heartbeat_timeout
        allowed = (silence is None or silence >= _HEARD_IN_TIME) and not self._runtime.closing
        if allowed and shortcut.suits(runner, on_loop=on_loop):
            shortcut.offer(job, runner, on_loop=on_loop)
        else:
            runner.inbox.put(job)

    def _send_from_loop(self, job: _Job, runner: "Runner") -> bool:
        if not (job.call.take_if_warm(runner) and self._begin(job)):
            return False
        # Pickling may run the user's code, which belongs inside the integrations' wrappers.
        return bool(job.context.run(job.call.send_if_small, bool(job.attempt.integrations)))

    def _begin(self, job: _Job) -> bool:
        attempt = job.attempt
        job.begun = begun = bool(job.context.run(self._host.begin, attempt))
        if begun:
            trace_id = attempt.trace.trace_id if attempt.trace else None
            job.call.describe(self._context_of(attempt), trace_id, self._carried(job.context))
        return begun

    def _serve(self, job: _Job, runner: "Runner") -> None:
        """On the runner's thread, without the lock. The loop may have begun the job."""
        attempt, call = job.attempt, job.call
        try:
            if job.begun is None:
                if not attempt.ended:
                    call.prepare(runner)
                self._begin(job)
            value = None
            if job.begun:
                value = self._run(job, runner)
        except BaseException as error:
            self._note_stop(job)
            self._end(job, runner, None, self._host.read_error(attempt, error))
        else:
            self._note_stop(job)
            self._end(job, runner, value)

    def _run(self, job: _Job, runner: "Runner") -> Any:
        if not (integrations := job.attempt.integrations):
            return job.context.run(run_in_process, job.call.run, runner)
        wrappers = integrations_of(integrations, on_loop=False)
        return job.context.run(call_wrapped, wrappers, run_in_process, (job.call.run, runner))

    def _note_stop(self, job: _Job) -> None:
        if (stopped := job.call.stopped) is not None:
            stack = self._runtime.masker.mask(render_position(stopped.places))
            note = self._stopper.note_remote_stop
            self._runtime.lock.run(note, job.attempt, stopped.seen, stopped.cancel_raised, stack)

    def _end(self, job: _Job, runner: "Runner", value: Any, failure: Any = None) -> None:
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
        self._need_means().pool.release(runner, beyond_limit=job.attempt.policy.worker)

    def _wake_shutdown(self) -> None:
        self._runtime.lock.run(wake_all, self._runtime.changes)

    def notify_stop(self, attempt: Attempt) -> None:
        # Later, when the stopper has said all that it has to say.
        self._runtime.lock.after_release(partial(self._runtime.lock.run, self._escalate, attempt))

    def _escalate(self, attempt: Attempt) -> None:
        job, stop = self._jobs.get(attempt), attempt.stop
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
        if self._means is not None:
            self._means.shortcut.hand_over()
            self._means.pool.grow()

    def trouble(self) -> str | None:
        means = self._means
        return None if means is None else means.pool.trouble() or means.calls.starts.trouble()

    def is_busy(self) -> bool:
        if self._means is None:
            return False
        return self._means.pool.is_closing() or any(
            job.released or not (attempt.begun and (attempt.ended or attempt.stop_waiters))
            for attempt, job in self._jobs.copy().items()
        )

    def close(self) -> None:
        if (means := self._means) is None:
            return
        means.pool.close()
        means.shortcut.hand_over()
        for job in self._jobs.copy().values():
            job.call.kill()
        if self._runtime.loop.raw.is_closed():
            means.shortcut.close()
        else:
            self._runtime.loop.call_unlocked(means.shortcut.close)

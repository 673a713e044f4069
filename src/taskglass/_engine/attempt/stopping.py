"""Times an attempt, tells it to stop, and escalates: flag, cancel, force-abort, kill, abandon."""

import asyncio
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Final

from taskglass._engine.attempt.attempt import Attempt
from taskglass._engine.attempt.executor import AttemptHost, Executor
from taskglass._engine.attempt.stop import Stop
from taskglass._engine.base import EARLY, Runtime
from taskglass._util.waiting import wake_all

KILL_AFTER: Final = 0.5  # Between the forced cancel and closing the coroutine.
KILL_AFTER_TIMEOUT: Final = 1.0  # Where the executor can kill.
STABLE_WORKER: Final = 60.0  # A worker's attempt that lasts this long ends its streak.


def _expiry(attempt: Attempt) -> float:
    timeout = attempt.policy.timeout
    silence = attempt.policy.heartbeat_timeout
    limit = inf if timeout is None else attempt.started + timeout
    if silence is None or attempt.heartbeat is None:
        return limit
    return min(limit, attempt.heartbeat + silence)


def _timeout_message(attempt: Attempt) -> str:
    timeout = attempt.policy.timeout
    if timeout is not None and attempt.started + timeout == _expiry(attempt):
        return f"The attempt passed its timeout of {timeout:g} s."
    return f"The attempt sent no heartbeat for {attempt.policy.heartbeat_timeout:g} s."


class Stopper:
    """Decides when each attempt is stopped, and how hard."""

    def __init__(self, runtime: Runtime, host: AttemptHost, executors: dict[str, Executor]) -> None:
        self._runtime = runtime
        self._host = host
        self._executors = executors
        self._timers = runtime.timers

    def watch(self, attempt: Attempt) -> None:
        """Start the clock of an attempt that has begun."""
        if attempt.policy.heartbeat_timeout is not None:
            self.heartbeat(attempt)
        self._arm(attempt)

    def unwatch(self, attempt: Attempt, now: float) -> None:
        """The attempt ends. Code that blocked the loop past its limit has timed out unnoticed."""
        if attempt.stop_timer is not None:
            if now > _expiry(attempt) + EARLY:
                attempt.ensure_stop().note_timeout(_timeout_message(attempt))
            self._timers.cancel(attempt.stop_timer)
        if attempt.slow_timer is not None:
            self._timers.cancel(attempt.slow_timer)
        if attempt.stop_waiters:
            wake_all(attempt.stop_waiters)
        attempt.forget_heartbeat()

    def heartbeat(self, attempt: Attempt) -> None:
        """Record a sign of life. The attempt's timer reads it when it next fires."""
        if attempt.under_way:
            attempt.note_heartbeat(self._runtime.clock.now())

    def flag(self, attempt: Attempt) -> Stop:
        """Set `stopping`, and no more."""
        if (stop := attempt.stop) is None:
            stop = attempt.ensure_stop()
            attempt.task.move("stopping")
            if attempt.stop_waiters:
                wake_all(attempt.stop_waiters)
            for watcher in attempt.task.watchers:
                watcher.on_stopping(attempt.task)
        self._executors[attempt.run_in].notify_stop(attempt)
        return stop

    def interrupt(self, attempt: Attempt, grace: float | None, *, urgent: bool = False) -> Stop:
        """Also raise one cancel in the code, and force-abort after `grace` if there is one."""
        stop = self.flag(attempt)
        if grace is not None:
            self._force_after(attempt, stop, grace)
        stop.request_cancel(urgent=urgent)
        self.send_pending_cancel(attempt)
        self.interrupt_blocks(attempt)
        return stop

    def _force_after(self, attempt: Attempt, stop: Stop, grace: float) -> None:
        if stop.force_by(self._runtime.clock.now() + grace):
            self._arm(attempt)

    def stop_calls(self, attempt: Attempt) -> bool:
        """The function has ended, and the calls that it left get the grace. False after that."""
        if not attempt.under_way:
            return False
        stop = self.flag(attempt)
        stop.note_function_ended()
        self._force_after(attempt, stop, self._runtime.settings.grace)
        return not stop.forced

    def interrupt_for_need(self, attempt: Attempt, grace: float | None) -> None:
        """Interrupt it because a task that it needs is no longer ready."""
        first = attempt.stop is None or not attempt.stop.interrupted
        stop = self.interrupt(attempt, grace)
        if first:
            stop.note_need_lost()

    def interrupt_blocks(self, attempt: Attempt) -> None:
        """Cancel its children when it is, or would be, canceled. A thread never is."""
        if attempt.blocks and (stop := attempt.stop) is not None:
            due = stop.cancel_pending and not stop.cancel_sent
            for block in attempt.blocks:
                if stop.forced or (due and (stop.urgent or not attempt.protected)):
                    block.interrupt()
                block.pass_on(stop)

    def follow_parent(self, attempt: Attempt, parent: Stop) -> None:
        """Stop a canceled child as urgently as its parent, and no later."""
        force_at = self._runtime.clock.now() if parent.forced else parent.force_at
        grace = inf if force_at is None else force_at - self._runtime.clock.now()
        if parent.urgent and self.can_kill(attempt):
            grace = min(grace, KILL_AFTER_TIMEOUT)
        self.interrupt(attempt, None if grace == inf else grace, urgent=parent.urgent)

    def can_kill(self, attempt: Attempt) -> bool:
        return self._executors[attempt.run_in].can_kill

    def cancel(self, attempt: Attempt, grace: float | None, *, urgent: bool = False) -> None:
        """Interrupt it, and count it as canceled even if its code goes on to succeed."""
        stop = self.interrupt(attempt, grace, urgent=urgent)
        stop.count_as_canceled()
        stop.note_stack(stop.stack or self._stack(attempt))

    def note_foreign_cancel(self, attempt: Attempt, own_task: bool = True) -> None:
        """The loop's end, or a `children()` block, has raised a cancel: maybe in a child task."""
        if attempt.under_way:
            self.flag(attempt).note_cancel_raised(own_task=own_task)

    def note_remote_stop(self, attempt: Attempt, seen: bool, canceled: bool, stack: str) -> None:
        """Code in another process has ended, and this is how it took its stop."""
        if (stop := attempt.stop) is not None and attempt.under_way:
            stop.note_remote_end(seen=seen, canceled=canceled, stack=stack)

    def is_stopping(self, attempt: Attempt) -> bool:
        """Answer the attempt's own code, and remember that it knows. Needs no lock."""
        if attempt.stop is None:
            return attempt.ended
        attempt.stop.note_seen()
        return True

    def protect(self, attempt: Attempt, own_task: bool) -> bool:
        """Enter a protected block. False if the caller must raise the held cancel instead."""
        stop = attempt.stop
        held = stop is not None and stop.cancel_held and not stop.cancel_sent
        if stop and held and not attempt.protected and self._runtime.loop.is_current():
            stop.note_cancel_raised(own_task=own_task)
            return False
        attempt.enter_protection()
        return True

    def unprotect(self, attempt: Attempt) -> None:
        """Leave a protected block."""
        attempt.leave_protection()
        if not attempt.protected and attempt.stop and attempt.stop.cancel_held:
            self._runtime.loop.post(self._send_cancel, attempt)
        self.interrupt_blocks(attempt)
        for block in attempt.blocks or ():
            block.note_unprotected()

    def send_pending_cancel(self, attempt: Attempt) -> None:
        """Raise the cancel that is pending, if the attempt's executor can."""
        pending = attempt.stop is not None and attempt.stop.cancel_pending
        if pending and self._executors[attempt.run_in].can_interrupt:
            self._runtime.loop.call_unlocked(partial(self._send_cancel, attempt))

    def _send_cancel(self, attempt: Attempt) -> None:
        loop = self._runtime.loop
        stop = attempt.stop
        with self._runtime.lock.mutex:
            if attempt.ended or stop is None or stop.cancel_sent:
                return
            if attempt.protected and not stop.urgent:
                stop.hold_cancel()
                return
            if attempt.runner is not None and attempt.runner is asyncio.current_task(loop.raw):
                # It is canceling itself. Task.cancel() now would go off inside a later protect().
                stop.hold_cancel()
                loop.post(self._send_cancel, attempt)
                return
            stop.note_cancel_raised()
        self._executors[attempt.run_in].interrupt(attempt)

    def force_abort(
        self, attempt: Attempt, *, abandon: bool = False, kill_after: float = KILL_AFTER
    ) -> None:
        """Cancel it whatever protects it and kill it soon, or else `abandon` it now."""
        stop = self.flag(attempt)
        executor = self._executors[attempt.run_in]
        if stop.forced and not abandon:
            return
        stop.note_forced()
        stop.note_stack(self._stack(attempt) or stop.stack)
        self.interrupt_blocks(attempt)
        if executor.can_kill and not abandon:
            return
        if abandon or not executor.can_interrupt:
            stop.note_result_lost()
            self._host.abandon(attempt)
            return
        stop.note_cancel_raised()
        self._runtime.loop.call_unlocked(partial(executor.interrupt, attempt))
        self._set_timer(attempt, self._runtime.clock.now() + kill_after, self._kill)

    def request_stack(self, attempt: Attempt, receiver: Callable[[str], object]) -> None:
        """Tell `receiver`, under the lock, where the code is. A child process answers later."""
        mask = self._runtime.masker.mask
        self._executors[attempt.run_in].request_stack(attempt, lambda text: receiver(mask(text)))

    def _stack(self, attempt: Attempt) -> str:
        return self._runtime.masker.mask(self._executors[attempt.run_in].stack(attempt))

    def _kill(self, attempt: Attempt) -> None:
        attempt.replace_stop_timer(None)
        if (stop := attempt.stop) is not None:
            stop.note_result_lost()
        self._runtime.loop.post(self._executors[attempt.run_in].kill, attempt)

    def _arm(self, attempt: Attempt) -> None:
        stop = attempt.stop
        when = inf if stop is not None and stop.timeout_message else _expiry(attempt)
        if attempt.policy.worker and attempt.task.streak:
            when = min(when, attempt.started + STABLE_WORKER)
        if stop is not None and stop.force_at is not None:
            when = min(when, stop.force_at)
        self._set_timer(attempt, when, self._check)

    def _set_timer(self, attempt: Attempt, when: float, action: Callable[[Attempt], None]) -> None:
        timer = None if when == inf else self._timers.set(when, action, attempt)
        self._timers.cancel(attempt.replace_stop_timer(timer))

    def _check(self, attempt: Attempt) -> None:
        attempt.replace_stop_timer(None)
        stop = attempt.stop
        now = self._runtime.clock.now() + 2 * EARLY
        if stop is not None and stop.force_at is not None and now >= stop.force_at:
            self.force_abort(attempt)
            return
        if attempt.policy.worker and now >= attempt.started + STABLE_WORKER:
            attempt.task.end_streak()
        if now >= _expiry(attempt) and (stop is None or stop.timeout_message is None):
            stack = self._stack(attempt)
            grace = None if self.can_kill(attempt) else self._runtime.settings.grace
            stop = self.interrupt(attempt, grace, urgent=True)
            stop.note_timeout(_timeout_message(attempt))
            stop.note_stack(stack)
        self._arm(attempt)

"""What follows an attempt. Pure: no clock, no state, no I/O."""

from typing import Final, Literal, TypeAlias

from taskglass._engine.task.ending import Failure
from taskglass._model.declare.policy import Policy
from taskglass._model.words import OutcomeKind

Result: TypeAlias = Literal["succeeded", "failed", "timed_out", "canceled", "aborted"]


class Decision:
    """The task's next step. `outcome` goes with "finish", `delay` with "retry" and "restart"."""

    def __init__(
        self,
        step: Literal["finish", "retry", "restart", "next_run"],
        outcome: OutcomeKind | None = None,
        delay: float = 0.0,
        exhausted: bool = False,
    ) -> None:
        self.step = step
        self.outcome = outcome
        self.delay = delay
        self.exhausted = exhausted


_COMPLETE: Final = Decision("finish", OutcomeKind.COMPLETED)
_FAIL: Final = Decision("finish", OutcomeKind.FAILED)
_CANCEL: Final = Decision("finish", OutcomeKind.CANCELED)
_NEXT_RUN: Final = Decision("next_run")


def decide(
    policy: Policy,
    result: Result,
    failure: Failure | None,
    *,
    retries: int,
    canceled: bool = False,
    closing: bool = False,
    need_lost: bool = False,
) -> Decision:
    """`retries` were used in this streak or run.

    With `need_lost`, the attempt was cut short because a task that it needs is no longer ready.
    """
    job = not policy.long_lived
    if job and result == "succeeded":
        return _COMPLETE
    if need_lost and not (canceled or closing):
        return Decision("restart")
    if result == "aborted" and (job or canceled or closing):
        return Decision("finish", OutcomeKind.FORCE_ABORTED)
    if canceled or (job and result == "canceled"):
        return _CANCEL
    # What code raises as it is being stopped is no failure of the task. A timeout always is.
    if failure is None or not (failure.timed_out or result == "failed"):
        if closing:
            return _CANCEL
        if policy.worker:
            return Decision("restart", delay=policy.backoff.delay(0))
        return _NEXT_RUN
    if failure.fatal:
        return Decision("finish", OutcomeKind.FATAL)
    if closing or policy.mode == "once":
        return _FAIL if job else _CANCEL
    exhausted = policy.max_retries is not None and retries >= policy.max_retries
    if exhausted or (failure.timed_out and not policy.retry_on_timeout):
        if policy.schedule is not None and not policy.stop_when_exhausted:
            return Decision("next_run", exhausted=exhausted)
        return Decision("finish", OutcomeKind.FAILED, exhausted=exhausted)
    if failure.retry_after is not None:  # The floor keeps a tiny one from making a hot loop.
        return Decision("retry", delay=max(failure.retry_after, min(0.01 * (retries + 1), 0.1)))
    return Decision("retry", delay=policy.backoff.delay(retries))

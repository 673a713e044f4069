"""What is left of a schedule's run when its task ends."""

from taskglass._engine.dispatch import Timing
from taskglass._engine.task import Failure, Task
from taskglass._engine.task.decide import Result, decide


def was_cut_short(result: Result, failure: Failure | None) -> bool:
    """Whether the attempt ended only because it was stopped."""
    return result in ("canceled", "aborted") and not (failure is not None and failure.timed_out)


def settle_last_run(
    timing: Timing, task: Task, *, result: Result, failure: Failure | None, now: float
) -> None:
    """Leave the run as if the task went on, so that `run_at` tells whether work is left."""
    if (schedule := task.policy.schedule) is None or was_cut_short(result, failure):
        return
    decision = decide(task.policy, result, failure, retries=task.retries)
    if decision.step == "retry":
        task.set_retries(task.retries + 1)
        timing.set_due(task, now + decision.delay)
    else:
        timing.end_run(task, schedule, now)
        if result == "succeeded":
            timing.renew_deadline(task)

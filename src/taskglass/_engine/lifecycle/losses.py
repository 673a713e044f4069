"""What ended badly: for health, for the shutdown's report, and to stop after a critical task."""

from collections.abc import Callable

from taskglass._engine.base import Phase, Runtime
from taskglass._engine.task import Ending, Task
from taskglass._engine.task.decide import decide
from taskglass._model.report.outcomes import CriticalTaskError, UndoneJob


def is_undone(task: Task, ending: Ending) -> bool:
    """In a shutdown: whether it is a job that might have completed, had there been none."""
    goes_on_later = task.policy.long_lived or task.stored is not None
    return not (goes_on_later or _was_called_off(task)) and _is_cut_short(task, ending)


def goes_back_to_queue(task: Task) -> bool:
    """Whether it is a stored job that loses nothing if a shutdown cuts it short."""
    return task.stored is not None and task.policy.max_retries != 0 and task.request != "cancel"


def _was_called_off(task: Task) -> bool:
    return task.request == "cancel" and not (task.details and task.details.canceled_by_parent)


def _is_cut_short(task: Task, ending: Ending) -> bool:
    if ending.kind == "failed":
        return decide(task.policy, "failed", ending.failure, retries=task.retries).step == "retry"
    return ending.kind in ("canceled", "force_aborted") or ending.rejection == "shutting_down"


class Losses:
    """Hears of every task that ends in any way but `completed`."""

    def __init__(self, runtime: Runtime, on_critical: Callable[[], None] | None) -> None:
        self._runtime = runtime
        self._on_critical = on_critical
        self.aborted: dict[Task, str | None] = {}  # By the shutdown, with their stacks.
        self.unfinished = 0
        self.undone: list[UndoneJob] = []
        self.critical_error: CriticalTaskError | None = None

    def record(self, task: Task, ending: Ending) -> None:
        """Count the task, and begin the shutdown if it was critical."""
        policy = task.policy
        kind = ending.kind
        details = task.details
        failed = kind in ("failed", "fatal", "force_aborted")
        if not self._runtime.closing:
            if policy.long_lived and failed and not _was_called_off(task):
                task.name_state.figures.record_long_lived(died=True)
        else:
            if kind == "force_aborted" and not goes_back_to_queue(task):
                self.aborted[task] = ending.stack
            redone = details is not None and details.redone_by_parent
            if ending.undone and not redone:
                self._record_job(task, ending)
        if policy.critical and failed and self.critical_error is None:
            message = f"The critical task {policy.name} ended {kind}, so the supervisor shut down."
            self.critical_error = CriticalTaskError(message, ending.outcome(task.attempts))
            self.critical_error.__cause__ = ending.failure.error if ending.failure else None
            self._runtime.advance(Phase.DRAINING)
            if self._on_critical is not None:
                self._runtime.loop.post(self._on_critical)

    def record_run(self, task: Task, ending: Ending) -> None:
        """A schedule ends in the middle of a run. A periodic one runs again at its next start."""
        dropped = task.policy.mode == "cron" and task.request != "cancel"
        if self._runtime.closing and dropped and _is_cut_short(task, ending):
            self._record_job(task, ending)

    def _record_job(self, task: Task, ending: Ending) -> None:
        if ending.kind != "force_aborted":
            self.unfinished += 1
        if len(self.undone) < self._runtime.settings.max_tasks:
            self.undone.append(self._describe(task))

    def _describe(self, task: Task) -> UndoneJob:
        clock = self._runtime.clock
        return UndoneJob(
            name=task.policy.name,
            slot=task.slot,
            args=task.args,
            labels=dict(task.labels or {}),
            attempts=task.attempts,
            fn=task.fn,
            due_at=task.due + clock.wall_offset() if task.due > clock.now() else None,
        )

"""What ended badly: for health, for the shutdown's report, and to stop after a critical task."""

from collections.abc import Callable

from taskglass._engine.base import Phase, Runtime
from taskglass._engine.task import Ending, Task
from taskglass._engine.task.decide import decide
from taskglass._model.report.outcomes import CriticalTaskError, UndoneJob


def is_lost(task: Task, ending: Ending) -> bool:
    """Whether a job that ended in a shutdown would have gone on, had there been none."""
    if ending.kind == "failed":
        decision = decide(task.policy, "failed", ending.failure, task.retries, False, False)
        return decision.step == "retry"
    return ending.kind == "canceled" or ending.rejection == "shutting_down"


class Losses:
    """Hears of every task that ends in any way but `completed`."""

    def __init__(self, runtime: Runtime, on_critical: Callable[[], None] | None) -> None:
        self._runtime, self._on_critical = runtime, on_critical
        self.aborted: dict[Task, str | None] = {}  # By the shutdown, with their stacks.
        self.unfinished = 0
        self.undone: list[UndoneJob] = []
        self.critical_error: CriticalTaskError | None = None

    def record(self, task: Task, ending: Ending) -> None:
        """Count the task, and begin the shutdown if it was critical."""
        policy, kind, details = task.policy, ending.kind, task.details
        wanted = task.request == "cancel" and not (details and details.canceled_by_parent)
        failed = kind in ("failed", "fatal", "force_aborted")
        if ending.rejection is not None:
            task.ensure_details().rejection = ending.rejection
        if not self._runtime.closing:
            if policy.long_lived and failed and not wanted:
                task.name_state.figures.record_long_lived(died=True)
        else:
            if kind == "force_aborted":
                self.aborted[task] = ending.stack
            redone = details is not None and details.redone_by_parent
            if not (policy.long_lived or wanted or redone):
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
        if self._runtime.closing and task.policy.mode == "cron" and task.request != "cancel":
            self._record_job(task, ending)

    def _record_job(self, task: Task, ending: Ending) -> None:
        kind, lost = ending.kind, is_lost(task, ending)
        self.unfinished += int(lost)
        room = len(self.undone) < self._runtime.settings.max_tasks
        if room and (lost or kind == "force_aborted"):
            self.undone.append(self._describe(task))

    def _describe(self, task: Task) -> UndoneJob:
        clock, labels = self._runtime.clock, dict(task.labels or ())
        due_at = task.due + clock.wall_offset() if task.due > clock.now() else None
        name, attempts = task.policy.name, task.attempts
        return UndoneJob(name, task.slot, task.args, labels, attempts, task.fn, due_at)

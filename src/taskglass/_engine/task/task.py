"""One task, from `add` to its outcome."""

from collections.abc import Collection, Mapping
from contextvars import Context
from math import floor
from typing import Any, Literal, Protocol, TypeAlias, cast

from taskglass._delivery.subscriber import Trace
from taskglass._engine.base import Timer
from taskglass._engine.task.ending import Ending
from taskglass._engine.task.names import NameFigures, NameState
from taskglass._engine.task.states import StateCount, StateName
from taskglass._engine.task.stored import StoredJob
from taskglass._model.declare.policy import Policy
from taskglass._model.report.events import ErrorInfo, Progress
from taskglass._model.words import OutcomeKind, Rejection
from taskglass._util.waiting import Waiters, wake_all

Request: TypeAlias = Literal["pause", "cancel"]


class Handle(Protocol):
    """A `TaskHandle`, as its task knows it."""

    _ending: Ending | None


class BaseAttempt:
    """An attempt, as its task knows it. `attempt_of` gives the whole `Attempt`."""

    __slots__ = ()


class Watcher:
    """Hears of the tasks that it watches, under the lock."""

    def on_added(self, task: "Task") -> None:
        """It has been admitted, and may have its outcome already."""

    def on_cancel(self, task: "Task") -> None:
        """Its cancel has been requested, and is about to take effect."""

    def on_stopping(self, task: "Task") -> None:
        """Its attempt has been told to stop."""

    def on_attempt_end(self, task: "Task") -> None:
        """An attempt has ended, and the task goes on."""

    def on_outcome(self, task: "Task", ending: Ending) -> None:
        """The task has its outcome."""

    def on_retired(self, task: "Task") -> None:
        """Its code has ended too. Unless it was abandoned, this comes just before `on_outcome`."""


class TaskDetails:
    """What only some tasks have, kept apart so that the others stay small."""

    def __init__(self) -> None:
        self.request: Request | None = None
        self.streak = 0
        self.retries = 0
        self.labels: Mapping[str, str] | None = None  # In place of its spec's.
        self.last_error: ErrorInfo | None = None
        self.last_trace: Trace | None = None
        self.not_before: float | None = None
        self.progress: Progress | None = None
        self.rejection: Rejection | None = None
        self.waiters: Waiters | None = None  # For the outcome.
        self.parent_id: str | None = None
        self.redone_by_parent = False  # Its parent is no worker, so it would be added again.
        self.canceled_by_parent = False
        self.priority: float | None = None  # In place of its spec's.
        self.costs: Mapping[str, int] | None = None  # By the name of a limit. The default is 1.
        self.depth = 0  # How many levels of tasks wait for it.
        self.place: tuple[float, int] | None = None  # In line, from the task that waits for it.
        self.stored: StoredJob | None = None
        self.watchers: tuple[Watcher, ...] = ()
        self.provided: Any = None  # For the tasks that need it.
        self.provided_in = 0  # The number of the attempt that provided it.

    @property
    def changes_rank(self) -> bool:
        """Whether the task does not simply go first come, first served."""
        return bool(self.priority) or self.place is not None


class Task:
    """Its methods keep its state legal, and its name's figures in step with it."""

    __slots__ = (
        "added",
        "args",
        "attempt",
        "attempts",
        "context",
        "deadline",
        "details",
        "due",
        "fn",
        "handle",
        "name_state",
        "number",
        "outcome",
        "policy",
        "run_at",
        "slot",
        "state_count",
        "succeeded",
        "tick",
        "timer",
    )

    def __init__(
        self,
        *,
        number: int,
        handle: Handle,
        fn: Any,
        args: Any,
        context: Context,
        policy: Policy,
        slot: str | None,
        name_state: NameState,
        now: float,
    ) -> None:
        self.number = number
        self.handle: Handle | None = handle
        self.slot = slot
        self.fn = fn
        self.args = args
        self.context: Context | None = context
        self.policy = policy
        self.name_state = name_state
        self.state_count: StateCount = name_state.new_jobs
        self.outcome: OutcomeKind | None = None
        self.attempt: BaseAttempt | None = None  # From its launch until its code has ended.
        self.attempts = 0
        # `Timing` owns the times, from here to `run_at`.
        self.added = now
        self.due = now
        self.timer: Timer | None = None
        # A schedule's position: the next tick that no run has used, on the schedule's own clock,
        # and the Unix time that the run in progress is for.
        self.tick = now
        self.run_at: float | None = None
        # Whole seconds: when a schedule is overdue, and a long-lived task's last success.
        self.deadline: int | None = None
        self.succeeded: int | None = None
        self.details: TaskDetails | None = None

    @property
    def state(self) -> StateName:
        return self.state_count.state

    @property
    def request(self) -> Request | None:
        """What a handle has asked for."""
        return None if self.details is None else self.details.request

    @property
    def streak(self) -> int:
        """How many attempts have failed in a row."""
        return 0 if self.details is None else self.details.streak

    @property
    def retries(self) -> int:
        """How many were used in this streak or run."""
        return 0 if self.details is None else self.details.retries

    @property
    def labels(self) -> Mapping[str, str] | None:
        own = None if self.details is None else self.details.labels
        labels: Mapping[str, str] | None = self.policy.labels if own is None else own
        return labels or None

    @property
    def parent_id(self) -> str | None:
        return None if self.details is None else self.details.parent_id

    @property
    def priority(self) -> float:
        own = None if self.details is None else self.details.priority
        return self.policy.priority if own is None else own

    @property
    def stored(self) -> StoredJob | None:
        return None if self.details is None else self.details.stored

    @property
    def depth(self) -> int:
        return 0 if self.details is None else self.details.depth

    @property
    def watchers(self) -> tuple[Watcher, ...]:
        return () if self.details is None else self.details.watchers

    @property
    def last_timeout(self) -> str:
        """The message of its last error, if that was a timeout or a missed heartbeat."""
        error = None if self.details is None else self.details.last_error
        return error.message if error and error.qualified_type == "taskglass.AttemptTimeout" else ""

    @property
    def place(self) -> tuple[float, int]:
        """In line, before its priority is counted."""
        inherited = None if self.details is None else self.details.place
        return (self.due, self.number) if inherited is None else inherited

    @property
    def rank(self) -> tuple[float, int]:
        """Of two ready tasks, the one with the lower rank starts first."""
        time, number = self.place
        return time - self.priority, number

    def use_labels(self, labels: Mapping[str, str]) -> None:
        self.ensure_details().labels = labels

    def use_priority(self, priority: float) -> None:
        self.ensure_details().priority = priority

    def use_costs(self, costs: Mapping[str, int] | None) -> None:
        self.ensure_details().costs = costs

    def become_child(self, parent: "Task", parent_id: str) -> None:
        details = self.ensure_details()
        details.parent_id = parent_id
        details.redone_by_parent = not parent.policy.worker
        self.put_under(parent)

    def put_under(self, parent: "Task") -> None:
        """The parent waits for this task, so it goes ahead of all that came after the parent."""
        details = self.ensure_details()
        details.depth = parent.depth + 1
        if not parent.policy.worker:  # A worker's place is as old as its attempt.
            # With no priority of its own, it has the benefit of its parent's.
            details.place = min(parent.place if self.priority else parent.rank, self.place)

    def continue_stored(self, job: StoredJob, scheduled_at: float | None, waited: float) -> None:
        """Go on from where the job's earlier attempts have left it."""
        details = self.ensure_details()
        details.stored = job
        details.retries = job.earlier_retries
        details.streak = job.earlier_retries
        self.attempts = job.earlier_attempts
        self.run_at = scheduled_at
        self.due -= waited
        self.added = self.due

    def watch(self, watcher: Watcher) -> None:
        if watcher not in self.watchers:
            self.ensure_details().watchers += (watcher,)

    def provide(self, value: Any, attempt: int) -> Any:
        """Keep a value for the tasks that need this one. Returns the last, to drop unlocked."""
        details = self.ensure_details()
        last = details.provided
        details.provided = value
        details.provided_in = attempt
        return last

    def outcome_waiters(self) -> Waiters:
        details = self.ensure_details()
        if details.waiters is None:
            details.waiters = {}
        return details.waiters

    def ensure_details(self) -> TaskDetails:
        if self.details is None:
            self.details = TaskDetails()
        return self.details

    def move(self, state: StateName) -> None:
        """Change the state. An illegal change raises."""
        old = self.state_count
        if (new := old.successors.get(state)) is None:
            raise RuntimeError(f"A task cannot go from {old.state} to {state}.")
        self.state_count = new
        old.count -= 1
        new.count += 1
        if old.listed is not new.listed:
            if old.listed is not None:
                del old.listed[self]
            if new.listed is not None:
                new.listed[self] = None

    def note_admitted(self, name_state: NameState) -> None:
        """From now on it counts under its name."""
        self.name_state = name_state
        self.state_count = name_state.new_workers if self.policy.worker else name_state.new_jobs

    def note_request(self, request: Request | None) -> None:
        """With `None`, it was resumed."""
        self.ensure_details().request = request

    def note_canceled_by_parent(self) -> None:
        self.ensure_details().canceled_by_parent = True

    def change_policy(self, policy: Policy) -> None:
        self.policy = policy

    def note_launch(self, attempt: BaseAttempt) -> None:
        self.attempt = attempt

    def note_begin(self, attempt_number: int) -> None:
        """A new attempt has no progress yet."""
        self.move("running")
        self.attempts = attempt_number
        if self.details is not None:
            self.details.progress = None

    def note_progress(self, progress: Progress) -> None:
        self.ensure_details().progress = progress

    def note_trace(self, trace: Trace | None) -> None:
        """That of the attempt which has just ended."""
        if trace is not None or self.details is not None:
            self.ensure_details().last_trace = trace

    def note_attempt_gone(self) -> None:
        """Its code has ended, or will never be called."""
        self.attempt = None

    def note_outcome(self, ending: Ending) -> None:
        self.outcome = ending.kind
        if ending.rejection is not None:
            self.ensure_details().rejection = ending.rejection

    def note_success(self, now: float, duration: float) -> None:
        figures = self.name_state.figures
        figures.record_success(now, duration)
        if self.policy.long_lived:
            self.succeeded = figures.successes.replace(self.succeeded, floor(now))
        if self.details is not None and self.details.streak:
            self.end_streak()

    def note_error(self, error: ErrorInfo | None, now: float, *, counts: bool) -> None:
        """An attempt has raised. If that `counts` as a failure, the streak grows."""
        self.ensure_details().last_error = error
        if counts:
            self.set_streak(self.streak + 1)
            self.name_state.figures.record_failure(now)

    def set_streak(self, failures: int) -> None:
        if failures != self.streak:
            self.ensure_details().streak = failures

    def set_retries(self, used: int) -> None:
        if used != self.retries:
            self.ensure_details().retries = used

    def end_streak(self) -> None:
        """Forget the failures so far, and with them the backoff."""
        self.set_streak(0)
        self.set_retries(0)
        self.report_streak()

    def report_streak(self) -> None:
        timeout = self.last_timeout if self.policy.long_lived else ""
        self.name_state.figures.record_streak(
            self, self.streak, long_lived=self.policy.long_lived, timeout=timeout
        )

    def set_deadline(self, second: int | None) -> None:
        self.deadline = self.name_state.figures.deadlines.replace(self.deadline, second)

    def clear_health_tracking(self) -> None:
        """A task that has ended, or is held on purpose, is neither failing nor overdue."""
        figures = self.name_state.figures
        figures.forget_streak(self)
        self.set_deadline(None)
        if self.outcome is not None:
            self.succeeded = figures.successes.replace(self.succeeded, None)

    def release(self) -> None:
        """After the outcome and without the lock: wake waiters, and drop the user's objects."""
        if self.details is not None:
            if self.details.waiters is not None:
                wake_all(self.details.waiters)
            self.details.provided = None
        self.handle = None
        self.fn = None
        self.args = None
        self.context = None
        if self.policy.around or self.policy.needs:
            self.policy = self.policy.without_functions()

    def stop_watching(self) -> None:
        """A finished task is remembered for a while, and must not keep its parent alive."""
        if self.details is not None:
            self.details.watchers = ()


def started_tasks(figures: NameFigures) -> Collection[Task]:
    """Those of a name whose code runs, oldest first. Workers are left out."""
    return cast("Collection[Task]", figures.started)


def waiting_tasks(figures: NameFigures) -> Collection[Task]:
    """Those of a name that are ready or queued, oldest first."""
    return cast("Collection[Task]", figures.waiting)

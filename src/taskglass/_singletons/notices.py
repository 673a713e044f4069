"""What the singletons' records have to say, as events and as reasons for degraded health."""

from collections.abc import Iterable
from typing import Final

from taskglass._engine.engine import Engine
from taskglass._engine.task import Task
from taskglass._model.report.events import ErrorInfo
from taskglass._model.words import EventKind
from taskglass._singletons.singleton import Singleton

_LONG_WAIT: Final = 60.0  # For code that runs elsewhere, if the task has no deadline.
_LONG_VACANCY: Final = 15.0
_WARNINGS_LAST: Final = 300.0


class Notices:
    """Call it with the engine's lock held."""

    def __init__(self, engine: Engine) -> None:
        self._runtime = engine.runtime
        self._events = engine.events
        self._failure: str | None = None  # Why the store does not work.
        self._warning: str | None = None
        self._warning_ends = 0.0

    def announce(self, notice: str, task: Task | None) -> None:
        self._emit(notice, task, None)

    def warn(self, warning: str, task: Task) -> None:
        error = ErrorInfo("RecordError", warning, "", "taskglass.RecordError")
        self._emit("A record needs attention", task, error)

    def warn_for_a_while(self, warning: str, task: Task) -> None:
        """Warn, and degrade health too."""
        self._warning = warning
        self._warning_ends = self._runtime.clock.now() + _WARNINGS_LAST
        self.warn(warning, task)

    def note_failure(self, error: ErrorInfo, *, without_store: bool) -> None:
        """The store does not work. Say so once."""
        if self._failure is None:
            self._emit("Records cannot be kept", None, error)
        effect = "run only in the leader, and without them" if without_store else "wait"
        cause = " ".join(error.message.split())
        self._failure = f"The singletons' records cannot be kept, so they {effect}: {cause}"

    def note_recovery(self) -> None:
        if self._failure is not None:
            self.announce("Records are kept again.", None)
        self._failure = None

    def _emit(self, detail: str, task: Task | None, error: ErrorInfo | None) -> None:
        if not self._runtime.ended:
            self._events.emit(EventKind.RECORD_NOTICE, task, detail=detail, error=error)

    def troubles(self, entries: Iterable[Singleton], *, of_the_store: bool) -> list[str]:
        now = self._runtime.clock.now()
        found = [
            self._failure if of_the_store else None,
            self._warning if now < self._warning_ends else None,
            *(_trouble_of(entry, now) for entry in entries),
        ]
        return [trouble for trouble in found if trouble is not None]


def _trouble_of(entry: Singleton, now: float) -> str | None:
    task = entry.task
    name = task.policy.name
    if entry.unreadable is not None:
        return entry.unreadable
    if task.state in ("paused", "queued"):
        return None
    holder = entry.holder
    if holder is not None and now > (task.deadline or holder.since + _LONG_WAIT):
        return f"Task {name} cannot start: its code still runs in {holder.process}."
    needs = [spec.name for spec in task.policy.needs if spec._policy.singleton]
    if needs and entry.vacant_since is not None and now > entry.vacant_since + _LONG_VACANCY:
        return (
            f"Task {name} runs nowhere: what it needs ({', '.join(needs)}) runs in a process that"
            " does not have it. Add it there too."
        )
    return None

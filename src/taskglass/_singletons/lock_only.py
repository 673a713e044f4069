"""The singletons of a custom `Leader`, which keeps no records."""

from functools import partial

from taskglass._engine.dispatch.claims import Claims
from taskglass._engine.engine import Engine
from taskglass._engine.task import Task
from taskglass._singletons.edits import SharedOptions
from taskglass._singletons.notices import Notices
from taskglass._singletons.starting import Starter


class LockOnly(Claims):
    """They run in the leader. A standby cannot tell it anything, and says so when that matters."""

    def __init__(self, engine: Engine, leader_type: str) -> None:
        self._registry = engine.registry
        self._leadership = engine.leadership
        self._leader_type = leader_type
        self._starter = Starter(engine)
        self._notices = Notices(engine)
        self._options: dict[Task, SharedOptions] = {}
        self._has_warned = False

    def owns(self, task: Task) -> bool:
        return self._leadership.gate.leading

    def is_meant_for_here(self, task: Task) -> bool:
        return self._leadership.gate.is_open()

    def begin_lead(self, takeover: bool) -> None:
        start = partial(self._starter.start_unrecorded, takeover=takeover)
        self._registry.for_each(self._registry.singletons, start)

    def note_wait(self, task: Task) -> None:
        if task.outcome is not None:
            self._options.pop(task, None)
        elif (options := self._options.get(task)) is None:
            self._options[task] = SharedOptions(task.policy)
            self._warn_on_standby(task, "added")
        elif edits := options.unsaved(task.policy):
            options.note_saved(edits)
            self._warn_on_standby(task, "updated")

    def note_position(self, task: Task) -> None:
        if task.request == "pause":
            self._warn_on_standby(task, "paused")

    def _warn_on_standby(self, task: Task, change: str) -> None:
        if self._leadership.stands_by and not self._has_warned:
            self._has_warned = True
            self._notices.warn(
                f"The singleton {task.policy.name} was {change} in a standby, which has no effect"
                f" until this process leads, because {self._leader_type} keeps no records. Make"
                " each such change in every process, or use FileLeader or PostgresLeader.",
                task,
            )

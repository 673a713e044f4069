"""The supervisor that is being shown, and how every answer about it begins."""

from __future__ import annotations

import os
import socket
import time
from typing import Any

from taskglass import State, Supervisor, TaskHandle, TaskInfo
from taskglass_status._activity import Activity
from taskglass_status._describe import describe
from taskglass_status._tasks import TaskIndex

FORMAT_VERSION = 1
"""The version of the JSON, as its `format`. New keys do not change it."""


class Service:
    """One run of a supervisor, and what has been collected from it."""

    def __init__(self, supervisor: Supervisor, *, control: bool) -> None:
        self.supervisor = supervisor
        self.control = control
        self.activity = Activity()
        self.index = TaskIndex(supervisor)
        self.started_at = time.time()

    def find(self, task: str) -> list[TaskHandle[Any]]:
        """The active task with this id, or else those with this name."""
        handle = self.supervisor.get(task)
        return [handle] if handle else self.supervisor.tasks(name=task)

    def abandoned(self) -> list[TaskInfo]:
        """Tasks with an outcome, and so no handle, whose code still holds name and slot."""
        infos = map(self.supervisor.info, self.activity.aborted())
        return [info for info in infos if info and info.state is State.ABANDONED]

    def offered(self, attribute: str) -> Any:
        """What another subscriber offers under this name. Exporters do not import each other."""
        found = (getattr(each, attribute, None) for each in self.supervisor.subscribers)
        return next(filter(None, found), None)


class Moment:
    """The figures that one answer is built from."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.now = time.time()
        self.stats = service.supervisor.stats()
        self.slow = service.activity.slow()

    def heading(self) -> dict[str, Any]:
        """Who answers, when, and how it is."""
        return {
            "format": FORMAT_VERSION,
            "now": self.now,
            "supervisor": self.stats.supervisor,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "started_at": self._service.started_at,
            "health": self._service.supervisor.health()._asdict(),
            "ready": self.stats.ready,
            "loop_lag": self.stats.loop_lag,
            "leader": self.stats.leader,
            "control": self._service.control,
        }

    def describe(self, info: TaskInfo) -> dict[str, Any]:
        """A task as JSON-ready data."""
        return describe(info, self.stats, self.slow)

"""The supervisor that is being shown, and how every answer about it begins."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from taskglass import JobQueue, State, Supervisor, TaskHandle, TaskInfo
from taskglass.exporting import Masker, QueueView, RecentActivity, process_id, summarize
from taskglass_status._activity import Activity
from taskglass_status._describe import describe
from taskglass_status._filter import Filter
from taskglass_status._past import Past
from taskglass_status._peers import MAX_PORTS, Peers
from taskglass_status._replicas import Replicas
from taskglass_status._tasks import TaskIndex

FORMAT_VERSION = 1
"""The version of the JSON, as its `format`. New keys do not change it."""

_SUMMARY_SHARED = 0.5  # Seconds.
_QUEUE_READERS = 2  # The queue's other connections are left to the application.


class StoredWork:
    """The ways into a supervisor's queue."""

    def __init__(self, queue: JobQueue, masker: Masker) -> None:
        self.queue = queue
        self.view = QueueView(queue)
        self.replicas = Replicas(self.view, masker)
        self.readers = threading.Semaphore(_QUEUE_READERS)


class Service:
    """One run of a supervisor, and what has been collected from it."""

    def __init__(self, supervisor: Supervisor, *, control: bool) -> None:
        self.supervisor = supervisor
        self.control = control
        self.activity = Activity()
        self.index = TaskIndex(supervisor)
        self.past = Past(supervisor)
        self.process = process_id(supervisor)
        self.started_at = time.time()
        self.port: int | None = None
        self.peers = Peers(supervisor.name, "", ())
        self.stored = StoredWork(supervisor.queue, supervisor.masker) if supervisor.queue else None
        self.leaving = False
        self._summary_lock = threading.Lock()
        self._summary: dict[str, Any] = {}
        self._summary_expires_at = 0.0

    def join(self, host: str, port: int, ports: Sequence[int]) -> None:
        """It listens on this one of the ports. Meet the processes on the others."""
        others = [each for each in ports[:MAX_PORTS] if each not in (0, port)]
        self.port = port
        self.peers = Peers(self.supervisor.name, host, others if port in ports else ())
        self.peers.announce(port, wait=False)

    def leave(self) -> None:
        """Let the other processes see that this one has not died."""
        self.leaving = True
        if self.port is not None:
            self.peers.announce(self.port, wait=True)

    def shared_summary(self) -> dict[str, Any]:
        """For the other processes, which all ask at once as a service starts."""
        with self._summary_lock:
            if time.monotonic() >= self._summary_expires_at:
                self._summary = summarize(self.supervisor)
                self._summary_expires_at = time.monotonic() + _SUMMARY_SHARED
            return self._summary

    def recent_activity(self) -> RecentActivity:
        """What a summary cannot learn from the supervisor."""
        stats = self.supervisor.stats()
        troubled = [name for name, each in stats.names.items() if each.dead or each.failing]
        failures = self.activity.failures(Filter(), troubled)
        return RecentActivity(
            started_at=self.started_at,
            names=self.activity.totals(time.time()),
            failures=failures.groups,
            failures_complete=failures.complete,
        )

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
        self._slow_ids, self.slow_complete = service.activity.slow()

    @cached_property
    def slow(self) -> list[TaskInfo]:
        """The tasks whose running attempt is slow."""
        handles = filter(None, map(self._service.supervisor.get, self._slow_ids))
        return [info for handle in handles if (info := handle.info()).slow]

    def heading(self) -> dict[str, Any]:
        """Who answers, when, and how it is."""
        return {
            "format": FORMAT_VERSION,
            "now": self.now,
            "supervisor": self.stats.supervisor,
            "process": self._service.process,
            "has_peers": self._service.peers.possible or self._service.stored is not None,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "started_at": self._service.started_at,
            "health": self._service.supervisor.health()._asdict(),
            "ready": self.stats.ready,
            "loop_lag": self.stats.loop_lag,
            "leader": self.stats.leader,
            "control": self._service.control,
        }

    def backlog(self) -> dict[str, Any] | None:
        """The counts of stored jobs. Names with jobs that gave up come first."""
        if (queue := self.stats.queue) is None:
            return None
        names = sorted(queue.names.items(), key=lambda each: (-each[1].failed, each[0]))
        return {
            "name": queue.name,
            "counted_at": queue.counted_at,
            "names": [{"name": name, **jobs._asdict()} for name, jobs in names],
        }

    def describe(self, info: TaskInfo) -> dict[str, Any]:
        """A task as JSON-ready data."""
        described = describe(info, self.stats)
        if info.state is State.QUEUED:
            described["slot_owner"] = self._slot_owner(info.slot)
        return described

    def _slot_owner(self, slot: str | None) -> dict[str, str] | None:
        first = self._service.supervisor.tasks(slot=slot, limit=1)
        if first and first[0].state is not State.QUEUED:
            return {"id": first[0].id, "name": first[0].name}
        abandoned = (info for info in self._service.abandoned() if info.slot == slot)
        return next(({"id": info.id, "name": info.name} for info in abandoned), None)

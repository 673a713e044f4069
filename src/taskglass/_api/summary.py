"""A process in brief, for the other processes of its service. It uses only the public interface."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple, Protocol, TypeVar

from taskglass._api.handle import TaskHandle
from taskglass._model.masking import Masker
from taskglass._model.report.snapshots import Health, NameStats, Stats, TaskInfo
from taskglass._model.words import OTHER_NAME, EventKind, State

TROUBLES = ("dead", "abandoned", "overdue", "failing", "blocking", "slow", "failed_lately")
"""What can be wrong with a name, worst first."""

_T = TypeVar("_T")

_FORMAT = 1
# Bytes of JSON. The names get the room that the other lists leave.
_MAX_BYTES = 32_000
_REASONS_BYTES = 4_000
_SLOW_BYTES = 11_000
_FAILURES_BYTES = 10_000
_STACK_BYTES = 2_500
_SENTENCE_BYTES = 500
_LABELS_BYTES = 500

_MAX_INSPECTED = 2_000  # Tasks, in the search for the slow ones, and again for the failing ones.
_STACKS_SECONDS = 0.3  # A child process may take a second to give its stack.
_PERSISTENT = 3  # Below this streak a job is only retrying, which is routine.
_SALT = os.urandom(16).hex()  # Containers may share both a host name and a pid.


class Summarized(Protocol):
    """What a summary reads of a `Supervisor`."""

    @property
    def masker(self) -> Masker: ...
    @property
    def subscribers(self) -> Sequence[object]: ...
    def stats(self) -> Stats: ...
    def health(self) -> Health: ...
    def stack(self, task_id: str) -> str | None: ...
    def tasks(
        self, *, state: State | None = None, limit: int | None = None
    ) -> list[TaskHandle[Any]]: ...


class NameActivity(NamedTuple):
    """What the tasks of one name did in the last five minutes.

    Attributes:
        succeeded: The attempts that succeeded.
        failed: Those that failed, timed out or were force-aborted.
        canceled: Those that were canceled.
        blocks: How often it was blamed for blocking the event loop.
        only_fails: Whether none of its last attempts succeeded.
    """

    succeeded: int = 0
    failed: int = 0
    canceled: int = 0
    blocks: int = 0
    only_fails: bool = False


class RecentActivity(NamedTuple):
    """What a subscriber has collected from events, and offers through `recent_activity()`.

    Attributes:
        started_at: When it began to collect, in Unix seconds.
        names: What each name did.
        failures: Groups of like failures, most important first, as in `/status.json`.
        failures_complete: False if it has forgotten or missed any failure.
    """

    started_at: float
    names: Mapping[str, NameActivity]
    failures: Sequence[Mapping[str, Any]]
    failures_complete: bool


_IDLE = NameActivity()


def process_id(supervisor: Summarized) -> str:
    """A text that tells this supervisor in this process from every other."""
    return sha256(f"{_SALT}/{os.getpid()}/{id(supervisor)}".encode()).hexdigest()[:12]


def trouble_of(stats: NameStats, activity: NameActivity, slow: bool, now: float) -> str | None:
    """The worst of `TROUBLES` that a name has, given whether one of its attempts is `slow`."""
    if stats.dead:
        return "dead"
    if stats.states[State.ABANDONED]:
        return "abandoned"
    if stats.success_deadline is not None and stats.success_deadline < now:
        return "overdue"
    if stats.failing and (stats.long_lived or stats.streak >= _PERSISTENT):
        return "failing"
    if activity.failed >= _PERSISTENT and activity.only_fails:
        return "failing"
    if activity.blocks:
        return "blocking"
    if slow:
        return "slow"
    if activity.failed or stats.failing:
        return "failed_lately"
    return None


def summarize(supervisor: Summarized) -> dict[str, Any]:
    """Its health, counts, trouble, failures and slow stacks, as at most 32 kB of masked JSON data.

    It needs no event loop. It may wait for a child process's stack, so call it on a thread.

    A supervisor remembers the failures of its active tasks only. Those of ended tasks, and the
    counts of attempts, are there if a subscriber offers `recent_activity()`, like `StatusServer`.
    """
    now = time.time()
    stats = supervisor.stats()
    health = supervisor.health()
    activity = _offered_activity(supervisor)
    slow, slow_complete = _slow_tasks(supervisor, stats)

    def fitting(items: Iterable[_T], room: int) -> list[_T]:
        return _fitting(map(supervisor.masker.mask_data, items), room)

    reasons = fitting((_cut(each, _SENTENCE_BYTES) for each in health.reasons), _REASONS_BYTES)
    groups = activity.failures if activity else _failing_tasks(supervisor, stats)
    failures = fitting(map(_brief_failure, groups), _FAILURES_BYTES)
    has_all_failures = activity is not None and activity.failures_complete
    summary = {
        "format": _FORMAT,
        "process": process_id(supervisor),
        "supervisor": stats.supervisor,
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "now": now,
        "started_at": activity.started_at if activity else None,
        "health": {"status": str(health.status), "reasons": reasons},
        "loop_lag": stats.loop_lag,
        "leader": stats.leader,
        "active": stats.active,
        "states": _nonzero(stats.states),
        "attempts": _attempts(activity.names.values()) if activity else None,
        "slow": fitting(_with_stacks(supervisor, slow), _SLOW_BYTES),
        "slow_total": len(slow),
        "slow_complete": slow_complete,
        "failures": failures,
        "failures_complete": has_all_failures and len(failures) == len(groups),
        "names": [],
        "names_total": len(stats.names),
    }
    # A row has no other text, and masking all its keys would take most of a summary's time.
    rows = _names(stats, activity, slow, now)
    masked = (row | {"name": supervisor.masker.mask(row["name"])} for row in rows)
    summary["names"] = _fitting(masked, _MAX_BYTES - _size(summary))
    return summary


def _offered_activity(supervisor: Summarized) -> RecentActivity | None:
    for subscriber in supervisor.subscribers:
        offer = getattr(subscriber, "recent_activity", None)
        if offer is not None and isinstance(activity := offer(), RecentActivity):
            return activity
    return None


def _slow_tasks(supervisor: Summarized, stats: Stats) -> tuple[list[TaskInfo], bool]:
    """They take turns by name, so that a flood hides no other. Also whether these are all."""
    by_name: dict[str, list[TaskInfo]] = {}
    complete = True
    for state in (State.STOPPING, State.RUNNING):
        if count := stats.states[state]:
            complete = complete and count <= _MAX_INSPECTED
            for handle in supervisor.tasks(state=state, limit=min(count, _MAX_INSPECTED)):
                if (info := handle.info()).slow:
                    by_name.setdefault(info.name, []).append(info)
    in_turns = chain.from_iterable(zip_longest(*by_name.values()))
    return [info for info in in_turns if info is not None], complete


def _with_stacks(supervisor: Summarized, tasks: list[TaskInfo]) -> Iterator[dict[str, Any]]:
    deadline = time.monotonic() + _STACKS_SECONDS
    for task in tasks:
        yield {
            "id": task.id,
            "name": task.name,
            "labels": _brief_labels(task.labels),
            "started_at": task.started_at,
            "stack": _cut(supervisor.stack(task.id) or "", _STACK_BYTES),
        }
        if time.monotonic() > deadline:
            return


def _failing_tasks(supervisor: Summarized, stats: Stats) -> list[dict[str, Any]]:
    """For each name, the last error of its worst active task, laid out as a group of failures."""
    names = {name for name, each in stats.names.items() if each.failing}
    if not names:
        return []
    waiting_to_retry = supervisor.tasks(state=State.BACKOFF, limit=_MAX_INSPECTED // 2)
    others = (handle for handle in supervisor.tasks() if handle.name in names)
    handles = islice(chain(waiting_to_retry, others), _MAX_INSPECTED)
    groups: dict[str, dict[str, Any]] = {}
    for task in sorted((handle.info() for handle in handles), key=lambda task: -task.streak):
        if task.streak and task.last_error and task.name not in groups:
            event = {
                "kind": str(EventKind.ATTEMPT_FAILED),
                "task": task.name,
                "task_id": task.id,
                "labels": task.labels,
                "error": task.last_error._asdict(),
            }
            groups[task.name] = {"count": task.streak, "complete": False, "event": event}
    return list(groups.values())


def _brief_failure(group: Mapping[str, Any]) -> dict[str, Any]:
    event = group["event"]
    kept = ("kind", "time_ns", "task", "task_id", "outcome", "rejection", "limit", "streak")
    brief = {key: event[key] for key in kept if key in event}
    brief["labels"] = _brief_labels(event.get("labels", {}))
    if detail := event.get("detail"):
        brief["detail"] = _cut(detail, _SENTENCE_BYTES)
    if stack := event.get("stack"):
        brief["stack"] = _cut(stack, _STACK_BYTES)
    if error := event.get("error"):
        brief["error"] = {
            "type": error["type"],
            "message": _cut(error["message"], _SENTENCE_BYTES),
            "traceback": "" if stack else _cut(error["traceback"], _STACK_BYTES),
        }
    return {
        "count": group["count"],
        "complete": group["complete"],
        "gave_up": group.get("gave_up", 0),
        "event": brief,
    }


def _brief_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return dict(_fitting(labels.items(), _LABELS_BYTES))


def _names(
    stats: Stats, activity: RecentActivity | None, slow: list[TaskInfo], now: float
) -> list[dict[str, Any]]:
    """Worst first."""
    slow_names = {task.name if task.name in stats.names else OTHER_NAME for task in slow}
    rows: list[dict[str, Any]] = []
    for name, each in stats.names.items():
        recent = activity.names.get(name, _IDLE) if activity else _IDLE
        rows.append(
            {
                "name": name,
                "trouble": trouble_of(each, recent, slow=name in slow_names, now=now),
                "states": _nonzero(each.states),
                "attempts": _attempts([recent]) if activity else None,
                "last_success": each.last_success,
            }
        )
    order = (*TROUBLES, None)
    return sorted(rows, key=lambda row: (order.index(row["trouble"]), row["name"]))


def _attempts(names: Iterable[NameActivity]) -> dict[str, int]:
    listed = list(names)
    return {
        "succeeded": sum(each.succeeded for each in listed),
        "failed": sum(each.failed for each in listed),
        "canceled": sum(each.canceled for each in listed),
    }


def _nonzero(states: Mapping[State, int]) -> dict[str, int]:
    return {str(state): count for state, count in states.items() if count}


def _size(data: object) -> int:
    return len(json.dumps(data))


def _fitting(items: Iterable[_T], room: int) -> list[_T]:
    """The first of them, as many as fit into so many bytes of JSON."""
    taken = []
    for item in items:
        room -= _size(item) + len(", ")
        if room < 0:
            break
        taken.append(item)
    return taken


def _cut(text: str, room: int) -> str:
    """Its middle goes, since a stack has the task's own code first and what it waits for last."""
    kept = min(len(text), room) // 2
    shortened = text
    while _size(shortened) > room:
        kept = kept * 9 // 10
        shortened = f"{text[:kept]} …\n… {text[len(text) - kept :]}"
    return shortened

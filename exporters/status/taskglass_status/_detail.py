"""Builds the JSON that looks inside tasks: one by its id, or the stacks of a name."""

from __future__ import annotations

from typing import Any

from taskglass import Event, State, TaskHandle, TaskInfo
from taskglass_status._attempts import MAX_ATTEMPTS, from_event
from taskglass_status._describe import cancel_effect, family_effect
from taskglass_status._endings import describe_ending
from taskglass_status._places import place_of
from taskglass_status._service import Moment, Service
from taskglass_status._tasks import urgency

MAX_CHILDREN = 100

_RUNNING_FIRST = {state: urgency(state) for state in State} | {State.RUNNING: -1}


def task_report(service: Service, task_id: str) -> dict[str, Any]:
    """All that is known of a task. Once the supervisor has forgotten it, `task` is `None`."""
    supervisor = service.supervisor
    moment = Moment(service)
    info = supervisor.info(task_id)
    recorded_attempts, recorded_end, history_trouble = service.past.of_task(task_id)
    events = service.activity.attempts_of(task_id, info.name if info else "")
    # The history has every traceback, but is written a little later.
    attempts = {each["attempt"]: each for each in [*map(from_event, events), *recorded_attempts]}
    last = service.activity.ending_of(task_id) or recorded_end or next(reversed(events), None)
    known: TaskInfo | Event | None = info or last
    parent = supervisor.info(known.parent_id) if known and known.parent_id else None
    children = supervisor.tasks(parent=task_id) if info else []
    failed_children = service.activity.failed_children(task_id)
    return {
        **moment.heading(),
        **_stack(service, task_id),
        "id": task_id,
        "name": info.name if info else last and last.task,
        "task": info and moment.describe(info),
        "ended": describe_ending(last) if last and not info else None,
        "stored": bool(last and last.queue),
        "cancel_effect": info and _all_cancel_effects(service, moment, info),
        "parent": parent and moment.describe(parent),
        "children": [moment.describe(each.info()) for each in _most_urgent(children, MAX_CHILDREN)],
        "children_total": len(children),
        "failed_children": list(map(describe_ending, failed_children.first)),
        "failed_children_total": failed_children.total,
        "attempts": [attempts[n] for n in sorted(attempts, reverse=True)[:MAX_ATTEMPTS]],
        "history_trouble": history_trouble,
    }


def _all_cancel_effects(service: Service, moment: Moment, info: TaskInfo) -> str | None:
    effects = [cancel_effect(info, moment.stats), family_effect(info, service.supervisor)]
    return ". ".join(filter(None, effects)) or None


def stacks_report(service: Service, task: str, limit: int) -> dict[str, Any]:
    """The tasks with this id or name, each with its stack: the active, and then the abandoned."""
    moment = Moment(service)
    handles = service.find(task)
    abandoned = [info for info in service.abandoned() if task in (info.id, info.name)]
    infos = [*(handle.info() for handle in _most_urgent(handles, limit)), *abandoned[:limit]]
    return moment.heading() | {
        "matched": len(handles),
        "abandoned": len(abandoned),
        "tasks": [moment.describe(info) | _stack(service, info.id) for info in infos],
    }


def _most_urgent(handles: list[TaskHandle[Any]], limit: int) -> list[TaskHandle[Any]]:
    return sorted(handles, key=lambda handle: _RUNNING_FIRST[handle.state])[:limit]


def _stack(service: Service, task_id: str) -> dict[str, str | None]:
    stack = service.supervisor.stack(task_id)
    return {"stack": stack, "place": place_of(stack)}

"""Builds the JSON that looks inside tasks: one by its id, or the stacks of a name."""

from __future__ import annotations

from typing import Any

from taskglass import State, TaskHandle
from taskglass_status._attempts import MAX_ATTEMPTS, from_event, from_record
from taskglass_status._describe import cancel_effect
from taskglass_status._places import place_of
from taskglass_status._service import Moment, Service
from taskglass_status._tasks import urgency

MAX_CHILDREN = 100

_RUNNING_FIRST = {state: urgency(state) for state in State} | {State.RUNNING: -1}


def task_report(service: Service, task_id: str) -> dict[str, Any]:
    """All that is known of a task. Its `task` is `None` once only the history remembers it."""
    supervisor = service.supervisor
    moment = Moment(service)
    info = supervisor.info(task_id)
    records, history_trouble = _from_history(service, task_id)
    events = service.activity.attempts_of(task_id, info.name if info else "")
    # The history has every traceback, but is written a little later.
    attempts = {
        each["attempt"]: each for each in [*map(from_event, events), *map(from_record, records)]
    }
    parent = supervisor.info(info.parent_id) if info and info.parent_id else None
    children = supervisor.tasks(parent=task_id) if info else []
    known_names = [each.task for each in events] + [each.name for each in records]
    return {
        **moment.heading(),
        **_stack(service, task_id),
        "id": task_id,
        "name": info.name if info else next(iter(known_names), None),
        "task": info and moment.describe(info),
        "cancel_effect": info and cancel_effect(info, moment.stats),
        "parent": parent and moment.describe(parent),
        "children": [moment.describe(each.info()) for each in _most_urgent(children, MAX_CHILDREN)],
        "children_total": len(children),
        "attempts": [attempts[n] for n in sorted(attempts, reverse=True)[:MAX_ATTEMPTS]],
        "history_trouble": history_trouble,
    }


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


def _from_history(service: Service, task_id: str) -> tuple[list[Any], str | None]:
    """The task's ended attempts, and the reason if there is a history that cannot be read."""
    if (attempts_of := service.offered("attempts_of")) is None:
        return [], None
    try:
        return [r for r in attempts_of(task_id, MAX_ATTEMPTS + 1) if r.result != "running"], None
    except Exception as error:  # The live facts are needed most when the disk is in trouble.
        return [], service.supervisor.masker.mask(str(error))

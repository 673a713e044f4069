"""Carries out an operator's action on the tasks with an id or a name."""

from __future__ import annotations

from http import HTTPStatus
from typing import Any

from taskglass import State, TaskHandle, TaskInfo
from taskglass_status._filter import DEFAULT_LIMIT
from taskglass_status._reply import Reply, json_reply
from taskglass_status._service import Moment, Service

_DONE = {
    "cancel": "Canceled",
    "cancel-attempt": "Its attempt was told to stop",
    "pause": "Paused",
    "resume": "Resumed",
    "run-now": "Starts now",
}
_DONE_DURING_AN_ATTEMPT = _DONE | {
    "cancel": "Told to stop, and ends when its code does",
    "pause": "Paused from the end of its running attempt",
    "run-now": "Starts again as soon as its running attempt ends",
}
_NOT_DONE = {
    "cancel": "it is ending already",
    "cancel-attempt": "no attempt runs that has not been canceled",
    "pause": "it is paused already, or ending",
    "resume": "it is not paused",
    "run-now": "it is paused, queued, standing by, ending or on its last attempt",
}
ACTIONS = tuple(_DONE)


def act(service: Service, task: str, action: str, *, everyone: bool) -> Reply:
    """Act, and say what became of each task. A cancel takes several only with `everyone`."""
    handles = service.find(task)
    if not handles:
        return Reply(HTTPStatus.NOT_FOUND, "No active task has that id or name.\n")
    if len(handles) > 1 and action.startswith("cancel") and not everyone:
        advice = "Give the id of one, or add ?all=true."
        return Reply(HTTPStatus.CONFLICT, f"{len(handles)} tasks have that name. {advice}\n")
    # The newest first, or canceling a slot's owner would start the next in line.
    results = [_act_on(handle, action) for handle in reversed(handles)][::-1]
    return json_reply(
        Moment(service).heading()
        | {
            "action": action,
            "matched": len(results),
            "changed": sum(each["changed"] for each in results),
            "tasks": results[:DEFAULT_LIMIT],
        }
    )


def _act_on(handle: TaskHandle[Any], action: str) -> dict[str, Any]:
    before = handle.info()
    if action == "cancel-attempt" and not before.mode.long_lived:
        changed, result = False, "Nothing changed: it is a job, with no next run, so cancel it"
    else:
        changed = getattr(handle, action.replace("-", "_"))(by="operator")
        result = _done(action, before) if changed else f"Nothing changed: {_NOT_DONE[action]}"
    facts = {"id": before.id, "name": before.name, "slot": before.slot, "state": handle.state}
    return facts | {"changed": changed, "result": result}


def _done(action: str, before: TaskInfo) -> str:
    if action == "run-now" and before.state in (State.READY, State.ABANDONED):
        return "Due now, and starts as soon as nothing holds it"
    running = before.state in (State.RUNNING, State.STOPPING)
    return (_DONE_DURING_AN_ATTEMPT if running else _DONE)[action]

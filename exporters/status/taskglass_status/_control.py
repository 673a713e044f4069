"""Carries out an operator's action on the tasks with an id or a name."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from time import sleep
from typing import Any

from taskglass import State, Stats, TaskHandle, TaskInfo
from taskglass_status._describe import cancel_effect, why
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
_IN_ATTEMPT = (State.RUNNING, State.STOPPING)
_SLICE = 0.002  # Seconds.
ACTIONS = tuple(_DONE)


def act(service: Service, task: str, action: str, *, everyone: bool) -> Reply:
    """Act, and say what became of each task. A cancel takes several only with `everyone`."""
    handles = service.find(task)
    if not handles:
        return Reply(HTTPStatus.NOT_FOUND, "No active task has that id or name.\n")
    if len(handles) > 1 and action.startswith("cancel") and not everyone:
        advice = "Give the id of one, or add ?all=true."
        return Reply(HTTPStatus.CONFLICT, f"{len(handles)} tasks have that name. {advice}\n")
    moment = Moment(service)
    # The newest first, or canceling a slot's owner would start the next in line.
    unlisted = reversed(handles[DEFAULT_LIMIT:])
    changed = sum(_steer(handle, action) for handle in _paced(unlisted))
    listed = [_act_on(handle, action, moment.stats) for handle in reversed(handles[:DEFAULT_LIMIT])]
    changed += sum(each["changed"] for each in listed)
    return json_reply(
        {
            **moment.heading(),
            "action": action,
            "matched": len(handles),
            "changed": changed,
            "tasks": listed[::-1],
        }
    )


def _paced(handles: Iterable[TaskHandle[Any]]) -> Iterator[TaskHandle[Any]]:
    """Rest half of the time, or the loop gets its part of thousands of actions in one turn."""
    rest_at = time.monotonic() + _SLICE
    for handle in handles:
        yield handle
        if time.monotonic() >= rest_at:
            sleep(_SLICE)
            rest_at = time.monotonic() + _SLICE


def _steer(handle: TaskHandle[Any], action: str) -> bool:
    if action == "cancel-attempt" and not handle.info().mode.long_lived:
        return False
    if action == "run-now" and handle.state is State.READY:  # It would be taken, to no effect.
        return False
    return bool(getattr(handle, action.replace("-", "_"))(by="operator"))


def _act_on(handle: TaskHandle[Any], action: str, stats: Stats) -> dict[str, Any]:
    before = handle.info()
    changed = _steer(handle, action)
    if changed:
        result = _done(action, before, stats)
    else:
        result = f"Nothing changed: {_why_not(action, before, stats)}"
    facts = {"id": before.id, "name": before.name, "slot": before.slot, "state": handle.state}
    return facts | {"changed": changed, "result": result}


def _done(action: str, before: TaskInfo, stats: Stats) -> str:
    if action == "run-now" and before.state in (State.STANDBY, State.ABANDONED):
        return "Due now, and starts as soon as nothing holds it"
    said = (_DONE_DURING_AN_ATTEMPT if before.state in _IN_ATTEMPT else _DONE)[action]
    if action == "cancel" and (effect := cancel_effect(before, stats)):
        return f"{said}. {effect}"
    if action in ("pause", "resume") and before.singleton:
        return f"{said}, in every process{' and through restarts' if action == 'pause' else ''}"
    return said


def _why_not(action: str, before: TaskInfo, stats: Stats) -> str:
    if action == "cancel" or before.requested == "cancel" or before.outcome:
        return "it is ending already"
    match action:
        case "pause":
            return "it is paused already"
        case "resume":
            return "it is not paused"
        case "cancel-attempt" if not before.mode.long_lived:
            return "it is a job, with no next run, so cancel it"
        case "cancel-attempt" if before.state in _IN_ATTEMPT:
            return "its attempt was canceled already"
        case "cancel-attempt":
            return "no attempt of it runs here"
    if before.requested == "pause":
        return "it is paused, so resume it first"
    if not stats.running:
        return "the supervisor is shutting down"
    if before.state in _IN_ATTEMPT:
        return "its running attempt is its last"
    return f"it cannot start here now. {why(before, stats)}"

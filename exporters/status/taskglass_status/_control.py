"""Carries out an operator's action on the tasks with an id or a name."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from time import sleep
from typing import Any, NamedTuple

from taskglass import Mode, State, Stats, TaskHandle, TaskInfo
from taskglass_status._describe import cancel_effect, family_effect, why
from taskglass_status._filter import DEFAULT_LIMIT
from taskglass_status._reply import Reply, json_reply
from taskglass_status._service import Moment, Service

ACTIONS = ("cancel", "cancel-attempt", "pause", "resume", "run-now")

_IN_ATTEMPT = (State.RUNNING, State.STOPPING)
_SLICE = 0.002  # Seconds.
_START_WAIT = 1.0  # To see whether tasks that were made due do start.


class _Steered(NamedTuple):
    handle: TaskHandle[Any]
    before: TaskInfo
    changed: bool


def act(service: Service, task: str, action: str, *, everyone: bool) -> Reply:
    """Act, and say what became of each task. A cancel takes several only with `everyone`."""
    handles = service.find(task)
    if not handles:
        return Reply(HTTPStatus.NOT_FOUND, "No active task has that id or name.\n")
    if len(handles) > 1 and action.startswith("cancel") and not everyone:
        advice = "Give the id of one, or add ?all=true."
        return Reply(HTTPStatus.CONFLICT, f"{len(handles)} tasks have that name. {advice}\n")
    moment = Moment(service)
    family = None
    if action == "cancel" and len(handles) == 1:
        family = family_effect(handles[0].info(), service.supervisor)
    # The newest first, or canceling a slot's owner would start the next in line.
    unlisted = reversed(handles[DEFAULT_LIMIT:])
    changed = sum(_steer(handle, action) for handle in _paced(unlisted))
    listed = [
        _Steered(handle, before=handle.info(), changed=_steer(handle, action))
        for handle in reversed(handles[:DEFAULT_LIMIT])
    ]
    if action == "run-now":
        _wait_for_starts(listed)
    return json_reply(
        {
            **moment.heading(),
            "action": action,
            "matched": len(handles),
            "changed": changed + sum(each.changed for each in listed),
            "tasks": [_result(action, each, moment.stats, family) for each in reversed(listed)],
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


def _wait_for_starts(listed: list[_Steered]) -> None:
    """What holds a task is known only once the event loop has tried to start it."""
    deadline = time.monotonic() + _START_WAIT
    for steered in listed:
        while _is_undecided(steered) and time.monotonic() < deadline:
            sleep(_SLICE)


def _is_undecided(steered: _Steered) -> bool:
    if not steered.changed or steered.before.state not in (State.BACKOFF, State.SCHEDULED):
        return False
    now = steered.handle.info()
    held = now.held_by not in (None, "leader")  # A singleton's claim takes only a moment.
    return not (held or now.outcome or now.attempts > steered.before.attempts)


def _result(action: str, steered: _Steered, stats: Stats, family: str | None) -> dict[str, Any]:
    before = steered.before
    now = steered.handle.info()
    if steered.changed:
        sentences = [_done(action, before, now, stats)]
        if action == "cancel":
            sentences += filter(None, [cancel_effect(before, stats), family])
    else:
        sentences = [f"Nothing changed: {_why_not(action, before, stats)}"]
    return {
        "id": now.id,
        "name": now.name,
        "slot": now.slot,
        "state": now.state,
        "changed": steered.changed,
        "result": ". ".join(sentences),
    }


def _done(action: str, before: TaskInfo, now: TaskInfo, stats: Stats) -> str:
    in_attempt = before.state in _IN_ATTEMPT
    match action:
        case "cancel":
            return "Told to stop, and ends when its code does" if in_attempt else "Canceled"
        case "cancel-attempt":
            return "Its attempt was told to stop"
        case "pause":
            return _paused(before)
        case "resume" if before.singleton:
            return "Resumed here. Its record resumes it in the other processes within seconds"
        case "resume":
            return "Resumed"
    if in_attempt and before.mode.long_lived:
        return "Due again as soon as its running attempt ends"
    if in_attempt:
        return "If its running attempt fails, the retry is due at once"
    if now.attempts > before.attempts:
        return "Started"
    if now.held_by or now.state not in (State.READY, State.BACKOFF, State.SCHEDULED):
        return f"Due now, but it has not started. {why(now, stats)}"
    return "Due now, but it has not started yet"


def _paused(task: TaskInfo) -> str:
    sentences = ["Paused"]
    if task.singleton:
        sentences = [
            "Paused here",
            "Its record pauses it in the other processes within seconds, and through restarts",
        ]
    if task.state is State.STANDBY:
        sentences.append("An attempt that is running in another process goes on")
    elif task.state not in _IN_ATTEMPT:
        return ". ".join(sentences)
    elif task.mode is Mode.ONCE:
        return "The pause holds nothing back: its one attempt goes on. To stop it, cancel it"
    elif task.mode is Mode.RESTARTABLE:
        return "Its running attempt goes on. The pause holds back only a retry, if it gets one"
    else:
        sentences.append("Its running attempt goes on")
    if task.mode is Mode.WORKER:
        sentences.append("A worker's attempt may never end by itself: to stop it, cancel that")
    return ". ".join(sentences)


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

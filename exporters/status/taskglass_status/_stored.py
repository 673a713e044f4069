"""The answers about stored jobs and schedules, and the actions on stored jobs."""

from __future__ import annotations

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from taskglass import ConfigError, DuplicateTaskError, JobState, QueueError
from taskglass_status._filter import read_labels, read_limit, read_offset
from taskglass_status._places import place_of
from taskglass_status._reply import Reply, json_reply
from taskglass_status._service import FORMAT_VERSION, Service, StoredWork

_STATES_FOR = {
    "retry": (JobState.FAILED, JobState.CANCELED),
    "cancel": (JobState.WAITING, JobState.RUNNING),
}
_WAIT_TO_READ = 3.0
_NO_QUEUE = Reply(HTTPStatus.NOT_FOUND, "This supervisor has no JobQueue.\n")
_NO_JOB = Reply(HTTPStatus.NOT_FOUND, "The queue has no job with that id.\n")
_BUSY = Reply(HTTPStatus.SERVICE_UNAVAILABLE, "The queue's database is slow to answer.\n")
_KEY_IS_TAKEN = "another job with the same key is unfinished"


def read_stored(service: Service, path: str, job_id: str | None, query: Mapping[str, str]) -> Reply:
    """One job by its id, or else the list that the path names."""
    if (stored := service.stored) is None:
        return _NO_QUEUE
    if not stored.readers.acquire(timeout=_WAIT_TO_READ):
        return _BUSY
    try:
        if job_id is not None:
            data = _job_report(service, stored, job_id)
        elif path == "schedules.json":
            data = stored.view.schedules(limit=read_limit(query), offset=read_offset(query))
        else:
            data = stored.view.jobs(
                limit=read_limit(query), offset=read_offset(query), **_filters(query)
            )
    except QueueError as error:
        return _failure(service, str(error))
    finally:
        stored.readers.release()
    is_unknown = job_id is not None and data["job"] is None
    return _answer(service, data, HTTPStatus.NOT_FOUND if is_unknown else HTTPStatus.OK)


def _filters(query: Mapping[str, str]) -> dict[str, Any]:
    if "state" not in query:
        raise ConfigError(f"state must be given: one of {', '.join(JobState)}.")
    return {
        "state": query["state"],
        "name": query.get("name"),
        "error": query.get("error"),
        "labels": read_labels(query),
    }


def _job_report(service: Service, stored: StoredWork, job_id: str) -> dict[str, Any]:
    data = stored.view.job(job_id)
    job = data["job"]
    runs_in = None
    stack = None
    if job is not None and job["state"] == JobState.RUNNING:
        stack = service.supervisor.stack(job["id"])
        if owner := stored.replicas.reading().sightings.get(job["owner"]):
            runs_in = owner.summary["process"]
            slow = (each["stack"] for each in owner.summary["slow"] if each["id"] == job["id"])
            stack = stack or next(slow, None)
    traceback = job and job["error"] and job["error"]["traceback"]
    return data | {
        "id": job_id,
        "runs_in": runs_in,
        "stack": stack,
        "place": place_of(stack),
        "error_place": place_of(traceback),
    }


def act_on_stored(
    service: Service, action: str, job_id: str | None, query: Mapping[str, str]
) -> Reply:
    """Retry or cancel one job by its id, or else all that match the query."""
    if (stored := service.stored) is None:
        return _NO_QUEUE
    try:
        result = (
            _change_one(stored, action, job_id) if job_id else _change_all(stored, action, query)
        )
    except QueueError as error:
        return _failure(service, f"It may have been done in part, or not at all. {error}")
    return _NO_JOB if result is None else _answer(service, {"action": action, **result})


def _change_all(stored: StoredWork, action: str, query: Mapping[str, str]) -> dict[str, Any]:
    for key, value in query.items():  # If it were passed over, the action would reach more jobs.
        if not (key in ("state", "name", "error") or key.startswith("label.")) or not value.strip():
            raise ConfigError(
                "The filters are state, name, error and label.KEY, each with a value."
            )
    filters = _filters(query)
    if filters["state"] not in _STATES_FOR[action]:
        raise ConfigError(f"You can only {action} {' or '.join(_STATES_FOR[action])} jobs.")
    change = stored.view.retry if action == "retry" else stored.view.cancel
    matched, changed = change(**filters)
    if not matched:
        words = f"Nothing changed: no job that matches is left to {action}"
    elif action == "retry":
        words = f"Put {_jobs(changed)} back in the queue"
    elif filters["state"] == JobState.RUNNING:
        words = f"Told {_jobs(changed)} to stop"
    else:
        words = f"Canceled {_jobs(changed)}"
    if changed < matched:
        why = f", or {_KEY_IS_TAKEN}" if action == "retry" else ""
        words += f". Left {_jobs(matched - changed)} alone: each had moved on{why}"
    return {"matched": matched, "changed": changed, "result": words}


def _jobs(count: int) -> str:
    return "1 job" if count == 1 else f"{count:,} jobs"


def _change_one(stored: StoredWork, action: str, job_id: str) -> dict[str, Any] | None:
    change = stored.queue.retry_blocking if action == "retry" else stored.queue.cancel_blocking
    try:
        changed = change(job_id)
    except DuplicateTaskError:
        return {"matched": 1, "changed": 0, "result": f"Nothing changed: {_KEY_IS_TAKEN}"}
    if (job := stored.view.job(job_id)["job"]) is None:
        return None
    words = _what_came_of(action, job) if changed else f"Nothing changed: {_why_not(action, job)}"
    return {"matched": 1, "changed": int(changed), "result": words}


def _what_came_of(action: str, job: Mapping[str, Any]) -> str:
    if action == "retry":
        return "Put back in the queue, with a fresh budget of retries"
    if job["state"] == JobState.RUNNING:
        return "Told to stop, and ends when its code does"
    if job["state"] == JobState.CANCELED:
        return "Canceled"
    return f"Told to stop, but it is {job['state']} by now"


def _why_not(action: str, job: Mapping[str, Any]) -> str:
    if action == "cancel" and job["told_to_stop"]:
        return "it has been told to stop already"
    return f"it is {job['state']}"


def _answer(service: Service, data: Mapping[str, Any], status: HTTPStatus = HTTPStatus.OK) -> Reply:
    """Masked here too, since whoever stored a text may not know this process's secrets."""
    heading = {"format": FORMAT_VERSION, "process": service.process, "control": service.control}
    return json_reply(heading | service.supervisor.masker.mask_data(data), status)


def _failure(service: Service, text: str) -> Reply:
    return Reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{service.supervisor.masker.mask(text)}\n")

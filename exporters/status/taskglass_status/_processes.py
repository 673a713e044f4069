"""The answers about the whole service, and the relay to another of its processes."""

from __future__ import annotations

import time
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, NamedTuple

from taskglass.exporting import summarize
from taskglass_status._filter import Filter
from taskglass_status._replicas import label_of
from taskglass_status._reply import Reply, json_reply
from taskglass_status._service import FORMAT_VERSION, Moment, Service
from taskglass_status._view import Sighting, service_view

_MAX_RELAYED_BYTES = 64 * 2**20
_MAX_RELAYED_TEXT = 300
_UNKNOWN = Reply(HTTPStatus.NOT_FOUND, "No process with that id can be reached from here now.\n")
_NO_ANSWER = Reply(HTTPStatus.BAD_GATEWAY, "That process does not answer.\n")
_NOT_SENT = Reply(HTTPStatus.BAD_GATEWAY, "That process does not answer, so nothing was sent.\n")
_UNCERTAIN = Reply(
    HTTPStatus.GATEWAY_TIMEOUT,
    "That process did not answer, so the action may or may not have happened.\n",
)
_LEAVING = Reply(HTTPStatus.GONE, "This process has shut down.\n")


class _Survey(NamedTuple):
    """Every process of the service, in the order of their labels, unless there is `trouble`."""

    sightings: list[Sighting]
    trouble: str | None


def _survey(service: Service) -> _Survey:
    others = service.peers.sightings()
    summary = summarize(service.supervisor)
    label = f"pid {summary['pid']}" if service.port is None else str(service.port)
    found = [Sighting(summary, label, reachable=True), *others]
    trouble = None
    if service.stored is not None:
        reading = service.stored.replicas.reading()
        on_ports = {each.summary["process"] for each in found}
        found = [each._replace(label=label_of(each.summary)) for each in found]
        found += [
            each for each in reading.sightings.values() if each.summary["process"] not in on_ports
        ]
        if reading.trouble is not None:
            why = service.supervisor.masker.mask(reading.trouble)
            trouble = f"Processes that share only the queue may be missing. {why}"
    return _Survey(sorted(found, key=lambda each: (len(each.label), each.label)), trouble)


def summary_reply(service: Service, from_port: str) -> Reply:
    """This process's summary. Another that asks for it may name its port, to be looked at too."""
    if from_port.isdecimal() and len(from_port) <= len("65535"):
        service.peers.look_at(int(from_port))
    return _LEAVING if service.leaving else json_reply(service.shared_summary())


def processes_report(service: Service) -> dict[str, Any]:
    """The sightings as they are, for the command to add up with those of other addresses."""
    sightings, trouble = _survey(service)
    return {
        "format": FORMAT_VERSION,
        "processes": [each._asdict() for each in sightings],
        "trouble": trouble,
    }


def service_reply(service: Service, only: str | None, limit: int) -> Reply:
    """The view of the service, or of `only` one of its processes."""
    sightings, trouble = _survey(service)
    found = [each for each in sightings if only in (None, each.summary["process"])]
    if not found:
        return _UNKNOWN
    view = service_view(found, time.time(), limit, lacks_some=bool(trouble and not only))
    view["trouble"] = trouble
    view["queue"] = Moment(service).backlog()
    if only is None and len(found) > 1:  # A lone process's own report has these.
        live = [each.summary for each in found if each.presence == "live"]
        view["earlier"] = service.past.failures(Filter(), live)
    return json_reply({"format": FORMAT_VERSION, "process": service.process, **view})


def relay(service: Service, process: str, path: str, authorization: str | None) -> Reply:
    """Pass a request on. Only an action has an `authorization`, which was checked here first."""
    peers = service.peers
    if (port := peers.port_of(process)) is None:
        return _UNKNOWN
    if authorization is not None and not peers.answers_now(port, process):
        return _NOT_SENT  # Whoever may have its port now must not get the token.
    unanswered = _NO_ANSWER if authorization is None else _UNCERTAIN
    try:
        answer = peers.request(
            port, path, most_bytes=_MAX_RELAYED_BYTES, authorization=authorization
        )
        status = HTTPStatus(answer.status)
    except (OSError, HTTPException, ValueError):
        return unanswered
    data = answer.data()
    if isinstance(data, dict) and data.get("process") == process:
        return json_reply(data, status)
    if status is HTTPStatus.UNAUTHORIZED:
        return Reply(HTTPStatus.FORBIDDEN, "That process has another control token.\n")
    if status >= HTTPStatus.BAD_REQUEST:
        return Reply(status, answer.body[:_MAX_RELAYED_TEXT].decode(errors="replace"))
    return unanswered

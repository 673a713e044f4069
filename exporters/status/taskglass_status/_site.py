"""The WSGI application: routes to the page, its JSON, the probes, the metrics and the actions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from urllib.parse import parse_qsl, quote, urlencode
from wsgiref.types import StartResponse, WSGIEnvironment

from taskglass import ConfigError, Supervisor
from taskglass_status._control import ACTIONS, act
from taskglass_status._detail import stacks_report, task_report
from taskglass_status._filter import read_filter, read_limit
from taskglass_status._guard import Guard
from taskglass_status._page import page
from taskglass_status._processes import processes_report, relay, service_reply, summary_reply
from taskglass_status._reply import Reply, json_reply
from taskglass_status._report import report
from taskglass_status._service import Service
from taskglass_status._stored import act_on_stored, read_stored

_ACTION = re.compile(rf"tasks/(?:(.+)/)?({'|'.join(ACTIONS)})", re.DOTALL)
_TASK = re.compile(r"tasks/([^/]+)\.json")
_JOB_ACTION = re.compile(r"jobs/(?:([^/]+)/)?(retry|cancel)")
_JOB = re.compile(r"jobs/([^/]+)\.json")
_OF_A_PROCESS = re.compile(r"processes/([^/]+)/(status\.json|tasks\.json|tasks/.+)", re.DOTALL)
_PATHS = (
    "service.json",
    "processes.json",
    "summary.json",
    "status.json",
    "tasks.json",
    "jobs.json",
    "schedules.json",
    "healthz",
    "readyz",
    "metrics",
)
_NO_SUCH_PATH = Reply(HTTPStatus.NOT_FOUND, f"Try /, /{', /'.join(_PATHS)} or /tasks/ID.json.\n")
_NOT_RUNNING = "The supervisor is not running."
_DOWN = json_reply(
    {"status": "down", "ready": False, "reasons": [_NOT_RUNNING]}, HTTPStatus.SERVICE_UNAVAILABLE
)


class Site:
    """Answers for whichever supervisor `service` is set to."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.service: Service | None = None

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Serve one request."""
        # WSGI gives the path's bytes as Latin-1.
        raw = environ.get("PATH_INFO", "").encode("latin-1", "replace")
        path = raw.decode(errors="replace").strip("/")
        service = self.service
        wants_metrics = path == "metrics" and environ["REQUEST_METHOD"] in ("GET", "HEAD")
        if wants_metrics and service and (metrics := service.offered("metrics_app")):
            body: Iterable[bytes] = metrics(environ, start_response)
            return body
        try:
            reply = self._reply(service, path, environ)
        except ConfigError as error:
            reply = Reply(HTTPStatus.BAD_REQUEST, f"{error}\n")
        return reply.send(environ, start_response)

    def _reply(self, service: Service | None, path: str, environ: WSGIEnvironment) -> Reply:
        process = None
        if of_a_process := _OF_A_PROCESS.fullmatch(path):
            process, path = of_a_process.groups()
        action = _ACTION.fullmatch(path) or _JOB_ACTION.fullmatch(path)
        is_job_action = action is not None and action.re is _JOB_ACTION
        # A blank filter of stored jobs is refused, since leaving it out would widen the action.
        query = dict(parse_qsl(environ.get("QUERY_STRING", ""), keep_blank_values=is_job_action))
        methods = ("POST",) if action else ("GET", "HEAD")
        if environ["REQUEST_METHOD"] not in methods:
            allow = ", ".join(methods)
            said = f"This path takes only {allow}.\n"
            return Reply(HTTPStatus.METHOD_NOT_ALLOWED, said, headers=(("Allow", allow),))
        if action and (refusal := self.guard.refusal(environ)):
            return refusal
        if service is not None and process is not None and process != service.process:
            authorization = environ["HTTP_AUTHORIZATION"] if action else None
            return relay(service, process, f"/{quote(path)}?{urlencode(query)}", authorization)
        return _act(service, action, query) if action else _read(service, path, query)


def _act(service: Service | None, action: re.Match[str], query: Mapping[str, str]) -> Reply:
    if service is None:
        return _DOWN
    if action.re is _JOB_ACTION:
        return act_on_stored(service, action[2], action[1], query)
    everyone = query.get("all", "").lower() in ("true", "1", "yes")
    task = action[1] or _task_in(query)
    return act(service, task, action[2], everyone=everyone)


def _task_in(query: Mapping[str, str]) -> str:
    if "task" not in query:
        raise ConfigError("task must be given: the id of a task, or a name.")
    return query["task"]


def _read(service: Service | None, path: str, query: Mapping[str, str]) -> Reply:
    task = _TASK.fullmatch(path)
    job = _JOB.fullmatch(path)
    if path == "":
        return page()
    if path not in _PATHS and not (task or job):
        return _NO_SUCH_PATH
    if service is None:
        return _DOWN
    if task:
        data = task_report(service, task[1])
        return json_reply(data, HTTPStatus.OK if data["name"] else HTTPStatus.NOT_FOUND)
    if job or path in ("jobs.json", "schedules.json"):
        return read_stored(service, path, job[1] if job else None, query)
    match path:
        case "service.json":
            return service_reply(service, query.get("process"), read_limit(query))
        case "processes.json":
            return json_reply(processes_report(service))
        case "summary.json":
            return summary_reply(service, query.get("from", ""))
        case "status.json":
            return json_reply(report(service, read_filter(query)))
        case "tasks.json":
            return json_reply(stacks_report(service, _task_in(query), read_limit(query)))
        case "healthz":
            health = service.supervisor.health()
            return _probe(health._asdict(), health.status != "down")
        case "readyz":
            return _readiness(service.supervisor)
    return Reply(HTTPStatus.NOT_FOUND, "Add a PrometheusExporter() to the subscribers.\n")


def _readiness(supervisor: Supervisor) -> Reply:
    stats = supervisor.stats()
    unready = (name for name, need in stats.needs.items() if not (need.ready or need.standby))
    reasons = [f"Task {n} is not ready." for n in unready] if stats.running else [_NOT_RUNNING]
    return _probe({"ready": stats.ready, "reasons": reasons}, stats.ready)


def _probe(data: object, passes: bool) -> Reply:
    return json_reply(data, HTTPStatus.OK if passes else HTTPStatus.SERVICE_UNAVAILABLE)

"""`taskglass run`: the application's specs as a service."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from typing import Any

import structlog

from taskglass import ConfigError, FileLeader, JobQueue, Leader, PostgresLeader, Supervisor
from taskglass_cli._exits import CLEAN, FAILED, StartError
from taskglass_cli._logs import Logs
from taskglass_cli._otel_variables import warn_of_unknown_values
from taskglass_cli._secrets import masker
from taskglass_cli._service import Ending, serve
from taskglass_cli._target import Runnable, load
from taskglass_cli._telemetry import Options, add_exporters, send_logs, send_metrics
from taskglass_cli._tracing import install_provider


def run_target(
    target: str,
    settings: dict[str, Any],
    options: Options,
    *,
    dropped: list[str],
    ready: Supervisor | None = None,
) -> int:
    """Run the target until it ends or is stopped, and return the exit status.

    `dropped` tells of the OTEL_* values that were ignored before there was a log. A program that is
    set up already passes its supervisor as `ready`, and its service's name as the target.
    """
    logs = Logs(options.log_format, options.log_level, _log_to_standard_error)
    if ready is None or not structlog.is_configured():
        logs.configure_structlog()
    module, found = load(target) if ready is None else (target, ready)
    logs.configure_standard_logging()
    warn_of_unknown_values(dropped)
    install_provider(module)
    try:
        supervisor = _supervisor_for(target, module, found, settings)
        masker.include(supervisor.masker)
        server = add_exporters(supervisor, options)
        send_metrics(supervisor, module, options)
        send_last_lines = send_logs(supervisor, module, logs)
    except ConfigError as error:
        raise StartError(f"{target}: {error}") from None
    log = structlog.get_logger("taskglass")
    ending = serve(
        supervisor,
        lambda: log.info("serving", status_page=f"{server.url}/", metrics=f"{server.url}/metrics"),
    )
    if ending.outcomes == [] and supervisor.queue is None:
        raise StartError(
            f"{target} has no tasks. List at least one; a Supervisor takes them as specs=[...]."
        )
    if reasons := list(_failures(ending)):
        log.error("service_failed", detail=" ".join(reasons))
    send_last_lines()
    return FAILED if reasons else CLEAN


def _log_to_standard_error() -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def _supervisor_for(
    target: str, module: str, found: Runnable, settings: dict[str, Any]
) -> Supervisor:
    if not isinstance(found, Supervisor):
        if "leader" in settings:
            # Not the supervisor's default name, which all services in a database would share.
            name = settings.get("name", f"{module}:{target.rpartition(':')[2]}")
            settings = settings | {"leader": _leader(settings["leader"], name)}
        if isinstance(found, JobQueue):
            return Supervisor(queue=found, **settings)
        return Supervisor(specs=found, **settings)
    for keyword in settings:
        raise StartError(
            f"{target} is a Supervisor, which has its own settings. Leave out"
            f" --{keyword.replace('_', '-')} and write Supervisor({keyword}=...)."
        )
    return found


def _leader(place: str, name: str) -> Leader:
    """A DSN is a URL or `key=value` pairs, and anything else is a path."""
    if not re.match(r"\s*([\w+]+://|[a-z_]+\s*=)", place):
        return FileLeader(place)
    return PostgresLeader(place, name)


def _failures(ending: Ending) -> Iterator[str]:
    if ending.critical_error is not None:
        yield str(ending.critical_error)
    elif ending.outcomes is None:
        yield "The event loop was stuck."
    elif failed := sum(outcome.kind in ("failed", "fatal") for outcome in ending.outcomes):
        yield f"{failed} of {len(ending.outcomes)} task(s) failed."
    if (report := ending.report) is not None:
        if names := sorted({task.name for task in report.aborted}):
            yield f"{len(report.aborted)} task(s) were force-aborted: {', '.join(names[:10])}."
        if report.unfinished:
            other = "other " if report.aborted else ""
            yield f"{report.unfinished} {other}job(s) were left undone."

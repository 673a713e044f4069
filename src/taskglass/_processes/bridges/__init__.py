"""Makes the libraries that the parent has set up work in the child too.

What a child logs or traces is handed to the parent, which alone has the handlers and exporters.
So it needs no set-up of its own, and a kill loses nothing that it has reported.
"""

import logging
import sys
from contextvars import Context, copy_context
from functools import cache
from importlib import import_module
from typing import Any

from taskglass._processes.bridges.bridge import Bridge
from taskglass._processes.bridges.log_records import levels_version

# Our module, which has a `BRIDGE`, and the library's module that shows that it is in use.
_LIBRARIES = {
    "prints": "sys",
    "log_records": "logging",
    "structlog_lines": "structlog",
    "spans": "opentelemetry.trace",
    "django_setup": "django.db",
    "sentry_events": "sentry_sdk",
}
_INTEGRATIONS = ("django_setup", "sentry_events")
_WITH_CONTEXT = [(name, _LIBRARIES[name]) for name in ("structlog_lines", "spans")]


@cache
def bridge(name: str) -> Bridge:
    """Imports it, and its library. If that is too old or a stub, the bridge does nothing."""
    try:
        found: Bridge = import_module(f"{__name__}.{name}").BRIDGE
    except Exception:
        return Bridge()
    return found


def version() -> object:
    """Changes when `settings` may have. It is quick enough to ask for each attempt."""
    return len(sys.modules), levels_version()


def settings(*, integrations: bool) -> dict[str, Any]:
    """For each bridge that the child needs."""
    names = [name for name, library in _LIBRARIES.items() if library in sys.modules]
    wanted = [name for name in names if integrations or name not in _INTEGRATIONS]
    found = {name: bridge(name).settings() for name in wanted}
    return {name: value for name, value in found.items() if value is not None}


def capture() -> list[tuple[str, Any]]:
    """What the bridges take along from the attempt's context."""
    return [
        (name, captured)
        for name, library in _WITH_CONTEXT
        if library in sys.modules and (captured := bridge(name).capture())
    ]


def current_span() -> Any:
    """In the child: the innermost span, whose id a log line is to have."""
    return bridge("spans").capture() if _LIBRARIES["spans"] in sys.modules else None


def deliver(name: str, payload: Any, own: bool, span: Any) -> None:
    """Never raises: the child's code has moved on, and must not fail for a handler's fault."""
    try:
        context = copy_context() if own else Context()
        if span is not None:
            context.run(bridge("spans").restore, span)
        context.run(bridge(name).deliver, payload)
    except (Exception, SystemExit):
        logging.getLogger("taskglass").exception("A child process's output was lost (%s).", name)

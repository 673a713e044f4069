"""Makes the libraries that the parent has set up work in the child too.

What a child logs or traces is handed to the parent, which alone has the handlers and exporters.
So it needs no set-up of its own, and a kill loses nothing that it has reported.
"""

import logging
import sys
from contextvars import Context, copy_context
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from taskglass._processes.bridges.bridge import Bridge

# Our module, which has a `BRIDGE`, and the library's module that shows that it is in use.
_LIBRARIES = {
    "prints": "sys",
    "log_records": "logging",
    "structlog_lines": "structlog",
    "spans": "opentelemetry.trace",
    "django_setup": "django.conf",
    "sentry_events": "sentry_sdk",
}

_logger = logging.getLogger("taskglass")


@cache
def bridge(name: str) -> Bridge:
    """Imports it, and its library. If that is too old or a stub, the bridge does nothing."""
    try:
        found: Bridge = import_module(f"{__name__}.{name}").BRIDGE
    except Exception:
        return Bridge()
    return found


def _in_use() -> dict[str, Bridge]:
    return _in_use_among(len(sys.modules))


@lru_cache(1)
def _in_use_among(module_count: int) -> dict[str, Bridge]:
    return {name: bridge(name) for name, library in _LIBRARIES.items() if library in sys.modules}


def settings(*, integrations: bool) -> dict[str, Any]:
    """For each bridge that the child needs."""
    found = {name: each.settings(integrations=integrations) for name, each in _in_use().items()}
    return {name: value for name, value in found.items() if value is not None}


def version() -> object:
    """Changes when `settings` may have, so that the child must be told them again."""
    return len(sys.modules), [each.version() for each in _in_use().values()]


def fixed_settings() -> object:
    """Changes when the child must be replaced."""
    found = (each.fixed_settings() for each in _in_use().values())
    return [value for value in found if value is not None]


def capture() -> dict[str, Any]:
    """What the bridges take along from the attempt's context."""
    return {name: captured for name, each in _in_use().items() if (captured := each.capture())}


def current_span() -> Any:
    """In the child: the innermost span, whose id a log line is to have."""
    return bridge("spans").capture() if _LIBRARIES["spans"] in sys.modules else None


def deliver(name: str, payload: Any, *, child: object, of_attempt: bool, span: Any) -> None:
    """Never raises: the child's code has moved on, and must not fail for a handler's fault."""
    try:
        context = copy_context() if of_attempt else Context()
        if span is not None:
            context.run(bridge("spans").restore, span)
        context.run(bridge(name).deliver, payload, child)
    except (Exception, SystemExit):
        _logger.exception("A child process's output was lost (%s).", name)


def note_exit(child: object) -> None:
    """Never raises either."""
    for name, each in _in_use().items():
        try:
            each.note_exit(child)
        except (Exception, SystemExit):
            _logger.exception("A child process's output was lost (%s).", name)

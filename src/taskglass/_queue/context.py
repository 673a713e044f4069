"""What a stored job keeps of its submitter's context: the trace, the baggage and log bindings.

Each library is used only if the application has imported it.
"""

import json
import sys
from contextlib import suppress
from contextvars import Context
from functools import cache
from typing import Any

from taskglass._model.declare.plain import is_plain

MAX_BYTES = 16_384


def capture() -> str | None:
    """The caller's, as JSON. Bindings that would pass the limit are left out."""
    carried: dict[str, Any] = {}
    if "opentelemetry.trace" in sys.modules:
        _propagator().inject(carried)
    if "structlog" in sys.modules and (bindings := _plain_bindings()):
        text = json.dumps(carried | {"bindings": bindings}, default=str)
        if len(text) <= MAX_BYTES:
            return text
    return json.dumps(carried) if carried else None


def restore(text: str | None, context: Context) -> Context:
    """Set in this context what the job carries."""
    if text is not None:
        with suppress(Exception):  # A damaged context must not cost the job.
            context.run(_set, json.loads(text))
    return context


def _set(carried: dict[str, Any]) -> None:
    bindings = carried.pop("bindings", None)
    if carried and "opentelemetry.trace" in sys.modules:
        from opentelemetry.context import Context, attach

        attach(_propagator().extract(carried, Context()))
    if bindings and "structlog" in sys.modules:
        from structlog.contextvars import bind_contextvars

        bind_contextvars(**bindings)


@cache
def _propagator() -> Any:
    """Always W3C's, since the processes of a service may be set up with others."""
    from opentelemetry.baggage.propagation import W3CBaggagePropagator
    from opentelemetry.propagators.composite import CompositePropagator
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])


def _plain_bindings() -> dict[str, Any]:
    from structlog.contextvars import get_contextvars

    # An attempt's own fields would be wrong for the job that it enqueues.
    own = ("task", "task_id", "attempt", "slot", "parent_id", "trace_id", "span_id")
    bound = get_contextvars().items()
    return {key: value for key, value in bound if key not in own and is_plain(type(value))}

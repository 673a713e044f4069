"""Decides which of its submitter's context variables a job takes along. Needs no lock.

A job outlives the request that added it. A live object of that request, such as a session or an
executor, would be closed under the job, or be shared with it across threads.
"""

from contextvars import Context, ContextVar, copy_context
from typing import Any, Final

from taskglass._model.declare.frozen import is_frozen

_TRACE_KEYS: Final = ("current-span", "baggage")  # How their keys begin in OpenTelemetry's context.
_ABOUT_THE_CALLER: Final = "deadlock_context"  # asgiref's flag for the thread that it has taken.
# Each request forks these. Those of the start hold the tags of the whole service.
_SENTRY_SCOPES: Final = ("isolation_scope", "current_scope")
_ABSENT: Final = object()


class Variables:
    """`base` is the context in which the supervisor started."""

    def __init__(self, carry: tuple[ContextVar[Any], ...]) -> None:
        self.base = copy_context()
        self._carry = carry

    def for_job(self) -> Context:
        """The context that each attempt of the caller's job gets a copy of."""
        if not (submitter := copy_context()):
            return self.base
        changes = {}
        for variable, value in submitter.items():
            if _is_sentry_scope(variable, value):
                continue
            at_start = self.base.get(variable, _ABSENT)
            if value is not at_start and (value := self._carried(variable, value)) is not at_start:
                changes[variable] = value
        if not changes:
            return self.base
        # The start's value may be another tenant's, and a context cannot delete a variable.
        unsets = any(value is _ABSENT for value in changes.values())
        context = Context() if unsets else self.base.copy()
        context.run(_set_all, {**self.base, **changes} if unsets else changes)
        return context

    def for_stored_job(self) -> Context:
        """The start's values may be a tenant's, and we cannot tell which the submitter had set."""
        scopes = {key: value for key, value in self.base.items() if _is_sentry_scope(key, value)}
        context = Context()
        context.run(_set_all, scopes)
        return context

    def for_process(self, context: Context) -> dict[Any, Any]:
        """Those of an attempt's variables that a child process gets as they are."""
        return {key: value for key, value in context.items() if self._carried(key, value) is value}

    def _carried(self, variable: Any, value: Any) -> Any:
        name = variable.name
        if variable in self._carry or name.startswith("structlog_"):
            return value
        kind = type(value)  # `isinstance` would evaluate a lazy proxy.
        if name == "current_context" and kind.__module__.startswith("opentelemetry."):
            return kind({key: each for key, each in value.items() if key.startswith(_TRACE_KEYS)})
        return value if name != _ABOUT_THE_CALLER and is_frozen(value) else _ABSENT


def _is_sentry_scope(variable: ContextVar[Any], value: object) -> bool:
    return variable.name in _SENTRY_SCOPES and type(value).__module__.startswith("sentry_sdk.")


def _set_all(values: dict[Any, Any]) -> None:
    for variable, value in values.items():
        if value is not _ABSENT:
            variable.set(value)

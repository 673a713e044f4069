"""Decides which of its submitter's context variables a job takes along. Needs no lock.

A job outlives the request that added it. A live object of that request, such as a session or an
executor, would be closed under the job, or be shared with it across threads.
"""

from contextvars import Context, ContextVar, copy_context
from typing import Any, Final

from taskglass._model.declare.plain import is_plain

_TRACE_KEYS: Final = ("current-span", "baggage")  # How their keys begin in OpenTelemetry's context.
_ABOUT_THE_CALLER: Final = "deadlock_context"  # asgiref's flag for the thread that it has taken.
_ABSENT: Final = object()


class Variables:
    """`base` is the context in which the supervisor started."""

    def __init__(self, carry: tuple[ContextVar[Any], ...]) -> None:
        self.base = copy_context()
        self._carry = carry
        self._plain_types: dict[type, bool] = {}

    def for_job(self) -> Context:
        """The context that each attempt of the caller's job gets a copy of."""
        if not (submitter := copy_context()):
            return self.base
        carried = []
        for variable, value in submitter.items():
            if value is self.base.get(variable, _ABSENT):
                continue
            if (value := self._carried(variable, value)) is not _ABSENT:
                carried.append((variable, value))
        if not carried:
            return self.base
        context = self.base.copy()
        for variable, value in carried:
            context.run(variable.set, value)
        return context

    def for_process(self, context: Context) -> dict[Any, Any]:
        """Those of an attempt's variables that a child process gets as they are."""
        return {key: value for key, value in context.items() if self._carried(key, value) is value}

    def _carried(self, variable: Any, value: Any) -> Any:
        kind, name = type(value), variable.name  # `isinstance` would evaluate a lazy proxy.
        if variable in self._carry or name.startswith("structlog_"):
            return value
        if self._is_plain(kind):
            return _ABSENT if name == _ABOUT_THE_CALLER else value
        if kind is tuple or kind is frozenset:
            return value if all(self._is_plain(type(each)) for each in value) else _ABSENT
        if name == "current_context" and kind.__module__.startswith("opentelemetry."):
            return kind({key: each for key, each in value.items() if key.startswith(_TRACE_KEYS)})
        return _ABSENT

    def _is_plain(self, kind: type) -> bool:
        if (plain := self._plain_types.get(kind)) is None:
            plain = is_plain(kind)
            if len(self._plain_types) < 256:
                self._plain_types[kind] = plain
        return plain

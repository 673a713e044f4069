"""structlog's lines go through the parent's processors."""

import logging
import sys
from contextvars import ContextVar
from functools import partial
from typing import Any

import structlog
from structlog.contextvars import bind_contextvars, get_contextvars

from taskglass._processes.bridges.bridge import Bridge, Send, pack_fields, unpack_fields

_INHERITED: ContextVar[dict[str, Any]] = ContextVar("taskglass_inherited")


class _Named:
    """Stands for the logger that the parent's factory would make of these arguments."""

    def __init__(self, *args: Any) -> None:
        self.args = args


def _forward(send: Send, logger: Any, method: str, line: Any) -> Any:
    inherited = _INHERITED.get({})  # The parent's own processors add those.
    line = {k: v for k, v in get_contextvars().items() if inherited.get(k, line) is not v} | line
    error = line.get("exc_info")
    if error and not isinstance(error, BaseException):
        line["exc_info"] = error[1] if isinstance(error, tuple) else sys.exception()
    if args := line.pop("positional_args", None):
        line["event"] %= args[0] if len(args) == 1 and isinstance(args[0], dict) else args
    names = logger.args if isinstance(logger, _Named) else (logger.name,)
    send((method, pack_fields({"names": names}), pack_fields(line)))
    raise structlog.DropEvent


class _StructlogLines(Bridge):
    def settings(self, *, integrations: bool) -> Any:
        wrapper = structlog.get_config()["wrapper_class"]
        standard = isinstance(wrapper, type) and issubclass(wrapper, structlog.stdlib.BoundLogger)
        # The filtering classes are made by a function, and tell their level from version 25.1.
        told = not standard and hasattr(wrapper, "get_effective_level")
        return standard, wrapper(None, [], {}).get_effective_level() if told else logging.NOTSET

    def before_import(self, settings: Any, send: Send) -> None:
        """For the loggers that a module binds as it is imported."""
        self.after_import(settings, send)

    def after_import(self, settings: Any, send: Send) -> None:
        standard, level = settings
        filtering = structlog.make_filtering_bound_logger(level)
        structlog.configure(
            processors=[
                structlog.processors.StackInfoRenderer(),
                partial(_forward, send),
            ],
            wrapper_class=structlog.stdlib.BoundLogger if standard else filtering,
            logger_factory=structlog.stdlib.LoggerFactory() if standard else _Named,
        )

    def after_fork(self) -> None:
        structlog.reset_defaults()

    def capture(self) -> Any:
        return pack_fields(get_contextvars())

    def restore(self, captured: Any) -> None:
        _INHERITED.set(bindings := unpack_fields(captured))
        bind_contextvars(**bindings)

    def deliver(self, payload: Any, child: object) -> None:
        method, logger_names, line = payload
        logger = structlog.get_logger(*unpack_fields(logger_names)["names"])
        fields = unpack_fields(line)
        getattr(logger, method)(fields.pop("event", None), **fields)


BRIDGE = _StructlogLines()

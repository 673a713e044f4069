"""The records of the `logging` module go to the parent's handlers."""

import logging
from typing import Any, NamedTuple

from taskglass._processes.bridges.bridge import (
    Bridge,
    Send,
    exc_info_of,
    pack_fields,
    unpack_fields,
)

_UNUSED_LEVEL = -7
_SIMPLE = frozenset({str, int, float, bool, type(None)})


class _ParentsLogging(NamedTuple):
    levels: dict[str, int]
    filters: dict[str, set[str]]  # For each logger, as `_name_of` calls them.
    disabled_up_to: int
    captures_warnings: bool


def _name_of(log_filter: object) -> str:
    """The same in both processes."""
    named: Any = log_filter if hasattr(log_filter, "__qualname__") else type(log_filter)
    return f"{named.__module__}.{named.__qualname__}".replace("__mp_main__", "__main__")


class _ChildsFilters(list[Any]):
    """A logger's filters, without those that its twin in the parent will run."""

    def __init__(self, filters: list[Any], parents: set[str]) -> None:
        super().__init__(each for each in filters if _name_of(each) not in parents)
        self._parents = parents

    def append(self, log_filter: Any) -> None:
        """A function may import a module, which adds a filter, as it runs."""
        if _name_of(log_filter) not in self._parents:
            super().append(log_filter)


def _loggers() -> list[logging.Logger]:
    named = logging.root.manager.loggerDict.copy().values()
    return [logging.root, *(each for each in named if isinstance(each, logging.Logger))]


class _Forwarder(logging.Handler):
    def __init__(self, send: Send) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = vars(record) | {"exc_info": record.exc_info and record.exc_info[1]}
            args = fields.pop("args")
            simple = args is None or (type(args) is tuple and _SIMPLE.issuperset(map(type, args)))
            if not (simple and type(record.msg) is str):  # Else error trackers get the template.
                fields["msg"] = record.getMessage()
                args = None
            self._send((pack_fields(fields), args))
        except Exception:
            self.handleError(record)


class _LogRecords(Bridge):
    def __init__(self) -> None:
        self._version = 0

    def version(self) -> object:
        """Grows when any logger's level is set, since that empties every logger's cache."""
        if _UNUSED_LEVEL not in vars(logging.root)["_cache"] and not logging.root.disabled:
            logging.root.isEnabledFor(_UNUSED_LEVEL)
            self._version += 1
        return self._version

    def settings(self, *, integrations: bool) -> _ParentsLogging:
        loggers = {each.name: each for each in _loggers()}
        if "__main__" in loggers:
            loggers["__mp_main__"] = loggers["__main__"]
        return _ParentsLogging(
            levels={name: each.level for name, each in loggers.items() if each.level},
            filters={
                name: set(map(_name_of, each.filters))
                for name, each in loggers.items()
                if each.filters
            },
            disabled_up_to=logging.root.manager.disable,
            captures_warnings=vars(logging)["_warnings_showwarning"] is not None,
        )

    def after_import(self, settings: _ParentsLogging, send: Send) -> None:
        for name in settings.levels:
            logging.getLogger(name)
        for name, parents in settings.filters.items():
            logger = logging.getLogger(name)
            logger.filters = _ChildsFilters(logger.filters, parents)
        for logger in _loggers():
            logger.handlers = []
            logger.propagate = True
            logger.disabled = False
            logger.level = settings.levels.get(logger.name, logging.NOTSET)
        logging.root.addHandler(_Forwarder(send))
        logging.disable(settings.disabled_up_to)  # It also empties the loggers' caches.
        logging.captureWarnings(settings.captures_warnings)

    def after_fork(self) -> None:
        logging.root.handlers = [logging.StreamHandler()]

    def deliver(self, payload: Any, child: object) -> None:
        packed, args = payload
        fields = unpack_fields(packed)
        fields["args"] = args
        if fields["exc_info"]:
            fields["exc_info"] = exc_info_of(fields["exc_info"])
        if fields["name"] == "__mp_main__":
            fields["name"] = "__main__"
        logger = logging.getLogger(fields["name"])
        if logger.isEnabledFor(fields["levelno"]):
            logger.handle(logging.makeLogRecord(fields))


BRIDGE = _LogRecords()

"""The records of the `logging` module go to the parent's handlers."""

import logging
from typing import Any

from taskglass._processes.bridges.bridge import (
    Bridge,
    Send,
    exc_info_of,
    pack_fields,
    unpack_fields,
)

_UNUSED_LEVEL = -7
_SIMPLE = frozenset({str, int, float, bool, type(None)})

_version = 0


def levels_version() -> int:
    """Grows when any logger's level is set, since that empties every logger's cache."""
    global _version
    if _UNUSED_LEVEL not in logging.root._cache and not logging.root.disabled:  # type: ignore[attr-defined]
        logging.root.isEnabledFor(_UNUSED_LEVEL)
        _version += 1
    return _version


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
                fields["msg"], args = record.getMessage(), None
            self._send((pack_fields(fields), args))
        except Exception:
            self.handleError(record)


class _LogRecords(Bridge):
    def settings(self) -> Any:
        levels = {each.name: each.level for each in _loggers() if each.level}
        if "__main__" in levels:
            levels["__mp_main__"] = levels["__main__"]
        warnings = logging._warnings_showwarning is not None  # type: ignore[attr-defined]
        return levels, logging.root.manager.disable, warnings

    def after_import(self, settings: Any, send: Send) -> None:
        levels, disabled, warnings = settings
        for name in levels:
            logging.getLogger(name)
        for logger in _loggers():
            logger.handlers, logger.propagate, logger.disabled = [], True, False
            logger.level = levels.get(logger.name, logging.NOTSET)
        logging.root.addHandler(_Forwarder(send))
        logging.disable(disabled)  # It also empties the loggers' caches.
        logging.captureWarnings(warnings)

    def after_fork(self) -> None:
        logging.root.handlers = [logging.StreamHandler()]

    def deliver(self, payload: Any) -> None:
        fields = unpack_fields(payload[0])
        fields["args"] = payload[1]
        if fields["exc_info"]:
            fields["exc_info"] = exc_info_of(fields["exc_info"])
        if fields["name"] == "__mp_main__":
            fields["name"] = "__main__"
        logger = logging.getLogger(fields["name"])
        if logger.isEnabledFor(fields["levelno"]):
            logger.handle(_record_of(fields))


def _record_of(fields: dict[str, Any]) -> logging.LogRecord:
    if logging.getLogRecordFactory() is not logging.LogRecord:
        return logging.makeLogRecord(fields)
    record = object.__new__(logging.LogRecord)  # All that `__init__` finds would be replaced.
    vars(record).update(fields)
    return record


BRIDGE = _LogRecords()

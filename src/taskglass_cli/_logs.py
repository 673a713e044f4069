"""Sets up the process's logs: one stream and one format for structlog and `logging`."""

from __future__ import annotations

import io
import logging
import sys
from collections.abc import Callable
from typing import Any, TextIO, cast

import structlog
from opentelemetry import trace
from structlog.typing import EventDict, Processor, WrappedLogger

from taskglass_cli._log_handlers import CommandHandler, EventLogger, pass_to_handlers
from taskglass_cli._secrets import mask_log_handlers, masker

_NOT_ON_CONSOLE = ("supervisor", "seq", "event_time", "mode", "span_id", "waited", "streak")
_FIRST_ON_CONSOLE = ("task", "slot", "attempt", "outcome", "error_type", "error_message")
_ABOUT_A_TIMEOUT = ("attempt_timed_out", "attempt_aborted", "shutdown_requested")
_LAST_ON_CONSOLE = ("task_id", "trace_id")
_WHAT_IS_COUNTED = {
    "shutdown_requested": "active",
    "supervisor_stopped": "left_undone",
    "retries_exhausted": "retries",
    "task_queued": "place",
}


class _Output:
    """Standard output, for which a reader that goes away is no error in the task that logs."""

    def __init__(self, redirect: Callable[[], object]) -> None:
        self._redirect = redirect

    def write(self, text: str) -> None:
        try:
            sys.stdout.write(text)
            sys.stdout.flush()
        except BrokenPipeError:
            self._redirect()

    def flush(self) -> None:
        pass


class Logs:
    """The format and level of all that the process logs to standard output.

    If its reader goes away, `redirect` is called to point it somewhere else.
    """

    def __init__(self, log_format: str, level: str, redirect: Callable[[], object]) -> None:
        self._output = cast(TextIO, _Output(redirect))
        self._level = logging.getLevelNamesMapping()[level.upper()]
        terminal = sys.stdout.isatty()
        console = log_format == "console" or (log_format == "auto" and terminal)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        mask_log_handlers()
        self._copy: Callable[[EventDict], None] | None = None
        self._masking: list[Processor] = [
            _add_current_span,
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.StackInfoRenderer(),
            structlog.processors.format_exc_info,  # Plain text, which shows no local variables.
            _mask,
        ]
        self._rendering: list[Processor] = [pass_to_handlers]
        if console:
            self._rendering += [
                structlog.processors.TimeStamper("%H:%M:%S", utc=False),
                _shorten,
                structlog.dev.ConsoleRenderer(
                    20,
                    colors=terminal and sys.platform != "win32",  # There they need colorama.
                    sort_keys=False,
                    exception_formatter=structlog.dev.plain_traceback,
                ),
            ]
        else:
            self._rendering += [
                structlog.processors.TimeStamper("iso"),
                structlog.processors.JSONRenderer(),
            ]

    def configure_structlog(self) -> None:
        """Call this before the application is imported, so that a set-up of its own wins."""
        structlog.configure(
            processors=[*self._masking, self._hand_over_copy, *self._rendering],
            wrapper_class=structlog.make_filtering_bound_logger(self._level),
            logger_factory=self._logger,
        )

    def copy_structlog_lines(self, receiver: Callable[[EventDict], None]) -> None:
        """Also hand each of structlog's lines to `receiver`, masked but not yet rendered."""
        self._copy = receiver

    def _hand_over_copy(self, _logger: WrappedLogger, _method: str, line: EventDict) -> EventDict:
        if self._copy is not None:
            self._copy(line)
        return line

    def line_of(self, record: logging.LogRecord) -> EventDict:
        """A record of `logging` in the same form."""
        # A structlog set-up of the application's may pass its whole line as the message.
        line = dict(record.msg) if isinstance(record.msg, dict) else {"event": record.getMessage()}
        line |= {"logger": record.name, "exc_info": record.exc_info, "stack": record.stack_info}
        for processor in self._masking:
            line = cast(dict[str, Any], processor(None, record.levelname.lower(), line))
        return line

    def _logger(self, name: object = None, *_others: object) -> structlog.WriteLogger:
        return (EventLogger if name == "taskglass" else structlog.WriteLogger)(self._output)

    def configure_standard_logging(self) -> None:
        """Call this after the import: it does nothing if the application has set up `logging`."""
        own = structlog.stdlib.ProcessorFormatter.remove_processors_meta
        handler = CommandHandler(self._output)
        handler.setFormatter(
            structlog.stdlib.ProcessorFormatter(
                processors=[structlog.stdlib.add_logger_name, own, *self._masking, *self._rendering]
            )
        )
        logging.basicConfig(handlers=[handler], level=self._level)
        logging.captureWarnings(True)
        if handler in logging.root.handlers:  # Another might filter out a child process's prints.
            logging.getLogger("taskglass_prints").setLevel(logging.INFO)


def _add_current_span(_logger: WrappedLogger, _method: str, record: EventDict) -> EventDict:
    """The innermost span's ids. A worker's attempt has no span, so its lines have no others."""
    if (ids := trace.get_current_span().get_span_context()).is_valid:
        record.setdefault("trace_id", trace.format_trace_id(ids.trace_id))
        record.setdefault("span_id", trace.format_span_id(ids.span_id))
    return record


def _mask(_logger: WrappedLogger, _method: str, record: EventDict) -> EventDict:
    """Before rendering, so that neither JSON's quotes nor the console's colors are in the way."""
    for key, value in record.items():
        if hasattr(type(value), "__structlog__"):  # What the JSON renderer would show.
            record[key] = value.__structlog__()
    return cast(EventDict, masker.mask_data(record))


def _shorten(_logger: WrappedLogger, _method: str, record: EventDict) -> EventDict:
    """For a person: the task first, the ids last, and nothing said twice."""
    if "seq" in record and "event_time" in record:  # An event, and not a line of the application's.
        for key in _NOT_ON_CONSOLE:
            record.pop(key, None)
        for key in record.keys() & {"duration", "delay"}:
            record[key] = round(record[key], 2)
        if counted := _WHAT_IS_COUNTED.get(record["event"]):
            record[counted] = record.pop("count", None)
        if "detail" in record:  # It has that count, and that of the aborted, in words.
            record.pop("left_undone", None)
        if "exception" in record:  # Its last line says the same.
            record.pop("error_type", None)
            record.pop("error_message", None)
        if record["event"] not in _ABOUT_A_TIMEOUT:
            record.pop("timeout", None)
        if "stack" in record and record["stack"] in record.get("exception", ""):
            del record["stack"]
        elif "stack" in record:
            record["stack"] = record["stack"].rstrip()
    else:
        record.pop("span_id", None)
    first = {key: record.pop(key) for key in _FIRST_ON_CONSOLE if key in record}
    last = {key: record.pop(key) for key in _LAST_ON_CONSOLE if key in record}
    return {**first, **record, **last}

"""Sends the process's log lines where OTEL_LOGS_EXPORTER says."""

from __future__ import annotations

import json
import logging
import os
import threading
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

from opentelemetry import context, trace
from opentelemetry.logs import SeverityNumber, get_logger_provider, set_logger_provider
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor, ConsoleLogRecordExporter
from structlog.typing import EventDict

from taskglass import Subscriber
from taskglass_cli._log_handlers import CommandHandler
from taskglass_cli._logs import Logs
from taskglass_cli._otel_variables import exporter_names
from taskglass_cli._tracing import (
    QUEUE_SIZE,
    build_exporter,
    checking_variables,
    is_placeholder,
    resource_of,
)

MAX_TEXT = 20_000  # Characters of one value. An event's longest traceback fits.
_BATCH_SIZE = 128  # So many of those fit the 4 MiB that a gRPC receiver takes.
_LAST_LINES_WAIT = 1.0
_SEVERITIES = {
    "debug": SeverityNumber.DEBUG,
    "info": SeverityNumber.INFO,
    "warning": SeverityNumber.WARN,
    "error": SeverityNumber.ERROR,
    "critical": SeverityNumber.FATAL,
}
_CONVENTIONAL_NAMES = {
    "exception": "exception.stacktrace",
    "error_type": "exception.type",
    "error_message": "exception.message",
    "stack": "code.stacktrace",
}


class LogSender(Subscriber):
    """Turns masked lines into log records. As a subscriber, it flushes them within the drain."""

    name = "otel_logs"
    kinds = ()

    def __init__(self, service: str) -> None:
        if is_placeholder(get_logger_provider()):
            with checking_variables():
                set_logger_provider(_build_provider(service))
        self._provider = get_logger_provider()
        self._logger = self._provider.get_logger("taskglass")

    def listen_to(self, logs: Logs) -> None:
        """Send structlog's lines and the records of `logging` from now on."""
        # OpenTelemetry's own handler gets those records, and Taskglass's lines, already.
        roots = logging.root.handlers
        if not any(type(each).__module__.startswith("opentelemetry.") for each in roots):
            logs.copy_structlog_lines(self.send)
            logging.root.addHandler(_RecordHandler(self, logs))

    def send(self, line: EventDict) -> None:
        """Send a line that has been masked."""
        # What the SDK logs while it sends would be sent in turn, without end.
        if context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY):
            return
        fields = {key: value for key, value in line.items() if value is not None}
        level = str(fields.pop("level", "info"))
        if isinstance(fields.get("labels"), dict):  # One attribute each, so that they can filter.
            fields = {f"labels.{key}": each for key, each in fields.pop("labels").items()} | fields
        self._logger.emit(
            timestamp=_take_time(fields),
            context=_take_span(fields),
            severity_number=_SEVERITIES.get(level, SeverityNumber.UNSPECIFIED),
            severity_text=level,
            body=_plain(fields.pop("event", "")),
            attributes={
                _CONVENTIONAL_NAMES.get(key) or _text(str(key)): _plain(value)
                for key, value in fields.items()
            },
        )

    def close(self) -> None:
        """Have the provider send what it holds."""
        if flush := getattr(self._provider, "force_flush", None):  # Only the SDK's.
            flush()

    def send_last_lines(self) -> None:
        """Flush what was logged after the drain. The SDK ignores a timeout, so wait with ours."""
        thread = threading.Thread(target=self.close, name="taskglass-last-lines", daemon=True)
        thread.start()
        thread.join(_LAST_LINES_WAIT)


class _RecordHandler(CommandHandler):
    """Apart from the handler that prints, since the application may have replaced that one."""

    def __init__(self, sender: LogSender, logs: Logs) -> None:
        super().__init__()
        self._sender = sender
        self._logs = logs

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.partition(".")[0] == "opentelemetry":  # Such as "Queue full", for this line.
            return
        try:
            self._sender.send(self._logs.line_of(record))
        except Exception:
            self.handleError(record)


def _build_provider(service: str) -> LoggerProvider:
    provider = LoggerProvider(resource_of(service), shutdown_on_exit=False)
    queue = os.environ.get("OTEL_BLRP_MAX_QUEUE_SIZE")
    batch = os.environ.get("OTEL_BLRP_MAX_EXPORT_BATCH_SIZE")
    for name in exporter_names("logs"):
        processor = BatchLogRecordProcessor(
            build_exporter("logs", name, ConsoleLogRecordExporter),
            max_queue_size=None if queue else QUEUE_SIZE,
            max_export_batch_size=None if batch else _BATCH_SIZE,
        )
        provider.add_log_record_processor(processor)
    return provider


def _take_time(fields: dict[str, Any]) -> int:
    """An event is logged a little after it happened."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if (seconds := datetime.fromisoformat(fields["event_time"]).timestamp()) > 0:
            del fields["event_time"]
            return min(round(seconds * 1e6) * 1_000, 2**63)
    return time.time_ns()


def _take_span(fields: dict[str, Any]) -> context.Context | None:
    """An event is logged on a thread where its span is not current."""
    with suppress(KeyError, TypeError, ValueError):
        ids = trace.SpanContext(int(fields["trace_id"], 16), int(fields["span_id"], 16), False)
        if ids.is_valid:
            del fields["trace_id"], fields["span_id"]
            if trace.get_current_span().get_span_context().span_id != ids.span_id:
                return trace.set_span_in_context(trace.NonRecordingSpan(ids))
    return None


def _plain(value: object) -> str | bool | int | float:
    """One value that OTLP cannot encode, such as a lone surrogate, would fail the whole batch."""
    if isinstance(value, bool | float) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return value
    if isinstance(value, dict | list | tuple):
        with suppress(TypeError, ValueError):
            value = json.dumps(value, default=repr)
    return _text(value if isinstance(value, str) else repr(value))


def _text(text: str) -> str:
    return text[:MAX_TEXT].encode(errors="backslashreplace").decode()

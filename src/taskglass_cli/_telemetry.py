"""Gives a supervisor the exporters that it lacks."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import structlog

from taskglass import ConfigError, Subscriber, Supervisor
from taskglass_cli._logs import Logs
from taskglass_cli._otel_variables import exporter_names
from taskglass_cli._tracing import install_meter_provider
from taskglass_history import HistoryExporter
from taskglass_otel import OtelExporter, OtelMetricsExporter
from taskglass_prometheus import PrometheusExporter
from taskglass_status import DEFAULT_PORT, StatusServer
from taskglass_structlog import StructlogExporter

_S = TypeVar("_S", bound=Subscriber)
_M = TypeVar("_M", PrometheusExporter, OtelMetricsExporter)


class Options(NamedTuple):
    """The options of `run` and `demo` that are about telemetry."""

    port: int | range | None
    host: str
    history: Path | None
    log_level: str
    log_format: str
    metric_label: tuple[str, ...] = ()
    allowed_host: tuple[str, ...] = ()


def subscriber_of(supervisor: Supervisor, kind: type[_S]) -> _S | None:
    """Its first subscriber of this class."""
    return next((each for each in supervisor.subscribers if isinstance(each, kind)), None)


def send_metrics(supervisor: Supervisor, service: str, options: Options) -> None:
    """Do as OTEL_METRICS_EXPORTER says."""
    if install_meter_provider(service):
        _metrics_exporter(supervisor, OtelMetricsExporter, options)


def _metrics_exporter(supervisor: Supervisor, kind: type[_M], options: Options) -> _M:
    """Its own of this class, or else a new one with the labels of --metric-label."""
    if own := subscriber_of(supervisor, kind):
        if options.metric_label:
            raise ConfigError(
                f"The supervisor has its own {kind.__name__}. Leave out --metric-label and write"
                f" {kind.__name__}(labels=[...])."
            )
        return own
    pairs = (each.partition("=") for each in options.metric_label)
    try:
        exporter = kind(labels={key: name or None for key, _, name in pairs})
    except ConfigError as error:
        raise ConfigError(f"{error} With --metric-label, a name is given as KEY=NAME.") from None
    supervisor.subscribe(exporter)
    return exporter


def send_logs(supervisor: Supervisor, service: str, logs: Logs) -> Callable[[], None]:
    """Do as OTEL_LOGS_EXPORTER says. Call the result after the last line."""
    if not exporter_names("logs"):
        return lambda: None
    try:
        from taskglass_cli._otel_logs import LogSender
    except ImportError:
        # No error: opentelemetry-instrument sets the variable unasked, and pins the SDK's version.
        detail = "For OTEL_LOGS_EXPORTER, taskglass run needs opentelemetry-sdk 1.46 or later."
        structlog.get_logger("taskglass").warning("otel_logs_unsupported", detail=detail)
        return lambda: None
    sender = LogSender(service)
    sender.listen_to(logs)
    supervisor.subscribe(sender)
    return sender.send_last_lines


def add_exporters(
    supervisor: Supervisor, options: Options, default_port: int | range = DEFAULT_PORT
) -> StatusServer:
    """Subscribe each exporter of which it has none, and return the server of the status page."""
    if _metrics_exporter(supervisor, PrometheusExporter, options).listens:
        # Perhaps on our default port, and either of the two could bind first.
        default_port = range(DEFAULT_PORT + 1, DEFAULT_PORT + 3)
    if not subscriber_of(supervisor, OtelExporter):
        supervisor.subscribe(OtelExporter())
    if not subscriber_of(supervisor, StructlogExporter):
        supervisor.subscribe(StructlogExporter(level=options.log_level))
    if options.history is not None:
        if subscriber_of(supervisor, HistoryExporter):
            raise ConfigError("The supervisor has a HistoryExporter already. Leave out --history.")
        supervisor.subscribe(HistoryExporter(options.history))
    server = subscriber_of(supervisor, StatusServer)
    if server is None or options.port is not None or not server.listens:
        port = default_port if options.port is None else options.port
        server = StatusServer(port=port, host=options.host, allowed_hosts=options.allowed_host)
        supervisor.subscribe(server)
    elif options.allowed_host:
        raise ConfigError(
            "The supervisor has its own StatusServer. Leave out --allowed-host and write"
            " StatusServer(allowed_hosts=[...])."
        )
    return server

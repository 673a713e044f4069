"""Builds the providers of spans, metrics and logs that the standard OTEL_* variables describe."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    ConsoleMetricExporter,
    MetricReader,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from taskglass_cli._exits import StartError
from taskglass_cli._otel_variables import Signal, exporter_names, otlp_setting
from taskglass_cli._secrets import mask_output

QUEUE_SIZE = 16_384  # The SDK's 2,048 is too few for a burst if the receiver lags.
_POINTS_PER_REQUEST = 2_000  # A gRPC receiver refuses a request above 4 MiB.
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_EXTRAS = {"otlp_proto_http": "otlp", "otlp_proto_grpc": "otlp-grpc"}


def install_provider(service: str) -> trace.TracerProvider:
    """Set the global tracer provider, unless the application has, and return it."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        with checking_variables():
            # OtelExporter flushes it within the drain; its own exit hook could take 30 s.
            provider = TracerProvider(resource=resource_of(service), shutdown_on_exit=False)
            size = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else QUEUE_SIZE
            for name in exporter_names():
                exporter = build_exporter("traces", name, ConsoleSpanExporter)
                provider.add_span_processor(BatchSpanProcessor(exporter, size))
        trace.set_tracer_provider(provider)
    return trace.get_tracer_provider()


def install_meter_provider(service: str) -> bool:
    """If metrics are to be sent, say so, and set the global provider unless the application has."""
    names = exporter_names("metrics")
    if not names:
        return False
    if is_placeholder(metrics.get_meter_provider()):
        with checking_variables():
            built = [build_exporter("metrics", name, ConsoleMetricExporter) for name in names]
            readers = [
                each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each)
                for each in built
            ]
            # OtelMetricsExporter flushes it within the drain.
            provider = MeterProvider(readers, resource_of(service), shutdown_on_exit=False)
        metrics.set_meter_provider(provider)
    return True


def is_placeholder(provider: object) -> bool:
    """Whether it is the proxy that stands in until a provider is set. Its class is private."""
    kind = type(provider)
    return kind.__module__.startswith("opentelemetry.") and "Proxy" in kind.__name__


@contextmanager
def checking_variables() -> Iterator[None]:
    """Turn the SDK's complaint about a variable into one line."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise StartError(f"An OTEL_* variable is not valid: {error}") from None


@cache
def resource_of(service: str) -> Resource:
    """The resource of all three signals."""
    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: service}))
    # Older SDKs set none, and the metrics of all replicas would then be one series.
    return Resource({SERVICE_INSTANCE_ID: str(uuid.uuid4())}).merge(resource)


def build_exporter(signal: Signal, name: str, console: type[Any]) -> Any:
    """The exporter of this name. `console` is the SDK's class for the name `console`."""
    if name == "console":
        return console(formatter=lambda data: mask_output(data.to_json() + "\n"))
    if name == "otlp":
        name = _otlp_exporter_name(signal)
    for entry in entry_points(group=f"opentelemetry_{signal}_exporter", name=name):
        exporter_class = entry.load()
        options = _grpc_options(signal) if name == "otlp_proto_grpc" else {}
        return exporter_class(**options)
    raise StartError(
        "The OTEL_* variables ask for OTLP, but its exporter is not installed. In the"
        f" Taskglass checkout, run: pip install '.[{_EXTRAS[name]}]'"
    )


def _grpc_options(signal: Signal) -> dict[str, object]:
    from grpc import Compression  # type: ignore[import-untyped]

    # The exporter would raise for any value of the variable but gzip, even for `none`.
    compressions = {"gzip": Compression.Gzip, "deflate": Compression.Deflate}
    chosen = compressions.get(otlp_setting(signal, "COMPRESSION"), Compression.NoCompression)
    options: dict[str, object] = {"compression": chosen}
    if signal == "metrics":
        options["max_export_batch_size"] = _POINTS_PER_REQUEST
    return options


def _otlp_exporter_name(signal: Signal) -> str:
    protocol = otlp_setting(signal, "PROTOCOL") or "http/protobuf"
    endpoint = otlp_setting(signal, "ENDPOINT")
    if protocol != "grpc" and endpoint and not endpoint.lower().startswith(("http://", "https://")):
        raise StartError(
            "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL, such as http://localhost:4318."
        )
    return _OTLP_EXPORTERS[protocol]

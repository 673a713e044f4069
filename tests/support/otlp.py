"""OTLP receivers on loopback: a real one, and a small one for exact assertions."""

import gzip
import importlib.util
import os
import socket
import subprocess
import sysconfig
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.version import __version__ as sdk_version
from packaging.version import Version

from support import eventually, free_port, missing
from taskglass.serving import HttpServer

sends_logs = pytest.mark.skipif(
    Version(sdk_version) < Version("1.46") and not os.environ.get("CI"),
    reason="The command sends logs only with SDK 1.46 or later.",
)


class ReceivedSpan(NamedTuple):
    name: str
    trace_id: str
    span_id: str
    parent_id: str
    linked_ids: list
    failed: bool
    attributes: dict
    resource: dict


class ReceivedPoint(NamedTuple):
    name: str
    unit: str
    type: str
    """`counter` for a cumulative sum that only grows, `gauge` or `histogram`."""
    attributes: dict
    value: float
    """For a histogram, its count."""
    raw: object
    resource: dict


class ReceivedLog(NamedTuple):
    body: str
    attributes: dict
    raw: object
    resource: dict


class Receiver:
    """Decodes OTLP over HTTP. A `hung` one takes each request and never answers."""

    def __init__(self, *, hung=False, latency=0):
        self.latency = latency
        self.status = "200 OK"
        self.spans = []
        self.bodies = []
        self.requests = []
        self.points = []
        self.logs = []
        self._may_answer = threading.Event()
        if not hung:
            self._may_answer.set()
        self._server = HttpServer(self._receive, "127.0.0.1", 0)
        self.endpoint = self._server.url

    def _receive(self, request, respond):
        body = request["wsgi.input"].read(int(request["CONTENT_LENGTH"]))
        if request.get("HTTP_CONTENT_ENCODING") == "gzip":
            body = gzip.decompress(body)
        self.requests.append(request)
        self.bodies.append(body)
        self._may_answer.wait()
        time.sleep(self.latency)
        if self.status == "200 OK":
            if request["PATH_INFO"] == "/v1/metrics":
                self.points += _decode_metrics(body)
            elif request["PATH_INFO"] == "/v1/logs":
                self.logs += _decode_logs(body)
            else:
                self.spans += _decode(body)
        respond(self.status, [("Content-Type", "application/x-protobuf")])
        return []

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def latest(self, name, **attributes):
        """The last point of each series of a metric that has these attributes."""
        found = {
            frozenset(point.attributes.items()): point
            for point in list(self.points)
            if point.name == name and attributes.items() <= point.attributes.items()
        }
        return list(found.values())

    def total(self, name, **attributes):
        """Their sum, or None if there are none."""
        found = self.latest(name, **attributes)
        return sum(point.value for point in found) if found else None

    def answer(self):
        self._may_answer.set()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.answer()
        self._server.close()


def _decode(body):
    return [
        ReceivedSpan(
            name=span.name,
            trace_id=span.trace_id.hex(),
            span_id=span.span_id.hex(),
            parent_id=span.parent_span_id.hex(),
            linked_ids=[link.span_id.hex() for link in span.links],
            failed=span.status.code == span.status.STATUS_CODE_ERROR,
            attributes=_plain(span.attributes),
            resource=_plain(batch.resource.attributes),
        )
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in batch.scope_spans
        for span in scope.spans
    ]


def _decode_metrics(body):
    for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
        resource = _plain(batch.resource.attributes)
        for metric in (metric for scope in batch.scope_metrics for metric in scope.metrics):
            kind = metric.WhichOneof("data")
            data = getattr(metric, kind)
            if kind == "sum" and data.is_monotonic and data.aggregation_temporality == 2:
                kind = "counter"
            for raw in data.data_points:
                value = getattr(raw, "count" if kind == "histogram" else raw.WhichOneof("value"))
                labels = _plain(raw.attributes)
                yield ReceivedPoint(
                    name=metric.name,
                    unit=metric.unit,
                    type=kind,
                    attributes=labels,
                    value=value,
                    raw=raw,
                    resource=resource,
                )


def _decode_logs(body):
    return [
        ReceivedLog(
            raw.body.string_value, _plain(raw.attributes), raw, _plain(batch.resource.attributes)
        )
        for batch in ExportLogsServiceRequest.FromString(body).resource_logs
        for scope in batch.scope_logs
        for raw in scope.log_records
    ]


def _plain(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


@contextmanager
def dead_endpoint():
    """The URL of a port that we hold and do not listen on, so every connection is refused."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


class Rotel(NamedTuple):
    http_endpoint: str
    grpc_endpoint: str
    log: Path


@contextmanager
def rotel(folder, forward_to=None):
    """The rotel collector. It writes each span that it gets to `log`, and sends all on if asked."""
    package = importlib.util.find_spec("rotel") or missing("rotel")
    agent = Path(package.origin).with_name("rotel-agent")
    http = free_port()
    grpc = free_port()
    log = folder / "rotel.log"
    onward = ["otlp", "--otlp-exporter-protocol", "http", "--otlp-exporter-endpoint", forward_to]
    command = [
        *(agent, "start", "--exporter", *(onward if forward_to else ["blackhole"])),
        *("--otlp-http-endpoint", f"127.0.0.1:{http}", "--otlp-grpc-endpoint", f"127.0.0.1:{grpc}"),
        *("--debug-log", "traces", "--debug-log-verbosity", "detailed"),
    ]
    variables = os.environ | {
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")
    }  # For libpython.
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, cwd=folder, env=variables
        ) as process,
    ):
        try:
            eventually(lambda: _listens(http) and _listens(grpc))
            yield Rotel(f"http://127.0.0.1:{http}", f"http://127.0.0.1:{grpc}", log)
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

"""An OTLP receiver in a process of its own. It appends a byte to a file for each span."""

import sys
import threading
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from soak.application import MUST_ARRIVE
from taskglass.serving import HttpServer


def receive(request, respond):
    body = request["wsgi.input"].read(int(request["CONTENT_LENGTH"]))
    batches = ExportTraceServiceRequest.FromString(body).resource_spans
    names = [span.name for each in batches for scope in each.scope_spans for span in scope.spans]
    for file, spans in ("spans", len(names)), ("owed_spans", names.count(MUST_ARRIVE)):
        with Path(sys.argv[2], file).open("ab") as tally:
            tally.write(b"." * spans)
    respond("200 OK", [("Content-Type", "application/x-protobuf")])
    return []


HttpServer(receive, "127.0.0.1", int(sys.argv[1]))
threading.Event().wait()

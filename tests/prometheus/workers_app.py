"""The service that test_workers.py runs under uvicorn (`asgi`) and gunicorn (`wsgi`).

It is also gunicorn's configuration file. EXPORTER_PORTS is a port, or the ends of a range.
"""

import asyncio
import os

from prometheus_client import REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from taskglass import Backoff, Supervisor, TaskSpec
from taskglass_prometheus import PrometheusExporter

JOBS_AT_START = 5


async def work():
    pass


async def consume():
    await asyncio.Event().wait()


async def crash():
    raise ConnectionError


ports = [int(each) for each in os.environ.get("EXPORTER_PORTS", "").split()]
supervisor = Supervisor(
    specs=[TaskSpec.worker(consume), *[work] * JOBS_AT_START],
    subscribers=PrometheusExporter(port=range(*ports) if ports[1:] else next(iter(ports), None)),
    log_failures=False,
)


def answer(path):
    if path == "/metrics":  # A route as prometheus-client's manual has it; it knows nothing of us.
        registry = REGISTRY
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            registry = CollectorRegistry()
            MultiProcessCollector(registry)
        return generate_latest(registry)
    if path == "/crash":
        supervisor.add(TaskSpec.worker(crash, backoff=Backoff.constant(0.1)))
    supervisor.add(work)
    return str(os.getpid()).encode()


async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        async with supervisor:
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})
    else:
        headers = [(b"content-type", b"text/plain; version=0.0.4")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer(scope["path"])})


def wsgi(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain; version=0.0.4")])
    return [answer(environ["PATH_INFO"])]


def post_worker_init(worker):
    supervisor.start_in_thread()


def worker_exit(server, worker):
    supervisor.shutdown_blocking()

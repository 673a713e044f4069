"""`PrometheusExporter`: checks the options, and ties a supervisor to a store and a port."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import REGISTRY, CollectorRegistry, make_wsgi_app
from prometheus_client.multiprocess import MultiProcessCollector

from taskglass import ConfigError, DropKey, Event, Subscriber, Supervisor
from taskglass.exporting import whole, wrong
from taskglass.serving import HttpServer, Ports, checked_host, checked_ports
from taskglass_metrics.catalog import DEFAULT_BUCKETS
from taskglass_metrics.counting import KINDS
from taskglass_metrics.labels import checked_labels
from taskglass_metrics.series import Options, SupervisorMetrics
from taskglass_prometheus._collector import store_in
from taskglass_prometheus._multiprocess import COUNTS_EVERY, WorkerFiles, try_lock, worker_files_in
from taskglass_prometheus._workers import may_have_siblings, multiprocess_directory

MAX_BUCKETS = 100


class PrometheusExporter(Subscriber):
    """Publishes a supervisor's metrics in a prometheus-client registry, and can serve them.

    With a range of ports, each process takes the first free one and is a target of its own.
    Otherwise, if `PROMETHEUS_MULTIPROC_DIR` is set, the metrics go there, to be added up.

    Args:
        registry: The registry to publish in, by default the global one.
        port: A port to serve on, 0 for any, or a range. With `None` it opens no port.
        host: The address to listen on. In a container use "0.0.0.0"; there is no login.
        buckets: Up to 100 bounds for the histograms, as seconds or `timedelta`.
        max_names: How many job names get a label of their own, and as many again of long-lived
            tasks. The rest share `__other__`.
        labels: The keys of the task labels to put on counters and histograms. A dict renames them.
        max_label_values: The most values of each of those.
        max_label_sets: The most combinations of a name and such values.
        capacity: The most events that wait for it. Past it they are dropped and counted.
    """

    name = "prometheus"
    kinds = KINDS
    routine_finishes = False

    def __init__(
        self,
        registry: CollectorRegistry = REGISTRY,
        port: Ports | None = None,
        host: str = "127.0.0.1",
        *,
        buckets: Iterable[float | timedelta] = DEFAULT_BUCKETS,
        max_names: int = 200,
        labels: Iterable[str] | Mapping[str, str | None] = (),
        max_label_values: int = 50,
        max_label_sets: int = 400,
        capacity: int = Subscriber.capacity,
    ) -> None:
        if not isinstance(registry, CollectorRegistry):
            raise wrong("registry", registry, "a CollectorRegistry (for a port, write port=9464)")
        if port is not None:
            checked_ports(port)
        checked_host(host)
        self.capacity = whole("capacity", capacity, least=1)
        self._registry = registry
        self._ports = port
        self._host = host
        self._buckets = _checked_buckets(buckets)
        self._max_names = whole("max_names", max_names, least=1)
        self._labels = checked_labels(labels, max_label_values, max_label_sets)
        self.label_keys = self._labels.keys if self._labels else ()
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._opened = ExitStack()
        self._supervisor: Supervisor | None = None
        self._metrics: SupervisorMetrics | None = None
        self._files: WorkerFiles | None = None
        self._server: HttpServer | None = None

    @property
    def listens(self) -> bool:
        """Whether it was given a port."""
        return self._ports is not None

    @property
    def port(self) -> int | None:
        """The port that this process serves, while it does."""
        return self._server.port if self._server else None

    @property
    def url(self) -> str | None:
        """The address of `/metrics` on that port."""
        return f"{self._server.url}/metrics" if self._server else None

    def metrics_app(
        self, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        """A WSGI application that serves the registry, or in multiprocess mode, every worker."""
        registry = self._registry
        if directory := self._shared_directory():
            worker_files_in(directory).publish(everything=True)
            registry = CollectorRegistry(auto_describe=bool(environ.get("QUERY_STRING")))
            MultiProcessCollector(registry, str(directory))  # type: ignore[no-untyped-call]
        body: Iterable[bytes] = make_wsgi_app(registry)(environ, start_response)
        return body

    def start(self, supervisor: Supervisor) -> None:
        """Begin to publish, and open the port."""
        if self._pid != os.getpid():
            self._reset()  # What is open belongs to the parent process.
        if self._supervisor not in (None, supervisor):
            raise ConfigError(
                "This PrometheusExporter serves another supervisor. Give each supervisor one of"
                " its own; they can share a registry."
            )
        self.close()  # It is still open if the last run's drain timed out.
        try:
            self._open(supervisor)
        except BaseException:
            self.close()
            raise

    def _open(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        pid = None
        if directory := self._shared_directory():
            self._files = worker_files_in(directory)
            self._opened.callback(self._files.publish, everything=True)
            store = self._files.store
        else:
            store = store_in(self._registry)
            if may_have_siblings() and not isinstance(self._ports, range):
                pid = os.getpid()
        self.tick_interval = COUNTS_EVERY if self._files else None
        options = Options(
            buckets=self._buckets, max_names=self._max_names, pid=pid, labels=self._labels
        )
        self._metrics = store.attach(supervisor, options)
        if self._metrics is not None:
            self._opened.callback(store.detach, supervisor)
        self._serve()  # No gauges yet: until its start has ended, a supervisor reads as down.

    def _shared_directory(self) -> Path | None:
        # If every port of a range served the sum, Prometheus would count it once for each.
        return None if isinstance(self._ports, range) else multiprocess_directory()

    def _serve(self) -> None:
        if (ports := self._ports) is None or self._server is not None:
            return
        with ExitStack() as opened:
            if self._files and ports:  # One worker serves for all, and another takes over from it.
                if not (held := try_lock(self._files.directory / f"taskglass-port-{ports}.lock")):
                    return
                opened.enter_context(held)
            self._server = HttpServer(self.metrics_app, self._host, ports)
            opened.callback(self._server.close)
            self._opened.enter_context(opened.pop_all())

    def on_batch(self, events: Sequence[Event]) -> None:
        """Count the events."""
        if self._metrics is not None:
            self._metrics.count(events)

    def on_dropped(self, tallies: Mapping[DropKey, int]) -> None:
        """Count the events that the queue dropped, so that the totals stay exact."""
        if self._metrics is not None:
            self._metrics.count_dropped(tallies)

    def on_tick(self) -> None:
        """In multiprocess mode, write the files and take the port if it has come free."""
        if self._files is not None:
            self._files.publish()
            self._serve()

    def close(self) -> None:
        """Close the port. The counts stay published, and health reads `down`."""
        try:
            self._opened.close()
        finally:
            self._reset()


def _checked_buckets(buckets: Iterable[float | timedelta]) -> tuple[float, ...]:
    error = wrong(
        "buckets", buckets, f"1 to {MAX_BUCKETS} durations of 0 or more, such as [0.1, 1, 10]"
    )
    if isinstance(buckets, str | bytes):
        raise error
    try:
        bounds = {b.total_seconds() if isinstance(b, timedelta) else float(b) for b in buckets}
    except (TypeError, ValueError, OverflowError):
        raise error from None
    bounds.discard(math.inf)  # Always there, and lists written for prometheus-client end with it.
    if not (0 < len(bounds) <= MAX_BUCKETS and all(bound >= 0 for bound in bounds)):
        raise error
    return tuple(sorted(bounds))

"""Ends spans no faster than the provider sends them, and tells when some were lost."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from opentelemetry import trace
from opentelemetry.trace import TracerProvider

from taskglass.exporting import EnabledLogger
from taskglass_otel._span_queues import Pipeline, pipeline_of

LOSS_REMEMBERED = 30.0
LONG_WAIT = 10.0

# Processors can be added at any time. This is also half of the SDK's default queue.
_SEARCH_EVERY = 1_024
# A gRPC receiver refuses a request above 4 MiB. A batch of 512 has room for this much text on
# each span, and for the extra.
_USUAL_TEXT_BYTES = 2_048
_MAX_EXTRA_TEXT_BYTES = 2 * 2**20

logger = EnabledLogger("taskglass.otel")


class SpanPacer:
    """Only the exporter's thread drives it; any thread may ask for its `trouble`."""

    def __init__(self, provider: TracerProvider | None) -> None:
        # A proxy stands for the global provider, but cannot flush it.
        self._given = None if isinstance(provider, trace.ProxyTracerProvider) else provider
        self._pipeline = Pipeline({}, [])
        self._until_search = self._extra_text_bytes = 0
        self._any_ended = False
        self._waiting_since = math.inf
        self._loss = ""
        self._lost_at = self._logged_at = -math.inf

    def start(self) -> None:
        """Begin to watch the provider."""
        self._search()
        self._until_search = 1  # The global provider may be set before the first span.
        self._any_ended = False

    def span_ended(self) -> None:
        """Wait if a queue is filling: the SDK would drop spans, while ours can hold the backlog."""
        self._until_search -= 1
        if self._until_search <= 0:
            self._search()
            if self._any_ended:  # These may have a queue that we cannot see.
                self._wait_for(self._flush_others)
            self._any_ended = True
        for queue, limit in self._pipeline.queues.items():
            if len(queue.spans) >= limit:
                self._wait_for(queue.make_room, limit)

    def count_text(self, size: int) -> None:
        """Count the bytes of error text on a span that has ended."""
        self._extra_text_bytes += max(0, size - _USUAL_TEXT_BYTES)
        if self._extra_text_bytes >= _MAX_EXTRA_TEXT_BYTES:
            self._extra_text_bytes = 0
            self._wait_for(self._send_all)

    def close(self) -> None:
        """Have the provider send what it holds, and stop watching it."""
        try:
            self._search()
            self._wait_for(self._send_all)
        finally:
            self._watch(Pipeline({}, []))

    def trouble(self) -> str | None:
        """Why spans are late or missing, if they are."""
        now = time.monotonic()
        if now - self._lost_at < LOSS_REMEMBERED:
            return self._loss
        if (waited := now - self._waiting_since) >= LONG_WAIT:
            return f"Spans have waited {waited:.0f} s for their receiver."
        return None

    def _search(self) -> None:
        self._until_search = _SEARCH_EVERY
        self._watch(pipeline_of(self._given or trace.get_tracer_provider()))

    def _watch(self, pipeline: Pipeline) -> None:
        for queue in self._pipeline.queues.keys() - pipeline.queues.keys():
            queue.listeners.discard(self._note_loss)
        for queue in pipeline.queues:
            queue.listeners.add(self._note_loss)
        self._pipeline = pipeline

    def _note_loss(self, loss: str) -> None:
        self._loss = loss
        self._lost_at = time.monotonic()
        if self._lost_at - self._logged_at >= LOSS_REMEMBERED:
            self._logged_at = self._lost_at
            logger.warning("%s", loss)

    def _send_all(self) -> None:
        for queue in self._pipeline.queues:
            queue.send_all()
        self._flush_others()

    def _flush_others(self) -> None:
        for part in self._pipeline.others:
            if force_flush := getattr(part, "force_flush", None):  # The API's providers have none.
                force_flush()

    def _wait_for(self, send: Callable[..., None], *args: int) -> None:
        self._waiting_since = time.monotonic()
        try:
            send(*args)
        finally:
            self._waiting_since = math.inf

"""Finds a provider's batch processors, and works their queues.

This is the only module that uses the SDK's private names. Its one public means, `force_flush`,
sends until the queue is empty: in a busy application that is never, and a few spans at a time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

try:
    from opentelemetry.sdk._shared_internal import BatchExportStrategy
except ImportError:  # An SDK that we do not know, which is then flushed the public way.
    BatchExportStrategy = None  # type: ignore[assignment, misc]

MAX_PARTS = 200  # Of a provider: its processors, their wrappers and their exporters.

_OUR_ATTRIBUTE = "_taskglass_queue"


class SpanQueue:
    """The queue of one `BatchSpanProcessor`. All exporters of the process share this object."""

    def __init__(self, processor: Any) -> None:
        batcher = processor._batch_processor
        self.spans: deque[object] = batcher._queue
        self._batch_size: int = batcher._max_export_batch_size
        self._send = batcher._export
        self._full_batches = BatchExportStrategy.EXPORT_WHILE_BATCH_EXCEEDS_THRESHOLD
        self._any_batch = BatchExportStrategy.EXPORT_AT_LEAST_ONE_BATCH
        self.capacity = self.spans.maxlen or 1
        self.exporter = processor.span_exporter
        self.listeners: set[Callable[[str], None]] = set()
        """Each is called, on the thread that exports, with a sentence about a loss."""

    def make_room(self, limit: int) -> None:
        """Wait until it holds fewer than `limit` spans. Only full batches go, if that is enough."""
        if limit < self._batch_size:
            self.send_all()
        else:
            self._send(self._full_batches)

    def send_all(self) -> None:
        """Send the spans that it holds now, without chasing those that come meanwhile."""
        held = len(self.spans)
        self._send(self._any_batch)
        if held > self._batch_size:  # That sent the full batches, and may have left a part.
            self._send(self._any_batch)

    def watch_exports(self) -> None:
        """Wrap the exporter's method, since the SDK throws its result away."""
        export = self.exporter.export

        def watched(batch: Sequence[ReadableSpan], *args: Any, **kwargs: Any) -> object:
            if len(batch) + len(self.spans) >= self.capacity:
                self._report(
                    f"OpenTelemetry's queue of {self.capacity:,} spans was full, and then it drops"
                    " the oldest. Raise OTEL_BSP_MAX_QUEUE_SIZE, or sample fewer."
                )
            result = SpanExportResult.FAILURE
            try:
                result = export(batch, *args, **kwargs)
            finally:
                if result is SpanExportResult.FAILURE:
                    name = type(self.exporter).__name__
                    self._report(f"{name} could not send {len(batch):,} span(s), which are lost.")
            return result

        with suppress(AttributeError):  # A frozen exporter.
            self.exporter.export = watched

    def _report(self, loss: str) -> None:
        for listener in tuple(self.listeners):
            listener(loss)


class Pipeline(NamedTuple):
    """Where a provider's spans go."""

    queues: dict[SpanQueue, int]
    """Each with the depth at which to wait for it. One that feeds another comes before it."""
    others: list[Any]
    """The outermost parts with no queue of ours behind them, to be flushed the public way."""


def pipeline_of(provider: object) -> Pipeline:
    """Search the provider, through wrappers such as Logfire's, for its queues."""
    limits: dict[SpanQueue, int] = {}
    others: dict[int, Any] = {}
    behind: dict[int, list[SpanQueue]] = {}

    def visit(part: object) -> list[SpanQueue]:
        if id(part) in behind or len(behind) >= MAX_PARTS:
            return behind.get(id(part), [])
        found = behind[id(part)] = []
        if queue := _queue_of(part):
            fed = visit(queue.exporter)
            # Half is left for the application's spans. A queue that feeds another empties itself
            # into that one whether it has room or not, so it must hold much less.
            depths = [queue.capacity // 2] + [each.capacity // 8 for each in fed]
            limits[queue] = max(1, min(depths))
            found += [queue, *fed]
            return found
        inner = [(each, visit(each)) for each in _parts_of(part)]
        found += dict.fromkeys(queue for _, queues in inner for queue in queues)
        if found:
            others.update((id(each), each) for each, queues in inner if not queues)
        return found

    if not visit(provider):
        return Pipeline({}, [provider])
    processors = [each for each in others.values() if hasattr(each, "on_end")]
    return Pipeline(dict(reversed(limits.items())), processors)


def _parts_of(part: object) -> Iterator[object]:
    for value in list(getattr(part, "__dict__", {}).values()):
        for each in value[:MAX_PARTS] if isinstance(value, list | tuple) else [value]:
            if any(hasattr(type(each), method) for method in ("on_end", "get_tracer", "export")):
                yield each


def _queue_of(part: object) -> SpanQueue | None:
    if not isinstance(part, BatchSpanProcessor):
        return None
    if _OUR_ATTRIBUTE not in vars(part):
        try:
            queue = SpanQueue(part)
        except AttributeError:  # An SDK that we do not know.
            return None
        if vars(part).setdefault(_OUR_ATTRIBUTE, queue) is queue:  # Another thread may be first.
            queue.watch_exports()
    known: SpanQueue = vars(part)[_OUR_ATTRIBUTE]
    return known

"""Events as an async iterator, for `sup.events()` and `handle.events()`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from taskglass._model.report.events import Event
from taskglass._model.words import EventKind
from taskglass._util.awaiting import until
from taskglass._util.lock import Lock
from taskglass._util.waiting import Waiters, wake_all

STREAM_CAPACITY = 10_000


class StreamBuffer:
    """The part of a stream that the bus holds. It always has room for its last event."""

    def __init__(
        self,
        lock: Lock,
        capacity: int,
        kinds: frozenset[EventKind],
        last_kinds: frozenset[EventKind],
    ) -> None:
        self.lock = lock
        self.events: deque[Event] = deque()
        self.waiters: Waiters = {}
        self.dropped = 0
        self.ended = False
        self._capacity = capacity
        self._kinds = kinds
        self._last_kinds = last_kinds

    def offer(self, event: Event) -> None:
        """Accept or drop an event. The caller holds the lock."""
        if self.ended or event.kind not in self._kinds:
            return
        self.ended = event.kind in self._last_kinds
        if self.ended or len(self.events) < self._capacity:
            self.events.append(event)
            wake_all(self.waiters)
        else:
            self.dropped += 1

    def end(self) -> None:
        """Take no more events. The caller holds the lock."""
        self.ended = True
        wake_all(self.waiters)


class EventStream:
    """An async iterator over events, in `seq` order, from `sup.events()` or `handle.events()`.

    It begins at that call. A reader that falls behind loses the newest events, never the last one.
    Letting go of the stream closes it.
    """

    def __init__(self, buffer: StreamBuffer, detach: Callable[[], None]) -> None:
        self._buffer = buffer
        self._detach = detach

    @property
    def dropped(self) -> int:
        """How many events this reader lost by falling behind."""
        return self._buffer.dropped

    def __aiter__(self) -> EventStream:
        return self

    async def __anext__(self) -> Event:
        buffer = self._buffer
        if not buffer.events:
            await until(buffer.lock, buffer.waiters, lambda: buffer.events or buffer.ended)
        if not buffer.events:
            raise StopAsyncIteration
        return buffer.events.popleft()

    async def aclose(self) -> None:
        """Stop receiving events."""
        with self._buffer.lock.mutex:
            self._buffer.end()
        self._detach()

    def __del__(self) -> None:
        self._detach()

"""Keeps a supervisor's events for a test to look at."""

from __future__ import annotations

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import islice
from time import monotonic

from taskglass._api.subscriber import Subscriber
from taskglass._api.supervisor import Supervisor
from taskglass._delivery.streams import EventStream
from taskglass._model.declare import checks
from taskglass._model.errors import CapacityError, NotRunningError
from taskglass._model.report.events import Event
from taskglass._model.words import EventKind
from taskglass._util.awaiting import until

DEFAULT_WAIT = 60.0
_EVENTS_SHOWN = 5


class Recorder(Subscriber):
    """A subscriber that records every event, up to `limit` in each run.

    It uses no queue, so an event is here as soon as it has happened, in virtual time too.
    """

    kinds = ()

    def __init__(self, limit: int = 1_000_000) -> None:
        self._limit = checks.whole("limit", limit, least=1)
        self._streams: list[EventStream] = []

    def start(self, supervisor: Supervisor) -> None:
        """Begin to record."""
        self._streams.append(supervisor.events(self._limit))

    @property
    def events(self) -> list[Event]:
        """Every event so far, in order."""
        events: list[Event] = []
        for stream in self._streams:
            events += self._read(stream, 0)
        return events

    def _read(self, stream: EventStream, start: int) -> list[Event]:
        if stream.dropped:
            raise CapacityError(f"Over {self._limit} events came. Raise Recorder(limit=).")
        buffer = stream._buffer
        with buffer.lock.mutex:  # From the end, since a deque cannot be sliced.
            return list(islice(reversed(buffer.events), len(buffer.events) - start))[::-1]

    def find(self, kind: EventKind | str | None = None, **fields: object) -> list[Event]:
        """The events of this `kind` whose `fields` have these values, such as `task="sync"`."""
        return list(filter(_matcher(kind, fields), self.events))

    async def wait_for(
        self,
        kind: EventKind | str,
        *,
        times: int = 1,
        timeout: checks.Duration | checks.Unset | None = checks.UNSET,
        **fields: object,
    ) -> Event:
        """Wait until `find` has this many `times`, and return the last of those.

        Raises `TimeoutError`, which says what was seen, after `timeout` on the loop's clock,
        virtual or not. By default it gives up when a minute of real time brings no new match,
        however much virtual time that is. `None` is no limit.
        """
        checks.whole("times", times, least=1)
        by_default = timeout is checks.UNSET
        limit = None if by_default or timeout is None else checks.seconds("timeout", timeout)
        if not self._streams:
            raise NotRunningError(
                "Pass the recorder in Supervisor(subscribers=[...]), and start it."
            )
        *earlier, stream = self._streams
        buffer = stream._buffer
        matches = _matcher(kind, fields)
        read = 0
        found = [event for each in earlier for event in self._read(each, 0) if matches(event)]

        last_match = monotonic()

        def enough() -> bool:
            nonlocal read, last_match
            fresh = self._read(stream, read)
            read += len(fresh)
            if matching := list(filter(matches, fresh)):
                found.extend(matching)
                last_match = monotonic()
            return len(found) >= times or buffer.ended

        while not enough():
            left = last_match + DEFAULT_WAIT - monotonic()
            with suppress(TimeoutError):
                async with _real_timeout(left) if by_default else asyncio.timeout(limit):
                    await until(buffer.lock, buffer.waiters, enough)
            if not by_default or monotonic() >= last_match + DEFAULT_WAIT:
                break
        if len(found) >= times:
            return found[times - 1]
        wanted = ", ".join(f"{key}={value!r}" for key, value in fields.items())
        got = f"{len(found)} of {times} {kind}{wanted and ' with '}{wanted}"
        if buffer.ended:
            raise NotRunningError(f"The supervisor stopped after {got}. {_summary(self.events)}")
        waited = f"{DEFAULT_WAIT:g} s of real time" if limit is None else f"{limit:g} s"
        raise TimeoutError(
            f"Gave up after {waited}, at {got}. To wait longer, pass a larger timeout=."
            f" {_summary(self.events)}"
        )


@asynccontextmanager
async def _real_timeout(seconds: float) -> AsyncIterator[None]:
    """`asyncio.timeout` by a thread's timer, since virtual time would skip to one of the loop's."""
    loop = asyncio.get_running_loop()
    waiting = True

    def expire() -> None:
        if waiting:
            scope.reschedule(loop.time())

    def ring() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(expire)

    async with asyncio.timeout(None) as scope:
        timer = threading.Timer(seconds, ring)
        timer.name = "taskglass-recorder"
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            waiting = False
            timer.cancel()


def _summary(events: list[Event]) -> str:
    counts = Counter(event.kind for event in events)
    lines = [f"Seen: {', '.join(f'{n} {kind}' for kind, n in counts.items()) or 'nothing'}."]
    if events:
        lines.append("The latest:")
    for event in events[-_EVENTS_SHOWN:]:
        error = event.error and f"{event.error.type}: {event.error.message}"
        facts = {"task": event.task, "outcome": event.outcome, "error": error}
        shown = "".join(f" {key}={value}" for key, value in facts.items() if value)
        lines.append(f"  {event.kind}{shown}")
    return "\n".join(lines)


def _matcher(kind: EventKind | str | None, fields: dict[str, object]) -> Callable[[Event], bool]:
    if kind is not None:
        fields = {"kind": checks.word("kind", kind, EventKind), **fields}
    for field in fields.keys() - Event._fields:
        raise checks.wrong("field", field, f"one of {', '.join(Event._fields)}")
    return lambda event: all(getattr(event, key) == value for key, value in fields.items())

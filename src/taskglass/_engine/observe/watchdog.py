"""A thread that notices what the event loop cannot: that it is blocked, or gone."""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from taskglass._engine.attempt import CURRENT, Attempt
from taskglass._engine.attempt.calls import run_on_loop
from taskglass._engine.engine import Engine
from taskglass._model.asyncio_internals import running_context
from taskglass._model.report.stacks import render_stack
from taskglass._model.report.threads import frames_of, value_in
from taskglass._model.words import EventKind

_REPORT_EVERY = 5.0  # While one block lasts.
_LAG_WINDOW = 5.0
_HOUSEKEEPING_EVERY = 1.0


class _Sighting(NamedTuple):
    attempt: Attempt | None
    stack: str


class _Blame(NamedTuple):
    attempt: Attempt | None
    stack: str | None
    cause: str


_PAUSED = "while the process was paused, or native code slept with the GIL. The place is uncertain."
_NATIVE = "while native code held the GIL. The place is uncertain."


class Watchdog:
    """Pings the loop ten times in each threshold, and samples its stack while a ping waits."""

    def __init__(
        self, engine: Engine, housekeeping: Callable[[], None], loop_closed: Callable[[], None]
    ) -> None:
        self.loop_stuck_for = 0.0
        self._worst_lag = 0.0
        self._engine = engine
        self._loop = engine.runtime.loop
        self._housekeeping = housekeeping
        self._loop_closed = loop_closed
        self._threshold = engine.settings.loop_block_threshold or float("inf")
        self.interval = min(max(self._threshold / 10, 0.002), 0.25)
        self._lags: deque[tuple[float, float]] = deque()
        self._stopped = threading.Event()
        self._reporting = threading.Lock()
        self._since: float | None = None  # The start of the wait that is not yet reported.
        self._sightings: Counter[_Sighting] = Counter()
        self._first_after_gap: _Sighting | None = None
        self._awake_cpu = 0.0  # The process's processor time when this thread last ran,
        self._since_cpu = 0.0  # and at `_since`.
        self._last_blame: _Blame | None = None  # While a block goes on past a report.

    @property
    def loop_lag(self) -> float:
        """The longest that the loop took to answer lately, or is taking now."""
        return max(self._worst_lag, self.loop_stuck_for)

    def start(self) -> None:
        """Start the thread."""
        self._awake_at = self._answered_at = self._stuck_since = time.monotonic()
        self._awake_cpu = time.process_time()
        threading.Thread(target=self._run, name="taskglass-watchdog", daemon=True).start()

    def _run(self) -> None:
        next_housekeeping = 0.0
        while not self._stopped.wait(self.interval):
            if self._loop.raw.is_closed():
                self._loop_closed()
                return
            with self._reporting:
                now = time.monotonic()
                self._watch(now)
                self._awake_at = now
                self._awake_cpu = time.process_time()
            if now >= next_housekeeping:
                next_housekeeping = now + _HOUSEKEEPING_EVERY
                self._engine.runtime.guarded(lambda _: self._housekeeping(), None)

    def _watch(self, now: float) -> None:
        running = self._loop.raw.is_running()  # Not so between two calls of run_until_complete.
        # If this thread could not run, neither could the loop.
        overslept = running and self._overslept(now)
        if self._since is None:
            self._since = max(self._awake_at, self._answered_at) if overslept else now
            self._stuck_since = self._since
            self._since_cpu = self._awake_cpu
            self._loop.post(self._answer)
        elif not running:
            self._since = self._stuck_since = now
        elif not overslept:
            self._sightings[self._look()] += 1
        if overslept:
            self._first_after_gap = self._look()
        self.loop_stuck_for = now - self._stuck_since
        # After a pause the loop gets its chance to answer, so that the pause is one event.
        unanswered_for = (self._awake_at if overslept else now) - self._since
        if unanswered_for >= max(_REPORT_EVERY, self._threshold):
            self._report(now, ongoing=True)

    def _overslept(self, now: float) -> bool:
        return now - self._awake_at > max(self._threshold / 2, 3 * self.interval)

    def _answer(self) -> None:
        self._loop.note_thread()
        with self._reporting:
            assert self._since is not None
            self._answered_at = now = time.monotonic()
            self._note_lag(now, now - self._stuck_since)
            if self._last_blame or now - self._since > self._threshold:
                self._report(now, ongoing=False)
            self._since = None
            self._first_after_gap = None
            self._sightings.clear()
            self.loop_stuck_for = 0.0

    def stop(self) -> None:
        """End the thread, and report a block that has only just ended. Hold no lock."""
        self._stopped.set()
        now = time.monotonic()
        with self._reporting:
            if self._since is not None and now - self._since > self._threshold:
                self._report(now, ongoing=False)

    def _note_lag(self, now: float, lag: float) -> None:
        lags = self._lags  # Descending, so the first is the worst of the window.
        while lags and lags[-1][1] <= lag:
            lags.pop()
        lags.append((now, lag))
        while lags[0][0] < now - _LAG_WINDOW:
            lags.popleft()
        self._worst_lag = lags[0][1]

    def _look(self) -> _Sighting:
        frames = frames_of(self._loop.thread)
        attempt = _attempt_in(frames, self._loop.raw)
        if attempt is not None and attempt.owner is not self._engine:
            attempt = None
        return _Sighting(attempt, self._engine.runtime.masker.mask(render_stack(frames)))

    def _report(self, now: float, *, ongoing: bool) -> None:
        assert self._since is not None
        duration = now - self._since
        self._since = now
        # The end of a long block may be too short to judge by itself.
        earlier = self._last_blame if duration < self._threshold else None
        blame = earlier or self._blame(now, duration)
        self._last_blame = blame if ongoing else None
        self._since_cpu = time.process_time()
        self._sightings.clear()
        self._first_after_gap = None
        if earlier:
            lasted = "was blocked for a last"
        elif ongoing:
            lasted = "has been blocked for another"
        else:
            lasted = "was blocked for"
        detail = f"The event loop {lasted} {duration:.2f} s {blame.cause}"
        self._engine.lock.run(self._emit, blame, duration, detail)

    def _emit(self, blame: _Blame, duration: float, detail: str) -> None:
        if self._engine.runtime.ended:
            return
        attempt = blame.attempt
        self._engine.events.emit(
            EventKind.LOOP_BLOCKED,
            attempt.task if attempt else None,
            attempt=attempt.number if attempt else None,
            trace=attempt.trace if attempt else None,
            duration=duration,
            stack=blame.stack or None,
            detail=detail,
        )

    def _blame(self, now: float, duration: float) -> _Blame:
        """Name only the code that was seen running for most of the time."""
        enough = duration / self.interval / 3  # Our own wait for the GIL makes samples sparse.
        seen = self._sightings.total()
        if (self._first_after_gap or self._overslept(now)) and seen < enough:
            idle = time.process_time() - self._since_cpu < duration / 10
            stack = self._first_after_gap.stack if self._first_after_gap else ""
            if "selectors.py" in stack:  # The loop had gone back to sleep, which tells nothing.
                stack = ""
            return _Blame(None, stack, _PAUSED if idle else _NATIVE)
        by_attempt = Counter(sighting.attempt for sighting in self._sightings.elements())
        for attempt, count in by_attempt.most_common(1):
            if 2 * count > seen >= min(enough, 3):
                stack = next(
                    s.stack for s, _ in self._sightings.most_common() if s.attempt is attempt
                )
                if attempt is None:
                    return _Blame(None, stack, "by code that is not a supervised task.")
                return _Blame(attempt, stack, f"by task {attempt.policy.name}.")
        return _Blame(None, None, "by many short callbacks; no one task stands out.")


def _attempt_in(frames: list[FrameType], loop: asyncio.AbstractEventLoop) -> Attempt | None:
    """The attempt whose code, or whose child task's, the loop's thread is running."""
    for frame in frames:
        if frame.f_code is run_on_loop.__code__:  # Never so for the copies made with no GIL.
            attempt: Attempt | None = frame.f_locals.get("attempt")
            return attempt
    context = running_context(loop, frames)
    attempt = None if context is None else value_in(context, CURRENT)
    # Code that merely inherited the context of an attempt that has ended is not that attempt.
    return attempt if attempt is not None and not attempt.ended else None

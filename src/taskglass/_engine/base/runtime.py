"""The services that every part of the engine is handed, and the phase of the run."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Final, NamedTuple

from taskglass._engine.base.clock import clock_of
from taskglass._engine.base.loop import EventLoop
from taskglass._engine.base.timers import ErrorHandler, Timers
from taskglass._model.declare.options import TaskDefaults
from taskglass._model.masking import Masker
from taskglass._util.lock import Lock
from taskglass._util.waiting import Waiters, wake_all

# How many jobs a `map` or a queue counts on running at once, if nothing bounds that.
MOST_IF_UNBOUNDED: Final = 100


class Settings(NamedTuple):
    """A supervisor's options, checked."""

    name: str
    defaults: TaskDefaults | None
    grace: float
    drain_timeout: float
    max_concurrent: int | None
    max_threads: int
    max_processes: int
    max_attempts_per_process: int | None
    max_tasks: int
    max_slot_queue: int
    loop_block_threshold: float | None
    has_leader: bool
    around: tuple[Any, ...]
    carry: tuple[Any, ...]
    integrations: bool
    masker: Masker


class Phase(IntEnum):
    """A run passes through these in order, and may skip some."""

    STARTING = 0
    RUNNING = 1
    DRAINING = 2  # A shutdown has begun. Jobs that only await their turn still start.
    CLOSING = 3  # Nothing starts any more.
    FORCING = 4  # The grace is over, or is skipped.
    FLUSHING = 5  # Every task has its outcome and the last event is out. Subscribers catch up.
    STOPPED = 6


class Runtime:
    """Knows no task. `changes` is woken whenever the phase changes."""

    def __init__(
        self, settings: Settings, *, lock: Lock, changes: Waiters, on_error: ErrorHandler
    ) -> None:
        self.settings = settings
        self.lock = lock
        self.changes = changes
        self.on_error = on_error
        self.masker = settings.masker
        self.loop = EventLoop(lock)
        self.clock = clock_of(self.loop.raw)
        self.timers = Timers(lock, self.loop, self.clock, on_error)
        self.requested = Phase.RUNNING  # Ahead of `phase` only while the start is under way.
        self._enter(Phase.STARTING)

    def advance(self, phase: Phase) -> None:
        """Move on to this phase, never back. A start that is under way ends first."""
        self.requested = max(self.requested, phase)
        self._enter(self.phase if self.phase is Phase.STARTING else self.requested)

    def end_start(self) -> None:
        """Begin to run, or to shut down if that has been requested."""
        self._enter(self.requested)

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        self.closing: bool = phase >= Phase.DRAINING
        self.ended: bool = phase >= Phase.FLUSHING
        wake_all(self.changes)

    def guarded(self, step: Callable[[Any], object], task: Any) -> None:
        """Call `step(task)`. An error in it ends that task, and not the caller's work."""
        try:
            step(task)
        except BaseException as error:
            self.on_error(task, error)

"""One call of a task's function."""

import asyncio
from contextvars import ContextVar
from typing import Any, Final

from taskglass._calling.executor_calls import ExecutorCalls
from taskglass._delivery.queue import EventQueue
from taskglass._delivery.subscriber import Trace
from taskglass._engine.base import Timer
from taskglass._engine.task import Failure, Task, Watcher
from taskglass._util.waiting import Waiters


class Stop:
    """Exists from the moment that an attempt is told to stop."""

    def __init__(self) -> None:
        self.seen = False  # The code noticed, so it may have cut its work short.
        self.canceled = False  # The attempt counts as canceled, whatever the code does now.
        self.timeout_message: str | None = None
        self.cancel_pending = False  # One CancelledError is to be raised in the code,
        self.urgent = False  # and protect() may not hold it back.
        self.cancel_held = self.cancel_sent = False
        self.force_at: float | None = None
        self.forced = False
        self.stack: str | None = None
        self.need_lost = False  # The first reason for it was that a need is no longer ready.
        self.after_function = False  # It is only for calls that the function has left running.

    @property
    def interrupted(self) -> bool:
        """Whether it is more than a shutdown's request to finish."""
        return self.cancel_pending or self.cancel_sent or self.forced


class OpenBlock(Watcher):
    """A `children()` block, as its attempt sees it."""

    def interrupt(self) -> None:
        """The attempt is interrupted."""

    def pass_on(self, stop: Stop) -> None:
        """The attempt's stop may have become more urgent."""

    def note_unprotected(self) -> None:
        """The attempt has left `protect()`, which may have held back a child's failure."""

    def cancel_at_end(self) -> Any:
        """The attempt's function has ended. Returns a future for the children's end, if any run."""


class Wait:
    """Some code of an attempt waits for other tasks. `waiter` is its asyncio task or thread id."""

    def __init__(self, attempt: "Attempt", targets: Any, waiter: Any) -> None:
        self.attempt = attempt
        self.targets = targets
        self.waiter = waiter

    def sleep_on(self, waiters: Waiters | None) -> None:
        """Its thread does nothing until these are woken, so virtual time may go on."""
        if (waits := self.attempt.waits) is not None:
            waits.note_sleep(waiters)


class OpenWaits:
    """Those of one attempt."""

    def __init__(self) -> None:
        self.open: dict[Wait, None] = {}
        self.asleep_on: Waiters | None = None  # It outlasts a wait, until the loan is repaid.

    def note_sleep(self, waiters: Waiters | None) -> None:
        self.asleep_on = waiters


class Attempt:
    """It is launched when it has passed the gates, begins as its function is called, and ends."""

    __slots__ = (
        "attachments",
        "begun",
        "blocks",
        "code_running",
        "context",
        "coroutine",
        "during_shutdown",
        "ended",
        "engine",
        "executor_calls",
        "failure",
        "gates",
        "heartbeat",
        "integrations",
        "made_calls",
        "number",
        "policy",
        "progress_paid_until",
        "progress_timer",
        "protected",
        "run_again",
        "run_in",
        "runner",
        "slow_timer",
        "started",
        "stop",
        "stop_timer",
        "stop_waiters",
        "succeeded",
        "task",
        "thread",
        "trace",
        "waits",
    )

    def __init__(self, task: Task, gates: list[Any], engine: Any) -> None:
        self.task = task
        self.gates = gates
        self.engine = engine  # Whose it is. The parts of the engine only compare it.
        self.number = task.attempts + 1
        self.context: Any = task.context.copy()
        self.run_in = task.policy.run_in
        self.policy = task.policy  # Fixed when it begins, since `update` leaves it alone.
        self.started = 0.0
        self.heartbeat: float | None = None
        self.begun = self.ended = self.code_running = False
        self.during_shutdown = self.run_again = False
        self.runner: asyncio.Task[None] | None = None
        self.coroutine: Any = None
        self.thread: int | None = None
        self.stop: Stop | None = None
        self.stop_timer: Timer | None = None
        self.stop_waiters: Waiters | None = None
        self.slow_timer: Timer | None = None
        self.protected = 0
        self.trace: Trace | None = None
        self.attachments: dict[EventQueue, Any] | None = None
        self.integrations: list[Any] | None = None
        self.made_calls: ExecutorCalls | None = None
        self.executor_calls: list[Any] | None = None  # Those that count as its code.
        self.progress_paid_until: float | None = None
        self.progress_timer: Timer | None = None
        self.succeeded = False
        self.failure: Failure | None = None  # Not for one that was canceled.
        self.blocks: list[OpenBlock] | None = None
        self.waits: OpenWaits | None = None

    @property
    def under_way(self) -> bool:
        """True from the call of its function until its ending. The hooks run before that."""
        return self.begun and not self.ended

    @property
    def is_wrapped(self) -> bool:
        """Whether its function runs inside context managers."""
        return bool(self.policy.around or self.integrations)

    def make_coroutine(self) -> Any:
        """Call its function, and return the coroutine."""
        self.coroutine = self.task.fn(*self.task.args)
        return self.coroutine

    def unfinished_call(self) -> Any:
        """An executor's call that runs on, and so still counts as its code."""
        return next((call for call in self.executor_calls or () if not call.done()), None)

    def add_calls(self, calls: list[Any]) -> None:
        self.executor_calls = list({*(self.executor_calls or ()), *calls})

    def add_block(self, block: OpenBlock) -> None:
        self.blocks = [*(self.blocks or ()), block]

    def remove_block(self, block: OpenBlock) -> None:
        self.blocks = [each for each in self.blocks or () if each is not block]

    def is_asleep(self) -> bool:
        """Whether its thread waits for a stop, or for other tasks."""
        waits = self.waits
        return bool(self.stop_waiters or (waits is not None and waits.asleep_on))

    def move_to_loop(self, coroutine: Any) -> None:
        """Go on with what a plain function returned."""
        self.run_in = "loop"
        self.coroutine = coroutine

    def release(self) -> None:
        """Let go of the user's objects, without the lock. Copies of its context keep it alive."""
        self.context = self.runner = self.coroutine = None
        self.attachments = self.integrations = self.made_calls = self.executor_calls = None
        self.blocks = self.waits = self.failure = None


def attempt_of(task: Task) -> Attempt | None:
    """The task's attempt, from its launch until its code has really ended."""
    attempt: Attempt | None = task.attempt
    return attempt


def running_attempt(task: Task) -> Attempt | None:
    """The task's attempt that has begun and not ended."""
    attempt = attempt_of(task)
    return attempt if attempt is not None and attempt.under_way else None


def has_thread(task: Task) -> bool:
    """Whether its code runs on a thread, which works on even when the loop is gone."""
    attempt = attempt_of(task)
    return attempt is not None and bool(attempt.thread or attempt.unfinished_call())


CURRENT: Final[ContextVar[Attempt]] = ContextVar("taskglass_attempt")

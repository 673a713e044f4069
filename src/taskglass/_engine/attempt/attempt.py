"""One call of a task's function."""

import asyncio
from collections.abc import Collection
from concurrent.futures import Future
from contextvars import Context, ContextVar
from math import inf
from typing import Any, Final, cast

from taskglass._calling.executor_calls import ExecutorCalls
from taskglass._delivery.queue import EventQueue
from taskglass._delivery.subscriber import Trace
from taskglass._engine.attempt.gate import Gate
from taskglass._engine.attempt.stop import Stop
from taskglass._engine.base import Timer
from taskglass._engine.task import Failure, Task, Watcher
from taskglass._engine.task.task import BaseAttempt
from taskglass._util.waiting import Waiters


class AttemptOwner:
    """The engine, as its attempts and its parts know it: they only compare it. See `engine_of`."""


class OpenBlock(Watcher):
    """A `children()` block, as its attempt sees it."""

    def interrupt(self) -> None:
        """The attempt is interrupted."""

    def pass_on(self, stop: Stop) -> None:
        """The attempt's stop may have become more urgent."""

    def note_unprotected(self) -> None:
        """The attempt has left `protect()`, which may have held back a child's failure."""

    def cancel_at_end(self) -> Future[None] | None:
        """The attempt's function has ended. Returns a future for the children's end, if any run."""


class Wait:
    """Some code of an attempt waits for other tasks. `waiter` is its asyncio task or thread id."""

    def __init__(self, attempt: "Attempt", targets: Collection[Task], waiter: Any) -> None:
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


class ProgressPace:
    """How soon an attempt may emit its next progress event."""

    def __init__(self) -> None:
        self.paid_until = -inf
        self.timer: Timer | None = None  # While a report is held back.


class Attempt(BaseAttempt):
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
        "executor_calls",
        "failure",
        "gates",
        "heartbeat",
        "integrations",
        "made_calls",
        "number",
        "owner",
        "policy",
        "progress_pace",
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

    def __init__(self, task: Task, gates: list[Gate], owner: AttemptOwner) -> None:
        assert task.context is not None
        self.task = task
        self.gates = gates
        self.owner = owner
        self.number = task.attempts + 1
        self.policy = task.policy  # Fixed when it begins, since `update` leaves it alone.

        # How far it has got.
        self.begun = False
        self.started = 0.0
        self.during_shutdown = False
        self.code_running = False
        self.ended = False
        self.succeeded = False
        self.failure: Failure | None = None  # Not for one that was canceled.
        self.run_again = False

        # Where its code is.
        self.run_in = task.policy.run_in
        self.context: Context = task.context.copy()
        self.runner: asyncio.Task[None] | None = None
        self.coroutine: Any = None
        self.thread: int | None = None
        self.made_calls: ExecutorCalls | None = None
        self.executor_calls: list[Future[Any]] | None = None  # Those that count as its code.
        self.blocks: list[OpenBlock] | None = None
        self.waits: OpenWaits | None = None

        # What may stop it.
        self.stop: Stop | None = None
        self.stop_timer: Timer | None = None
        self.stop_waiters: Waiters | None = None
        self.heartbeat: float | None = None
        self.protected = 0

        # What is reported about it.
        self.trace: Trace | None = None
        self.attachments: dict[EventQueue, Any] | None = None
        self.integrations: list[Any] | None = None
        self.slow_timer: Timer | None = None
        self.progress_pace: ProgressPace | None = None

    @property
    def under_way(self) -> bool:
        """True from the call of its function until its ending. The hooks run before that."""
        return self.begun and not self.ended

    @property
    def is_wrapped(self) -> bool:
        """Whether its function runs inside context managers."""
        return bool(self.policy.around or self.integrations)

    def begin(self, now: float, *, during_shutdown: bool) -> None:
        """Nothing can keep its function from being called any more."""
        self.policy = self.task.policy
        self.started = now
        self.during_shutdown = during_shutdown
        self.task.note_begin(self.number)
        self.begun = True

    def note_code_start(self) -> None:
        self.code_running = True

    def note_code_end(self, *, survives: bool = False) -> None:
        """If it `survives`, some of its code runs on, and this is called again."""
        self.code_running = survives

    def note_success(self) -> None:
        self.succeeded = True

    def note_failure(self, failure: Failure) -> None:
        self.failure = failure

    def note_end(self) -> None:
        """It has its result, or was withdrawn. Abandoned code may run on."""
        self.ended = True

    def request_rerun(self) -> None:
        """The next attempt is to follow this one at once."""
        self.run_again = True

    def withdraw_rerun(self) -> None:
        self.run_again = False

    def note_runner(self, runner: asyncio.Task[None]) -> None:
        self.runner = runner

    def enter_thread(self, thread: int) -> None:
        self.thread = thread

    def leave_thread(self) -> None:
        self.thread = None

    def note_wrapped(self, coroutine: Any) -> None:
        """This coroutine enters its context managers, and calls its function inside them."""
        self.coroutine = coroutine

    def make_coroutine(self) -> Any:
        """Call its function, and return the coroutine."""
        self.coroutine = self.task.fn(*self.task.args)
        return self.coroutine

    def recorded_calls(self) -> ExecutorCalls | None:
        """Where its calls of an executor are recorded, while it runs on the loop."""
        if self.runner is None:
            return None
        if self.made_calls is None:
            self.made_calls = ExecutorCalls(self.runner, self.integrations)
        return self.made_calls

    def adopt_own_calls(self) -> None:
        """Count the recorded calls that are its own as its code."""
        if self.made_calls is not None:
            self.add_calls(self.made_calls.own())

    def unfinished_call(self) -> Future[Any] | None:
        """An executor's call that runs on, and so still counts as its code."""
        return next((call for call in self.executor_calls or () if not call.done()), None)

    def add_calls(self, calls: list[Future[Any]]) -> None:
        self.executor_calls = list({*(self.executor_calls or ()), *calls})

    def add_block(self, block: OpenBlock) -> None:
        self.blocks = [*(self.blocks or ()), block]

    def remove_block(self, block: OpenBlock) -> None:
        self.blocks = [each for each in self.blocks or () if each is not block]

    def add_wait(self, wait: Wait) -> None:
        if self.waits is None:
            self.waits = OpenWaits()
        self.waits.open[wait] = None

    def remove_wait(self, wait: Wait) -> None:
        if self.waits is not None:
            self.waits.open.pop(wait, None)

    def is_waiting(self) -> bool:
        """Whether some of its code waits for other tasks."""
        waits = self.waits
        return waits is not None and bool(waits.open)

    def is_asleep(self) -> bool:
        """Whether its thread waits for a stop, or for other tasks."""
        waits = self.waits
        return bool(self.stop_waiters or (waits is not None and waits.asleep_on))

    def move_to_loop(self, coroutine: Any) -> None:
        """Go on with what a plain function returned."""
        self.run_in = "loop"
        self.coroutine = coroutine

    def ensure_stop(self) -> Stop:
        if self.stop is None:
            self.stop = Stop()
        return self.stop

    def ensure_stop_waiters(self) -> Waiters:
        """Woken when it is told to stop, or ends."""
        if self.stop_waiters is None:
            self.stop_waiters = {}
        return self.stop_waiters

    def replace_stop_timer(self, timer: Timer | None) -> Timer | None:
        """Returns the last one, for the caller to cancel."""
        last = self.stop_timer
        self.stop_timer = timer
        return last

    def note_heartbeat(self, now: float) -> None:
        heartbeats = self.task.name_state.figures.heartbeats
        heartbeats.pop(self, None)  # So that it moves to the end.
        heartbeats[self] = now
        self.heartbeat = now

    def forget_heartbeat(self) -> None:
        if self.heartbeat is not None:
            del self.task.name_state.figures.heartbeats[self]
            self.heartbeat = None

    def enter_protection(self) -> None:
        self.protected += 1

    def leave_protection(self) -> None:
        self.protected -= 1

    def note_trace(self, trace: Trace | None) -> None:
        self.trace = trace

    def attach(self, queue: EventQueue, attachment: object) -> None:
        """A subscriber's hook has returned this, to get it back with the attempt's ending."""
        if self.attachments is None:
            self.attachments = {}
        self.attachments[queue] = attachment

    def add_integration(self, integration: object) -> None:
        self.integrations = [*(self.integrations or ()), integration]

    def note_slow_timer(self, timer: Timer) -> None:
        """It stays here once it has fired, so that no later sweep sets another."""
        self.slow_timer = timer

    def ensure_progress_pace(self) -> ProgressPace:
        if self.progress_pace is None:
            self.progress_pace = ProgressPace()
        return self.progress_pace

    def release(self) -> None:
        """Let go of the user's objects, without the lock. Copies of its context keep it alive."""
        self.context = Context()
        self.runner = None
        self.coroutine = None
        self.attachments = None
        self.integrations = None
        self.made_calls = None
        self.executor_calls = None
        self.blocks = None
        self.waits = None
        self.failure = None


def attempt_of(task: Task) -> Attempt | None:
    """The task's attempt, from its launch until its code has really ended."""
    return cast("Attempt | None", task.attempt)


def running_attempt(task: Task) -> Attempt | None:
    """The task's attempt that has begun and not ended."""
    attempt = attempt_of(task)
    return attempt if attempt is not None and attempt.under_way else None


def has_thread(task: Task) -> bool:
    """Whether its code runs on a thread, which works on even when the loop is gone."""
    attempt = attempt_of(task)
    return attempt is not None and bool(attempt.thread or attempt.unfinished_call())


CURRENT: Final[ContextVar[Attempt]] = ContextVar("taskglass_attempt")

"""Runs each coroutine in an asyncio task of its own."""

from asyncio import CancelledError, Task
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from taskglass._calling.executor_calls import ExecutorCalls, record_calls
from taskglass._engine.attempt.attempt import CURRENT, Attempt
from taskglass._engine.attempt.calls import close_coroutine, run_on_loop
from taskglass._engine.attempt.executor import AttemptHost, Executor
from taskglass._engine.base import Runtime
from taskglass._model.asyncio_internals import awaited_by, call_behind
from taskglass._model.report.stacks import await_chain
from taskglass._model.report.threads import can_inspect


class LoopExecutor(Executor):
    """Creates the asyncio tasks in order, on the loop, once the lock is released."""

    def __init__(self, runtime: Runtime, host: AttemptHost) -> None:
        self.can_interrupt = True
        self._loop = runtime.loop
        self._lock = runtime.lock
        self._host = host
        self._to_create: deque[Attempt] = deque()
        self._created: list[Attempt] = []  # Some may not have begun.
        self._stop_recording: Callable[[], None] | None = None
        self._outlasting: dict[Future[Any], Attempt] = {}  # Calls that run on after their function.

    def start(self, attempt: Attempt) -> None:
        self._to_create.append(attempt)
        if len(self._to_create) == 1:
            self._loop.call_unlocked(self._create_tasks)

    def _create_tasks(self) -> None:
        if not self._loop.is_current():  # An error left this for another thread to find.
            self._loop.post(self._recover)
            return
        loop = self._loop.raw
        host = self._host
        # They begin in order. A backlog comes here once for each of up to 1,000 in a turn.
        if self._created and (self._created[0].begun or self._created[0].runner is None):
            self._forget_begun()
        if self._stop_recording is None:  # Not sooner: a run that fails to start never closes us.
            self._stop_recording = record_calls(loop, _calls_of_current_attempt)
        closed = loop.is_closed()
        has_factory = loop.get_task_factory() is not None
        while self._to_create and not closed:
            attempt = self._to_create.popleft()
            body = run_on_loop(host, attempt, attempt.coroutine)
            name = attempt.policy.name
            if not has_factory:
                attempt.note_runner(Task(body, loop=loop, context=attempt.context, name=name))
            elif not self._create_through_factory(attempt, body):
                continue
            if attempt.runner is not None and attempt.begun:  # It comes from a thread.
                attempt.runner.add_done_callback(partial(self._end_if_unstarted, attempt))
            else:
                self._created.append(attempt)

    def _create_through_factory(self, attempt: Attempt, body: Any) -> bool:
        create = self._loop.raw.create_task
        context = attempt.context
        name = attempt.policy.name
        body.__qualname__ = name  # Tracers name their span after it.
        try:
            try:
                runner = context.copy().run(create, body, context=context)
            except TypeError:  # Many factories take no `context`, and so copy the current one.
                runner = context.run(create, body)
        except Exception as error:
            body.close()
            self._fail_unstarted(attempt, error)
            return False
        attempt.note_runner(runner)
        runner.set_name(name)  # Python 3.14 would pass a `name=` on to the factory.
        return True

    def _forget_begun(self) -> None:
        self._created = [each for each in self._created if not each.begun and each.runner]

    def _end_if_unstarted(self, attempt: Attempt, _runner: object = None) -> None:
        """An asyncio task that is canceled before its first step never enters `run_on_loop`."""
        if attempt.runner is not None and attempt.runner.done():
            self._fail_unstarted(attempt, CancelledError())

    def _fail_unstarted(self, attempt: Attempt, error: BaseException) -> None:
        if attempt.coroutine is not None:
            attempt.coroutine.close()
        if attempt.begun or attempt.context.run(self._host.begin, attempt):
            self._host.end(attempt, None, error)

    def recover(self) -> None:
        if self._created or self._to_create:
            self._loop.post(self._recover)

    def _recover(self) -> None:
        self._loop.note_thread()
        self._forget_begun()
        for attempt in self._created.copy():
            self._end_if_unstarted(attempt)
        self._create_tasks()

    def interrupt(self, attempt: Attempt) -> None:
        self._create_tasks()  # It may have come from a thread just now.
        if attempt.runner is not None and not self._loop.raw.is_closed():
            self._note_calls(attempt)
            attempt.runner.cancel()

    def kill(self, attempt: Attempt) -> None:
        self._note_calls(attempt)
        close_coroutine(self._host, attempt)

    def _note_calls(self, attempt: Attempt) -> None:
        attempt.adopt_own_calls()
        # One from `wrap_future` is not recorded.
        if (call := call_behind(awaited_by(attempt.runner))) is not None:
            attempt.add_calls([call])

    def note_outlasting(self, attempt: Attempt, call: Future[Any]) -> None:
        self._outlasting[call] = attempt
        call.add_done_callback(lambda _: self._outlasting.pop(call, None))

    def is_busy(self) -> bool:
        return any(not attempt.ended for attempt in self._outlasting.copy().values())

    def trouble(self) -> str | None:
        calls = self._outlasting.copy().items()
        names = {
            attempt.policy.name for call, attempt in calls if attempt.ended and not call.done()
        }
        listed = ", ".join(sorted(names)[:10])
        return f"A to_thread or run_in_executor call of {listed} still runs." if names else None

    def close(self) -> None:
        stop_recording = self._stop_recording
        self._stop_recording = lambda: None
        if stop_recording is not None:
            stop_recording()

    def stack(self, attempt: Attempt) -> str:
        return await_chain(attempt.coroutine, self._loop.thread, attempt.unfinished_call())

    def request_stack(self, attempt: Attempt, receiver: Callable[[str], object]) -> None:
        """With no GIL, only the loop may read a suspended coroutine."""
        stack = self.stack(attempt)
        if stack or can_inspect(self._loop.thread):
            receiver(stack)
        else:
            self._loop.post(self._lock.run, lambda: receiver(self.stack(attempt)))


def _calls_of_current_attempt() -> ExecutorCalls | None:
    attempt = CURRENT.get(None)
    return None if attempt is None else attempt.recorded_calls()

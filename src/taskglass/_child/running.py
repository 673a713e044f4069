"""Calls the user's function, inside its `around`, and on a loop if it needs one."""

import asyncio
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

from taskglass._calling.executor_calls import ExecutorCalls, record_calls
from taskglass._calling.results import await_value, is_awaitable, refuse_generator
from taskglass._calling.stand_in import STAND_IN
from taskglass._calling.wrappers import await_wrapped, call_wrapped, integrations_of
from taskglass._child.context import ChildContext
from taskglass._integrations.detection import Integrations
from taskglass._model.declare.callables import read_function
from taskglass._processes.pickling import framed, is_short


class Runner:
    """It keeps one loop for all attempts, since a module's clients and locks belong to one."""

    def __init__(self, *, integrations: bool) -> None:
        self._integrations = Integrations(integrations)
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, attempt: ChildContext, fn: Any, args: Any, around: Sequence[Any]) -> Any:
        """Call this in the attempt's context."""
        ours = []
        if in_use := self._integrations.in_use():
            ours = [each for for_attempt in in_use if (each := for_attempt(_Scope(attempt)))]
        if not (ours or around) or read_function(fn)[1]:
            wrappers = [*integrations_of(ours, on_loop=False), *around] if ours else around
            value = _call_function(wrappers, fn, args)
            if is_short(value):
                return value
            refuse_generator(attempt.name, value)
            if not is_awaitable(value):
                return value
            fn, args = await_value, (value,)
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
            record_calls(self._loop, _calls_of_current_attempt)
        wrappers = [*integrations_of(ours, on_loop=True), *around]
        body = _call_coroutine(attempt, wrappers, fn, args)
        task = self._loop.create_task(body, name=attempt.name, context=copy_context())
        attempt._stop.calls = ExecutorCalls(task, ours)
        value, error = self._loop.run_until_complete(task)
        if error is not None:
            raise error
        return value


class _Scope:
    """What an integration reads of an `AttemptScope`."""

    def __init__(self, attempt: ChildContext) -> None:
        self.task_id, self.name, self.number = attempt.task_id, attempt.name, attempt.attempt
        self.slot, self.labels = attempt.slot, attempt.labels


def _calls_of_current_attempt() -> ExecutorCalls | None:
    attempt = STAND_IN.get(None)
    return attempt._stop.calls if isinstance(attempt, ChildContext) else None


def _call_function(wrappers: Sequence[Any], fn: Any, args: Any) -> Any:
    return call_wrapped(wrappers, fn, args) if wrappers else fn(*args)


async def _call_coroutine(
    attempt: ChildContext, wrappers: Sequence[Any], fn: Any, args: Any
) -> tuple[Any, BaseException | None]:
    """It returns the exception, since asyncio would replace a cancel, and let an exit escape."""
    stop = attempt._stop

    async def with_executor_calls() -> Any:
        try:
            return await fn(*args)
        finally:  # A `to_thread` call that runs on is still this attempt's code.
            if not await stop.wait_for_calls(attempt._setup.grace / 2):
                attempt._parent.send(framed(("spent",)))

    stop.watch(asyncio.current_task())
    try:
        return await await_wrapped(wrappers, with_executor_calls, ()), None
    except BaseException as error:
        return None, error

"""Calls the user's function, inside its `around`, and on a loop if it needs one."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, TypeAlias

from taskglass._calling.executor_calls import ExecutorCalls, record_calls
from taskglass._calling.results import await_value, is_awaitable, refuse_generator
from taskglass._calling.wrappers import await_wrapped, call_wrapped, integrations_of
from taskglass._integrations.detection import Integrations
from taskglass._model.declare.callables import read_function
from taskglass._processes.child.attempt import ChildAttempt

_Function: TypeAlias = Callable[..., Any]

_EXECUTOR_CALLS: ContextVar[ExecutorCalls | None] = ContextVar("taskglass_calls", default=None)


class _Scope(NamedTuple):
    """What an integration reads of an `AttemptScope`."""

    task_id: str
    name: str
    number: int
    slot: str | None
    labels: Mapping[str, str]


class Caller:
    """It keeps one loop for all attempts, since a module's clients and locks belong to one."""

    def __init__(self, *, integrations: bool) -> None:
        self._integrations = Integrations(integrations)
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(
        self, attempt: ChildAttempt, fn: _Function, args: Sequence[object], around: list[_Function]
    ) -> object:
        """Call this in the attempt's context."""
        integrations = self._integrations_for(attempt)
        # A coroutine function only needs telling apart if there are wrappers to enter on the loop.
        if not (integrations or around) or read_function(fn)[1]:
            wrappers = [*integrations_of(integrations, on_loop=False), *around]
            value = _call_function(wrappers, fn, args)
            refuse_generator(attempt.facts.name, value)
            if not is_awaitable(value):
                return value
            fn = await_value
            args = (value,)
        wrappers = [*integrations_of(integrations, on_loop=True), *around]
        loop = self._ensure_loop()
        body = _call_coroutine(attempt, integrations, wrappers, fn, args)
        task = loop.create_task(body, name=attempt.facts.name, context=copy_context())
        value, error = loop.run_until_complete(task)
        if error is not None:
            raise error
        return value

    def _integrations_for(self, attempt: ChildAttempt) -> list[Any]:
        if not (in_use := self._integrations.in_use()):
            return []
        facts = attempt.facts
        scope = _Scope(
            task_id=facts.task_id,
            name=facts.name,
            number=facts.attempt,
            slot=facts.slot,
            labels=facts.labels,
        )
        return [each for for_attempt in in_use if (each := for_attempt(scope))]

    def _ensure_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
            record_calls(self._loop, _EXECUTOR_CALLS.get)
        return self._loop


def _call_function(wrappers: list[_Function], fn: _Function, args: Sequence[object]) -> Any:
    return call_wrapped(wrappers, fn, args)


async def _call_coroutine(
    attempt: ChildAttempt,
    integrations: list[Any],
    wrappers: list[_Function],
    fn: _Function,
    args: Sequence[object],
) -> tuple[object, BaseException | None]:
    """It returns the exception, since asyncio would replace a cancel, and let an exit escape."""

    async def with_executor_calls() -> object:
        try:
            return await fn(*args)
        finally:  # A `to_thread` call that runs on is still this attempt's code.
            await attempt.stop.wait_for_calls(attempt.options.grace / 2)

    task = asyncio.current_task()
    calls = ExecutorCalls(task, integrations)
    _EXECUTOR_CALLS.set(calls)
    attempt.stop.watch(task, calls)
    try:
        return await await_wrapped(wrappers, with_executor_calls, ()), None
    except BaseException as error:
        return None, error

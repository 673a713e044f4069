"""Records the `to_thread` and `run_in_executor` calls of attempts, which no cancel can stop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Final, TypeAlias

from taskglass._model.asyncio_internals import call_behind, is_being_canceled, is_name_lookup
from taskglass._model.report.waiters import last_waiters

_CallsOfCaller: TypeAlias = Callable[[], "ExecutorCalls | None"]
_METHOD: Final = "run_in_executor"


class ExecutorCalls:
    """The unfinished calls that were made in one attempt's context. Use it on their loop.

    A task that the attempt starts has that context too, and may be meant to outlive it, as a
    connection pool's is. So a call is the attempt's own only once the attempt's task has been seen
    to wait for it, or when all who waited for it are gone.
    """

    def __init__(self, runner: Any, integrations: list[Any] | None) -> None:
        self._runner = runner
        self._integrations = integrations or []
        # For each call: its asyncio future, and the last of its waiters, or none once it is ours.
        self._calls: dict[Future[Any], tuple[Any, list[Any]]] = {}

    def wrap(self, func: Any) -> Any:
        """What to run in its place on a thread of the default executor."""
        for integration in self._integrations:
            func = integration.in_default_executor(func)
        return func

    def add(self, future: "asyncio.Future[Any]") -> None:
        if (call := call_behind(future)) is not None:
            self._calls[call] = future, [future]
            call.add_done_callback(self._calls.pop)
            loop = future.get_loop()
            loop.call_soon(self._find_waiters, call, asyncio.current_task(loop))

    def own(self) -> list[Future[Any]]:
        """Those that count as the attempt's code. Ask before a cancel too, which ends the waits."""
        return [
            call
            for call, (future, waiters) in self._calls.copy().items()
            if self._follow(waiters, without_canceled=future.cancelled())
        ]

    def _find_waiters(self, call: Future[Any], caller: Any) -> None:
        """By now the caller awaits it, unless a timeout came first and ended that wait."""
        if (entry := self._calls.get(call)) is None:
            return
        future, waiters = entry
        if waiters and future.cancelled():
            waiters[:] = [caller]
        # A task that is being canceled may only have met its own timeout, and go on.
        self._follow(waiters, without_canceled=False)

    def _follow(self, waiters: list[Any], *, without_canceled: bool) -> bool:
        """Bring a call's last waiters up to date. Returns whether the call is the attempt's."""
        with suppress(Exception):  # Whatever waits, it must not break the attempt.
            last = last_waiters(waiters, self._runner)
            if without_canceled:
                last = [each for each in last if not is_being_canceled(each)]
            waiters[:] = [] if self._runner in last else last
        return not waiters


class _RunInExecutor:
    """Stands in for a loop's method, for all the supervisors that share that loop.

    It never reads `vars(loop)`, which would slow every later use of the loop's attributes.
    """

    def __init__(self, loop: Any) -> None:
        found = loop.run_in_executor
        of_class = type(loop).run_in_executor.__get__(loop)
        self._loop = loop
        self._replaced = None if found == of_class else found
        self._users: list[_CallsOfCaller] = []

    def __call__(self, executor: Any, func: Any, *args: Any) -> Any:
        run = self._replaced or partial(type(self._loop).run_in_executor, self._loop)
        # A look-up, as under a client's connect timeout, changes nothing and so may run on.
        calls = None if is_name_lookup(func) else self._calls_of_caller()
        if calls is None:
            return run(executor, func, *args)
        future = run(executor, calls.wrap(func) if executor is None else func, *args)
        calls.add(future)
        return future

    def _calls_of_caller(self) -> ExecutorCalls | None:
        for user in tuple(self._users):
            if (calls := user()) is not None:
                return calls
        return None

    def add_user(self, user: _CallsOfCaller) -> None:
        self._users.append(user)

    def remove_user(self, user: _CallsOfCaller) -> None:
        """If someone has wrapped it since, it stays under their wrapper, and records nothing."""
        self._users.remove(user)
        if not self._users and self._loop.run_in_executor is self:
            delattr(self._loop, _METHOD)
            if self._replaced is not None:
                setattr(self._loop, _METHOD, self._replaced)


def record_calls(loop: Any, calls_of_caller: _CallsOfCaller) -> Callable[[], None]:
    """Add each call on this loop to what `calls_of_caller` returns. Returns how to stop that."""
    method = loop.run_in_executor
    if not isinstance(method, _RunInExecutor):
        try:
            method = _RunInExecutor(loop)
            setattr(loop, _METHOD, method)
        except AttributeError:  # A native loop with no Python subclass.
            return lambda: None
    method.add_user(calls_of_caller)
    return partial(method.remove_user, calls_of_caller)

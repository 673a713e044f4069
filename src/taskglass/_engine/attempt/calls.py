"""The frames that call user code.

This is never compiled: stacks and the watchdog look for these frames, and they keep the user's
objects alive until the engine has released its lock.
"""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from types import CoroutineType
from typing import Any

from taskglass._calling.results import await_value, is_awaitable, refuse_generator
from taskglass._calling.wrappers import await_wrapped, call_wrapped, integrations_of
from taskglass._engine.attempt.attempt import Attempt
from taskglass._engine.attempt.executor import AttemptHost
from taskglass._util.waiting import wake

_CANNOT_WAIT = GeneratorExit, KeyboardInterrupt


async def run_on_loop(host: AttemptHost, attempt: Attempt, coroutine: Any) -> None:
    """The body of an attempt's asyncio task. `coroutine` is what a plain function returned."""
    if attempt.runner is None:  # An eager task factory must not run it inside the caller's `add`.
        await asyncio.sleep(0)
    if coroutine is None and not host.begin(attempt):
        return
    try:
        if attempt.is_wrapped:
            coroutine = _wrapped(host, attempt, coroutine)
            attempt.note_wrapped(coroutine)
        elif coroutine is None:
            coroutine = attempt.make_coroutine()
        value = await coroutine
    except BaseException as error:
        if attempt.made_calls is not None and not issubclass(type(error), _CANNOT_WAIT):
            await _wait_for_calls(host, attempt)
        host.end(attempt, None, error)
        if issubclass(type(error), KeyboardInterrupt):
            raise
    else:
        if attempt.made_calls is not None:
            await _wait_for_calls(host, attempt)
        host.end(attempt, value, None)


def _wrappers_of(attempt: Attempt, *, on_loop: bool) -> list[Any]:
    """The outermost first."""
    return [*integrations_of(attempt.integrations, on_loop=on_loop), *attempt.policy.around]


def _wrapped(host: AttemptHost, attempt: Attempt, coroutine: Any) -> Any:
    fn = attempt.task.fn if coroutine is None else await_value
    args = attempt.task.args if coroutine is None else (coroutine,)
    if attempt.policy.around:
        args = (host, attempt, fn, args)
        fn = _with_executor_calls
    return await_wrapped(_wrappers_of(attempt, on_loop=True), fn, args)


async def _with_executor_calls(host: AttemptHost, attempt: Attempt, fn: Any, args: Any) -> Any:
    """Keeps `around` open, since a call that runs on may be using its session or its lock."""
    try:
        return await fn(*args)
    finally:
        if not issubclass(type(sys.exception()), _CANNOT_WAIT):
            await _wait_for_calls(host, attempt)


async def _wait_for_calls(host: AttemptHost, attempt: Attempt) -> None:
    """Until the attempt's own calls have ended, or it is force-aborted. No other cancel counts."""
    while True:
        attempt.adopt_own_calls()
        if (call := attempt.unfinished_call()) is None:
            return
        ended = _future_for_end_of(call)
        if not host.wait_for_call(attempt, call):
            return
        with suppress(asyncio.CancelledError):
            await ended


def _future_for_end_of(call: Future[Any]) -> asyncio.Future[None]:
    """Not `wrap_future`, which would pass on the call's exception, and pass a cancel back."""
    ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    call.add_done_callback(lambda _: wake(ended))
    return ended


def close_coroutine(host: AttemptHost, attempt: Attempt) -> None:
    """Close the attempt's coroutine in its own context, and end the attempt."""
    coroutine = attempt.coroutine
    runner = attempt.runner
    error = None
    if attempt.ended or coroutine is None or runner is None:
        return
    try:
        attempt.context.run(coroutine.close)
    except BaseException as raised:  # From its clean-up, or because it ignored GeneratorExit.
        error = raised
    runner.cancel()  # Lets the runner unwind, or gives a survivor one more chance to.
    host.end(attempt, None, error, survives=getattr(coroutine, "cr_frame", None) is not None)


def run_on_thread(
    host: AttemptHost, attempt: Attempt, on_return: Callable[[Attempt], None]
) -> None:
    """Call a plain function, then `on_return(attempt)`, and then report to the host."""
    # Read first: once the attempt has begun, it may be abandoned and the task emptied.
    fn = attempt.task.fn
    args = attempt.task.args
    context = attempt.context
    if not context.run(host.begin, attempt):
        on_return(attempt)
        return
    try:
        if attempt.is_wrapped:
            value = context.run(call_wrapped, _wrappers_of(attempt, on_loop=False), fn, args)
        else:
            value = context.run(fn, *args)
        if value is not None:
            refuse_generator(attempt.policy.name, value)
    except BaseException as error:
        failure = host.read_error(attempt, error)
        on_return(attempt)
        host.end(attempt, None, failure)
        del failure  # Its traceback leads to this frame, and the cycle would keep the arguments.
        return
    on_return(attempt)
    if value is None or not is_awaitable(value):
        host.end(attempt, value, None)
    else:
        host.continue_on_loop(
            attempt, value if type(value) is CoroutineType else await_value(value)
        )


def run_in_process(run: Any, *args: Any) -> Any:
    """Raise a child's exception here, since tracebacks leave out the engine's frames."""
    value, *errors = run(*args)
    if errors:
        raise errors.pop()  # Popped, or this frame and the traceback would keep each other alive.
    return value

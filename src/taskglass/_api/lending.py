"""Waits for other tasks. If the caller is an attempt, it lends its permit and thread meanwhile."""

import asyncio
import time
from collections.abc import Callable, Collection
from functools import partial
from threading import get_ident

from taskglass._engine.attempt import CURRENT, Attempt
from taskglass._engine.attempt.attempt import Wait
from taskglass._engine.engine import Engine, engine_of
from taskglass._engine.task import Task
from taskglass._util.awaiting import until
from taskglass._util.waiting import Waiters, block_until


def lender() -> Attempt | None:
    """The caller's attempt. A fork of one has nothing to lend, and no engine to tell."""
    attempt = CURRENT.get(None)
    return None if attempt is None or engine_of(attempt).lock.forked else attempt


class Lending:
    """Around a wait for `engine`. If that takes the end of `targets`, it may be a deadlock.

    Not an async generator: a force-abort closes a coroutine, which cannot close one that awaits.
    """

    def __init__(
        self, engine: Engine, targets: Collection[Task] = (), *, may_end_sooner: bool = False
    ) -> None:
        self._engine = engine
        self._targets = targets
        self._may_end_sooner = may_end_sooner
        self._wait: Wait | None = None

    async def __aenter__(self) -> None:
        if (attempt := lender()) is None:
            return
        own = engine_of(attempt)
        targets = self._targets if own is self._engine else ()
        waiter = asyncio.current_task()
        if waiter is not attempt.runner and asyncio.get_running_loop().get_task_factory():
            await asyncio.sleep(0)  # An eager task gets here before anybody awaits it.
        self._wait = own.lock.run(own.waits.begin, attempt, targets, waiter, self._may_end_sooner)

    async def __aexit__(self, error_type: object, *_: object) -> None:
        if (wait := self._wait) is None:
            return
        own = engine_of(wait.attempt)
        try:
            if error_type is None and (repaid := own.lock.run(own.waits.finish, wait)) is not None:
                await until(own.lock, repaid, partial(own.waits.may_go_on, wait))
        finally:
            own.change(None, own.waits.end, wait)


async def await_tasks(
    engine: Engine, waiters: Waiters, ready: Callable[[], object], targets: Collection[Task] = ()
) -> None:
    """Return once `ready()` is true."""
    if not engine.lock.run(ready):
        async with Lending(engine, targets):
            await until(engine.lock, waiters, ready)


def block_for_tasks(
    engine: Engine,
    waiters: Waiters,
    ready: Callable[[], object],
    timeout: float | None,
    targets: Collection[Task] = (),
) -> bool:
    """`await_tasks`, for a thread. False if `timeout` passes first."""
    if timeout == 0 or (attempt := lender()) is None or engine.lock.run(ready):
        return block_until(engine.lock, waiters, ready, timeout)
    own = engine_of(attempt)
    began = time.monotonic()
    targets = targets if own is engine else ()
    wait = own.lock.run(own.waits.begin, attempt, targets, get_ident(), timeout is not None)
    try:
        wait.sleep_on(waiters if timeout is None else None)
        if not block_until(engine.lock, waiters, ready, timeout):
            return False
        if (repaid := own.lock.run(own.waits.finish, wait)) is not None:
            left = None if timeout is None else timeout - (time.monotonic() - began)
            wait.sleep_on(repaid if timeout is None else None)
            block_until(own.lock, repaid, partial(own.waits.may_go_on, wait), left)
        return True
    finally:
        own.change(None, own.waits.end, wait)

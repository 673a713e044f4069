"""A coroutine's wait for state that a lock guards.

Not compiled: mypyc passes a cancel on in a way that Python 3.12 and later warn of.
"""

import asyncio
from collections.abc import Callable

from taskglass._util.lock import Lock
from taskglass._util.waiting import Waiters


async def until(lock: Lock, waiters: Waiters, ready: Callable[[], object]) -> None:
    """Return once `ready()`, which is called under the lock, is true."""
    while True:
        with lock.mutex:
            if ready():
                return
            future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            waiters[future] = None
        try:
            await future
        except BaseException:
            with lock.mutex:
                waiters.pop(future, None)
            raise

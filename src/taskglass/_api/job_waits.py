"""Waits for a stored job to finish. A task that waits lends its permit and thread meanwhile."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from math import inf
from threading import get_ident

from taskglass._api.lending import Lending, lender
from taskglass._engine.engine import engine_of
from taskglass._model.declare import checks
from taskglass._model.declare.checks import Duration
from taskglass._model.errors import UnknownJobError
from taskglass._model.report.stored import JobInfo
from taskglass._queue.client import Client
from taskglass._util.text import identifier
from taskglass._util.waiting import Wakeup, block_until

_FIRST_POLL = 0.01
_LONGEST_POLL = 0.25


async def wait_for_job(
    client: Client,
    job_id: str,
    get: Callable[[str], Awaitable[JobInfo | None]],
    timeout: Duration | None,
) -> JobInfo:
    loop = asyncio.get_running_loop()
    polls = _Polls(timeout, loop.time, virtual=client.virtual_now() is not None)
    news = asyncio.Event()
    attempt = lender()

    def wake() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(news.set)

    with client.peers.waiting_for(job_id, wake), _making_room() as make_room_for:
        async with nullcontext() if attempt is None else Lending(engine_of(attempt)):
            while not (job := _known(await get(job_id), job_id)).state.finished:
                make_room_for(job)
                pause = polls.next_pause(job)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await news.wait()
                news.clear()
    return job


def block_for_job(
    client: Client, job_id: str, get: Callable[[str], JobInfo | None], timeout: Duration | None
) -> JobInfo:
    for engine in client.peers.engines():
        engine.deadlocks.refuse_blocking("queue.wait_blocking()", "await queue.wait(job_id)")
    polls = _Polls(timeout, time.monotonic, virtual=False)
    news = Wakeup()
    with (
        client.peers.waiting_for(job_id, news.set),
        _lending_thread(),
        _making_room() as make_room_for,
    ):
        while not (job := _known(get(job_id), job_id)).state.finished:
            make_room_for(job)
            news.wait(polls.next_pause(job))
    return job


@contextmanager
def _making_room() -> Iterator[Callable[[JobInfo], None]]:
    """Tells the engine which name a task waits for, once that is known."""
    if (attempt := lender()) is None:
        yield lambda job: None
        return
    engine = engine_of(attempt)
    wait = object()
    try:
        yield lambda job: engine.lock.run(engine.stored.begin_wait, wait, attempt.task, job.name)
    finally:
        engine.lock.run(engine.stored.end_wait, wait)


@contextmanager
def _lending_thread() -> Iterator[None]:
    if (attempt := lender()) is None:
        yield
        return
    engine = engine_of(attempt)
    wait = engine.lock.run(engine.waits.begin, attempt, (), get_ident(), True)
    try:
        yield
        if (repaid := engine.lock.run(engine.waits.finish, wait)) is not None:
            block_until(engine.lock, repaid, partial(engine.waits.may_go_on, wait), None)
    finally:
        engine.change(None, engine.waits.end, wait)


class _Polls:
    """How long a wait sleeps between two looks. In virtual time it is sure to be woken."""

    def __init__(
        self, timeout: Duration | None, clock: Callable[[], float], *, virtual: bool
    ) -> None:
        self._timeout = inf if timeout is None else checks.seconds("timeout", timeout)
        self._clock = clock
        self._deadline = clock() + self._timeout
        self._pause = _FIRST_POLL / 2
        self._longest = checks.MAX_SECONDS if virtual else _LONGEST_POLL

    def next_pause(self, job: JobInfo) -> float:
        if (left := self._deadline - self._clock()) <= 1e-6:
            raise TimeoutError(f"Job {job.name} is still {job.state} after {self._timeout:g} s.")
        self._pause = min(2 * self._pause, self._longest)
        return min(self._pause, left)


def _known(job: JobInfo | None, job_id: str) -> JobInfo:
    if job is None:
        raise UnknownJobError(
            f"No job has the id {identifier(job_id)}. It may not be committed yet, or be past its"
            " retention."
        )
    return job

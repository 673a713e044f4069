"""Runs an event loop on a thread of its own."""

from __future__ import annotations

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context

from taskglass._model.errors import ConfigError

_LEFTOVER_WAIT = 0.5


def host_in_thread(
    start: Callable[[], Awaitable[None]], stopped: Callable[[], Awaitable[None]]
) -> None:
    """Run `start`, and then `stopped`, on a new loop in a daemon thread. Returns after `start`."""
    started: Future[None] = Future()

    async def live() -> None:
        try:
            await start()
        except BaseException as error:
            started.set_exception(error)
        else:
            started.set_result(None)
            await stopped()

    start_loop_thread(live)
    started.result()


def start_loop_thread(main: Callable[[], Awaitable[None]]) -> threading.Thread:
    """Run `main()` on a new event loop in a daemon thread, and return that thread at once.

    `sys.exit()` in another task of the loop ends that task only. Once `main` has ended, the tasks
    that are left are canceled and get half a second.
    """
    refuse_green_threads()
    thread = threading.Thread(
        target=copy_context().run, args=(_run_loop, main), name="taskglass-loop", daemon=True
    )
    thread.start()
    return thread


def refuse_green_threads() -> None:
    """Raise `ConfigError` if gevent or eventlet has replaced what our threads are made of.

    Greenlets share one real thread, so each would take our loop for its own, and Django would
    refuse every query. gevent's queues cannot wake another real thread.
    """
    gevent = sys.modules.get("gevent.monkey")
    eventlet = sys.modules.get("eventlet.patcher")
    if gevent and any(map(gevent.is_module_patched, ("threading", "queue"))):
        library = "gevent"
        patch = "patch_all(thread=False, queue=False)"
    elif eventlet and eventlet.is_monkey_patched("thread"):
        library = "eventlet"
        patch = "monkey_patch(thread=False)"
    else:
        return
    raise ConfigError(
        f"Taskglass needs real threads, but {library} has monkey-patched this process. Under"
        f" gunicorn, use `-k gthread` in place of `-k {library}`. Or run the tasks in an unpatched"
        f" process of their own, with `taskglass run`. Or patch with {patch}."
    )


def _run_loop(main: Callable[[], Awaitable[None]]) -> None:
    # Not asyncio.run, which would wait with no deadline for a task that survived the shutdown.
    loop = asyncio.new_event_loop()
    try:
        _run_until_done(loop, main())
        leftovers = {*asyncio.all_tasks(loop)}
        for task in leftovers:
            task.cancel()
        leftovers.add(loop.create_task(loop.shutdown_asyncgens()))
        _run_until_done(loop, asyncio.wait(leftovers, timeout=_LEFTOVER_WAIT))
    finally:
        loop.close()


def _run_until_done(loop: asyncio.AbstractEventLoop, work: Awaitable[object]) -> None:
    finished = asyncio.ensure_future(work, loop=loop)
    finished.add_done_callback(lambda _: loop.stop())
    while not finished.done():
        # asyncio raises these two out of the loop, but also gives them to whoever awaits the task.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()

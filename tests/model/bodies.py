"""The supervised function. It logs its own calls, so that no check has to trust the engine."""

import asyncio
import sys
import threading
from collections import Counter, defaultdict
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from model.outside import sleep_unaware
from model.plans import Drawn
from support.bodies import now
from taskglass import (
    CapacityError,
    DeadlockError,
    FatalError,
    NotRunningError,
    ProcessDied,
    TaskError,
    current,
)

PASSWORD = "hunter2"
RETRY_AFTER = 2
UNAWARE_FOR = {"unaware": 1.31, "stuck": 9.07}  # Seconds: past a timeout, and past any grace too.
PLAIN_VARIABLE = ContextVar("plain", default=None)
LIVE_VARIABLE = ContextVar("live", default=None)


class CallLog:
    def __init__(self):
        self.calls = Counter()
        self.returned = {}  # By task id: whether its last call returned.
        self.inside = {}  # By task id: the slot of each function that is running now.
        self.in_executor = {}  # The same, of each `to_thread` call.
        self.slot_order = defaultdict(list)  # By slot: task ids, in the order of their first calls.
        self.interrupted = defaultdict(dict)  # By task id and attempt: seconds spent in protect().
        self.wrapped = set()  # The tasks that are inside their `around` now.
        self.unwrapped_early = set()  # The attempts that left it before their `to_thread` call did.
        self.waiting = set()  # The tasks that may have lent their permit.
        self.overdrawn = set()  # Those that may have taken it back with none free.
        self.children = defaultdict(list)  # By task id: the handles of its children.
        self.starts = defaultdict(list)  # By task id: when its calls began.
        self.serving = set()  # The workers that have said that they are ready.
        self.loop = asyncio.get_running_loop()
        self.faults = []
        self._lock = threading.Lock()

    def enter(self):
        context = current()
        with self._lock:
            at_work = self.inside | self.in_executor
            if context.task_id in at_work:
                self.faults.append(f"two attempts of {context.task_id} overlap")
            if context.slot and context.slot in at_work.values():
                self.faults.append(f"slot {context.slot} has two owners")
            if any(child.id in self.inside for child in self.children[context.task_id]):
                self.faults.append(f"{context.task_id} starts beside a child of its last attempt")
            self.inside[context.task_id] = context.slot
            self.calls[context.task_id] += 1
            self.starts[context.task_id].append(self.loop.time())
            if context.attempt != self.calls[context.task_id]:
                self.faults.append(f"attempt {context.attempt} is out of order")
            if context.slot and context.attempt == 1:
                self.slot_order[context.slot].append(context.task_id)
            self.returned[context.task_id] = False
        return context

    @contextmanager
    def running(self):
        context = self.enter()
        try:
            yield context
            self.returned[context.task_id] = True
        finally:
            with self._lock:
                del self.inside[context.task_id]
                self.serving.discard(context.task_id)

    @contextmanager
    def lending(self, context):
        self.waiting.add(context.task_id)
        self.overdrawn.add((context.task_id, context.attempt))
        try:
            yield
        finally:
            self.waiting.discard(context.task_id)


def make_wrapper(log, how):
    @contextmanager
    def wrapper():
        if (task_id := current().task_id) in log.wrapped:
            log.faults.append(f"two wrappers of {task_id} overlap")
        log.wrapped.add(task_id)
        attempt = current().attempt
        try:
            with suppress(*[BaseException] * (how == "swallows")):
                yield
        finally:
            log.wrapped.remove(task_id)
            if task_id in log.in_executor:
                log.unwrapped_early.add((task_id, attempt))

    return wrapper


def make_body(world, drawn, *, wrapped, plain_value):
    log = world.log
    steps = drawn.steps

    def step_of(context):
        step = steps[(context.attempt - 1) % len(steps)]
        if (context.task_id in log.wrapped) != wrapped:
            log.faults.append(f"{context.task_id} is not inside its `around`")
        if LIVE_VARIABLE.get() or PLAIN_VARIABLE.get() != plain_value:
            log.faults.append(f"{context.task_id} has the wrong context")
        if step in ERRORS:
            raise ERRORS[step]()
        return step

    def on_thread():
        with log.running() as context:
            step = step_of(context)
            if step == "wait":
                context.wait(2)
            elif step in UNAWARE_FOR:
                sleep_unaware(log.loop, UNAWARE_FOR[step])
            elif step == "children":
                with family(world, context) as add, context.children() as group:
                    add(group)
        return asyncio.sleep(1) if step == "awaitable" else None

    async def on_loop():
        with log.running() as context:
            check_start_is_allowed(world, context)
            if (step := step_of(context)) != "survive":
                return await STEPS[step](world, context)
            # Written out here: close() drops an inner coroutine that ignores it.
            end = now() + 9
            while now() < end:
                with suppress(BaseException):
                    await asyncio.sleep(1)

    return on_loop if drawn.run_in == "loop" else on_thread


def check_start_is_allowed(world, context):
    """For coroutines only: a thread may get here just after a cancel that came too late."""
    if context.task_id in world.canceled or context.task_id in world.paused:
        world.log.faults.append(f"{context.task_id} started although it was canceled or paused")
    if context.attempt > 1 and world.shutdown_seen_at is not None:
        world.log.faults.append(f"{context.task_id} started again during the shutdown")


@contextmanager
def family(world, context):
    """Around a `children()` block. Gives a function that fills it."""
    handles = world.log.children[context.task_id]
    steps = [["sleep"], ["children" if len(world.handles) % 3 == 0 else "hang", "ok"], ["ok"]]
    steps[2] = [("fail", "sleep", "swallow", "survive")[len(world.handles) % 4]]

    def add(group):
        for each in steps if len(world.handles) < 60 else steps[:1]:
            limits = {"limits": ["pool"]} if len(world.handles) % 5 == 0 else {}
            with suppress(NotRunningError, CapacityError):
                world.add_child(group, context, Drawn("once", each, {"timeout": 3, **limits}))

    closed = False
    try:
        with world.log.lending(context):
            yield add
    except GeneratorExit:
        closed = True  # Then the attempt outlasts them, which `CallLog.enter` checks.
        raise
    finally:
        if not closed and any(child.state != "finished" for child in handles):
            world.log.faults.append(
                f"a child of {context.task_id} has outlived its block: {sys.exc_info()[1]!r}"
            )


async def children(world, context):
    with family(world, context) as add:
        async with context.children(fail_fast=context.attempt % 2 == 1) as group:
            add(group)


async def await_other(world, context):
    other = world.handles[len(world.handles) // 2]
    world.ranked.pop(other.id, None)  # It takes its waiter's place in line.
    with world.log.lending(context), suppress(DeadlockError):
        await other


async def serve(world, context):
    await asyncio.sleep(0.1)
    context.ready(context.task_id)
    world.log.serving.add(context.task_id)
    await hang(world, context)


async def serve_briefly(world, context):
    context.ready(context.task_id)
    world.log.serving.add(context.task_id)
    await asyncio.sleep(2.2)
    raise ValueError


async def ok(world, context):
    context.progress(1)


async def sleep(world, context):
    await asyncio.sleep(0.4)
    context.heartbeat()
    await asyncio.sleep(0.6)


async def hang(world, context):
    await asyncio.Event().wait()


async def swallow(world, context):
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(1000)


async def protect(world, context):
    began = now()
    for _ in range(3):
        with context.protect():
            try:
                await asyncio.sleep(0.3)
            except asyncio.CancelledError:  # Judged at the end, when the attempt's result is known.
                world.log.interrupted[context.task_id][context.attempt] = now() - began
                raise


async def watch(world, context):
    await context.stopped()


async def spawn(world, context):
    await asyncio.sleep(0.2)
    with suppress(NotRunningError, CapacityError):
        world.add(Drawn("once", ["sleep"], {}))


async def to_thread(world, context, seconds=UNAWARE_FOR["unaware"]):
    """What `run_in_executor` does, with a timer in place of the executor's thread."""

    def finish():
        del world.log.in_executor[context.task_id]
        call.set_result(None)

    (call := Future()).set_running_or_notify_cancel()
    world.log.in_executor[context.task_id] = context.slot
    world.log.loop.call_later(seconds, finish)
    await asyncio.wrap_future(call)


async def to_stuck_thread(world, context):
    await to_thread(world, context, UNAWARE_FOR["stuck"])


async def self_cancel(world, context):
    if context.cancel():
        world.canceled.add(context.task_id)
    await protect(world, context)


ERRORS = {
    "fail": lambda: ValueError(f"postgresql://app:{PASSWORD}@db/orders is down"),
    "fatal": lambda: FatalError("fatal"),
    "throttled": lambda: TaskError("throttled", retry_after=str(RETRY_AFTER)),
    "crash": lambda: ProcessDied("The child process was killed.", exit_code=-9),
}
STEPS = {
    step.__name__: step
    for step in (
        *(ok, sleep, hang, swallow, protect, watch, spawn, self_cancel),
        *(children, await_other, serve, serve_briefly, to_thread, to_stuck_thread),
    )
}

"""Carries out a plan's operations on a real supervisor."""

import asyncio
import threading
from collections import defaultdict
from contextlib import suppress

from prometheus_client import CollectorRegistry

from model import invariants, leaks
from model.bodies import CallLog, make_body, make_wrapper
from model.plans import LIMITS, NEEDED
from support import eventually_async
from support.bodies import now
from taskglass import (
    CapacityError,
    CriticalTaskError,
    DuplicateTaskError,
    NotRunningError,
    Subscriber,
    Supervisor,
    TaskSpec,
    testing,
)
from taskglass_prometheus import PrometheusExporter


class Unreliable(Subscriber):
    """Stalls when told to, and raises on every third event."""

    capacity = 20

    def __init__(self):
        self.flowing = threading.Event()
        self.flowing.set()
        self.seqs = []

    def on_event(self, event):
        self.flowing.wait()
        self.seqs.append(event.seq)
        if event.seq % 3 == 0:
            raise OSError


class World:
    """Unless `observed`, it has no subscriber and no stream, so most events are never built."""

    def __init__(self, options, *, observed):
        self.options, self.observed = options, observed
        self.log = CallLog()
        self.recorder, self.unreliable = testing.Recorder(), Unreliable()
        self.registry = CollectorRegistry()
        subscribers = [
            self.recorder,
            self.unreliable,
            PrometheusExporter(self.registry, capacity=8),
        ]
        self.sup = Supervisor(
            subscribers=subscribers if observed else (),
            log_failures=False,
            loop_block_threshold=None,
            **options,
        )
        self.handles, self.specs, self.policies = [], {}, {}
        self.canceled, self.paused = set(), set()
        self.updates = defaultdict(list)
        self.waiters = []
        self.shutdown_seen_at = None
        self.clock_was_set = False
        self.needed = {}
        for name, (mode, steps, options) in NEEDED.items():
            self.needed[name] = self._spec((mode, False, steps, options | {"name": name}))

    async def play(self, operations, ending):
        # A critical task's failure would cancel the block's body, and so this method.
        in_block = ending == "leave_block" and "'critical': True" not in repr(operations)
        await (self.sup.__aenter__() if in_block else self.sup.start())
        stopwatch = asyncio.ensure_future(self._time_the_shutdown()) if self.observed else None
        for name, *arguments in operations:
            with suppress(CapacityError, DuplicateTaskError, NotRunningError):
                if pending := getattr(self, name)(*arguments):
                    await pending
            invariants.at_any_moment(self)
        self.unreliable.flowing.set()
        if ending == "cancel_all":
            for waiter in self.waiters:
                waiter.cancel()
            await asyncio.sleep(0)
            for handle in self.sup.tasks():
                self._cancel(handle)
            await self._until_abandoned_code_has_ended()
            await leaks.when_idle(self)
        began, allowance = now(), 0
        with suppress(CriticalTaskError):
            if in_block:  # It waits half a grace for each job's turn, at most.
                allowance = self.options["grace"] / 2 * len(self.sup.tasks())
                await self.sup.__aexit__(None, None, None)
            invariants.check_report(self, await self.sup.shutdown())
        self.shutdown_took = await stopwatch if stopwatch else now() - began - allowance
        await self._until_abandoned_code_has_ended()
        await leaks.when_idle(self)
        await invariants.at_the_end(self)

    def is_threaded(self, task_id):
        return self.specs[task_id][1]

    def has_active_threads(self):
        """Whether a pool thread may be at work. One can be, before and after the body's own log."""
        return any(h.state != "finished" and self.is_threaded(h.id) for h in self.handles)

    async def _time_the_shutdown(self):
        times = {}
        async for event in self.sup.events(1_000_000):
            times[event.kind] = asyncio.get_running_loop().time()
            if event.kind == "shutdown_requested":
                self.unreliable.flowing.set()  # Or each such run would wait out the drain.
        return times["supervisor_stopped"] - times["shutdown_requested"]

    async def _until_abandoned_code_has_ended(self):
        for _ in range(20):
            for handle in self.sup.tasks():  # Children that were spawned meanwhile.
                self._cancel(handle)
            await asyncio.sleep(1)
        if self.has_active_threads():  # Virtual time does not wait for an abandoned thread.
            await eventually_async(lambda: not self.has_active_threads())
            await asyncio.sleep(1)

    def _spec(self, drawn):
        mode, threaded, steps, options = drawn
        schedule = {"periodic": (2,), "cron": ("*/5 * * * * *",)}.get(mode, ())
        if "around" in options:
            # Inside a wrapper a survivor is an inner coroutine, which close() drops.
            wrapper = None if "survive" in steps else make_wrapper(self.log, options["around"])
            options = options | {"around": wrapper}
        options = options | {
            "needs": [self.needed[name] for name in options.get("needs", ())],
            "limits": [LIMITS[name] for name in options.get("limits", ())],
        }
        return getattr(TaskSpec, mode)(make_body(self, threaded, steps), *schedule, **options)

    def _keep(self, handle, drawn):
        self.specs[handle.id] = drawn
        self.handles.append(handle)
        for needed in self.sup.tasks() if "needs" in drawn[3] else ():
            if needed.name in NEEDED and needed.id not in self.specs:
                mode, steps, options = NEEDED[needed.name]
                self.specs[needed.id] = mode, False, steps, options
                self.handles.append(needed)

    def _pick(self, index):
        active = [handle for handle in self.handles if handle.outcome is None] or self.handles
        if not active:
            raise NotRunningError
        return active[-1 - index % len(active)]

    def _background(self, coroutine):
        self.waiters.append(asyncio.ensure_future(coroutine))

    def add(self, drawn):
        self._keep(self.sup.add(self._spec(drawn)), drawn)

    def add_several(self, drawn, count):
        for _ in range(count):
            self.add(drawn)

    def queue_up(self, slot):
        for _ in range(3):
            self.submit(("once", False, ["ok"], {}), slot, "queue")

    def add_child(self, group, parent, drawn):
        """From a thread, the loop adds it, so that the loop sees it in `handles` at once."""

        def add():
            labels = {"labels": dict(parent.labels)}
            self._keep(handle := group.add(self._spec(drawn)), (*drawn[:3], drawn[3] | labels))
            self.log.children[parent.task_id].append(handle)

        parent.call_on_loop(add) if self.is_threaded(parent.task_id) else add()

    def add_when_ready(self, drawn):
        async def wait_and_add():
            with suppress(DuplicateTaskError, NotRunningError):
                self._keep(await self.sup.add_when_ready(self._spec(drawn)), drawn)

        self._background(wait_and_add())

    def submit(self, drawn, slot, policy):
        handle = self.sup.submit(self._spec(drawn), slot=slot, policy=policy)
        self._keep(handle, drawn)
        self.policies[handle.id] = policy

    def cancel(self, index):
        self._cancel(self._pick(index))

    def _cancel(self, handle):
        if handle.cancel():
            assert handle.id not in self.canceled
            self.canceled.add(handle.id)

    def steer(self, index, method):
        handle = self._pick(index)
        allowed = method != "cancel_attempt" or handle.info().mode.long_lived
        if allowed and getattr(handle, method)() and method == "pause":
            self.paused.add(handle.id)

    def resume(self, index, delay):
        held = [handle for handle in self.handles if handle.id in self.paused]
        handle = held[index % len(held)] if held else self._pick(index)
        if handle.resume(delay):
            self.paused.remove(handle.id)

    def update(self, index, changes):
        handle = self._pick(index)
        mode = handle.info().mode
        allowed = {"timeout": True, "max_retries": mode != "once", "every": mode == "periodic"}
        changes = {keyword: value for keyword, value in changes.items() if allowed[keyword]}
        if handle.update(**changes):
            self.updates[handle.id].append(changes)

    def wait(self, index, what, patience):
        handle = self._pick(index)
        if not self.observed and what in ("next_attempt", "events"):  # Both open a stream.
            what = "outcome"

        async def wait():
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    if what == "outcome":
                        assert await handle is handle.outcome
                    elif what == "next_attempt":
                        assert (await handle.next_attempt()).task_id == handle.id
                    elif what == "events":
                        assert [event async for event in handle.events(2)][
                            -1
                        ].kind == "task_finished"
                    else:
                        await self.sup.join()

        self._background(wait())

    def turn(self):
        return asyncio.sleep(0)

    async def advance(self, seconds):
        await asyncio.sleep(seconds + 0.0137)  # An odd amount, so that nothing is due just now.
        await invariants.when_settled(self)

    def disturb(self, how):
        if how.startswith("clock"):
            self.clock_was_set = True
            testing.step_wall_clock(3600 if how == "clock_forward" else -20)
        elif how.endswith("stall") and self.sup.stats().running:
            (self.unreliable.flowing.clear if how == "stall" else self.unreliable.flowing.set)()
        elif how == "look":
            self.sup.health(), self.sup.slots(), list(self.registry.collect())
        elif how == "shutdown":
            self.sup.request_shutdown()

"""Carries out a plan's operations on a real supervisor."""

import asyncio
import threading
from collections import defaultdict
from contextlib import suppress
from contextvars import copy_context
from functools import cached_property
from itertools import count

from prometheus_client import CollectorRegistry

from model import invariants, leaks, promises
from model.bodies import LIVE_VARIABLE, PLAIN_VARIABLE, CallLog, make_body, make_wrapper
from model.leaders import RIVAL, Database, MemoryLeader, in_real_time
from model.outside import Sendable
from model.plans import LIMITS, NEEDED, PATIENCE, Drawn
from support import eventually_async
from support.bodies import now
from taskglass import (
    Backoff,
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

EVENT_OF = {
    "cancel": "cancel_requested",
    "cancel_attempt": "cancel_requested",
    "pause": "task_paused",
    "resume": "task_resumed",
    "run_now": "run_requested",
}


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

    def __init__(self, plan, *, observed):
        self.plan = plan
        self.options = plan.options
        self.observed = observed
        self.database = Database()
        self.leader = MemoryLeader(self.database) if plan.has_leader else None
        self.log = CallLog()
        self.recorder = testing.Recorder()
        self.unreliable = Unreliable()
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
            leader=self.leader,
            **plan.options,
        )
        self.handles = []
        self.specs = {}
        self.policies = {}
        self.canceled = set()
        self.paused = set()
        self.resumed = set()
        self.updates = defaultdict(list)
        self.requests = defaultdict(list)  # By task id: what somebody with a name has asked for.
        self.ranked = {}  # By task id: when each job was added whose place in the queue is known.
        self.waiters = []
        self.leaving = None  # When the block was left, and the jobs that were active then.
        self.started_at_ctrl_c = None
        self._with_threads = []
        self._numbers = count()
        self._lock_was_taken = False
        self.shutdown_seen_at = None
        self.clock_was_set = False
        self.needed = {}
        for name, drawn in NEEDED.items():
            self.needed[name] = self._spec(drawn._replace(options=drawn.options | {"name": name}))

    async def play(self):
        operations = self.plan.operations
        ending = self.plan.ending
        # A critical task's failure would cancel the block's body, and so this method.
        in_block = ending == "leave_block" and "'critical': True" not in repr(operations)
        await (self.sup.__aenter__() if in_block else self.sup.start())
        if self.leader:
            await self.move_lock(to_us=True)
        stopwatch = None
        if self.observed:
            stopwatch = asyncio.ensure_future(self._time_the_shutdown(self.sup.events(1_000_000)))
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
        with suppress(CriticalTaskError):
            began = now()
            if in_block:  # Some jobs never end.
                self._note_leaving()
                impatient = self.log.loop.call_later(PATIENCE, self.sup.request_shutdown)
                await self.sup.__aexit__(None, None, None)
                impatient.cancel()
                began += PATIENCE
            elif ending == "ctrl_c":
                self.started_at_ctrl_c = (
                    None if self.has_active_threads() else self.log.calls.total()
                )
                self.sup.request_shutdown(start_due=False)
            invariants.check_report(self, await self.sup.shutdown())
        self.shutdown_took = await stopwatch if stopwatch else now() - began
        await self._until_abandoned_code_has_ended()
        await leaks.when_idle(self)
        await invariants.at_the_end(self)

    def _note_leaving(self):
        if self.observed and self.sup.stats().running:
            wall_time = testing.wall_clock().timestamp()
            infos = [handle.info() for handle in self.handles if handle.outcome is None]
            jobs = [
                info
                for info in infos
                if not info.mode.long_lived
                and self.specs[info.id].options.get("on_shutdown") != "interrupt"
            ]
            self.leaving = wall_time, jobs

    @cached_property
    def shutdown_event(self):
        [event] = self.recorder.find("shutdown_requested")
        return event

    def may_have_lost_lock(self, task_id):
        return self._lock_was_taken and "singleton" in self.specs[task_id].options

    def is_threaded(self, task_id):
        return self.specs[task_id].run_in != "loop"

    def has_active_threads(self):
        """Whether a thread may be changing tasks, as one does before and after the body's log."""
        self._with_threads = [h for h in self._with_threads if h.state != "finished"]
        return bool(self._with_threads)

    async def _time_the_shutdown(self, events):
        times = {}
        async for event in events:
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

    def _spec(self, drawn, plain_value=None):
        schedule = {"periodic": (2,), "cron": ("*/5 * * * * *",)}.get(drawn.mode, ())
        options = drawn.options | {
            "needs": [self.needed[name] for name in drawn.options.get("needs", ())],
            "limits": [LIMITS[name] for name in drawn.options.get("limits", ())],
        }
        # Inside a wrapper a survivor is an inner coroutine, which close() drops. And a child
        # enters `around` itself.
        how = options.pop("around", None)
        if wrapped := bool(how) and "survive" not in drawn.steps and drawn.run_in != "process":
            options["around"] = make_wrapper(self.log, how)
        body = make_body(self, drawn, wrapped=wrapped, plain_value=plain_value)
        if drawn.run_in == "process":
            body = Sendable(body)
            options["run_in"] = "process"
        return getattr(TaskSpec, drawn.mode)(body, *schedule, **options)

    def _admit(self, method, drawn, **keywords):
        """Call `add` or its like, with a context that holds a plain value and a live object."""
        options = dict(drawn.options)
        value = next(self._numbers)
        for key in options.keys() & {"labels", "priority"} if drawn.at_add else ():
            keywords[key] = options.pop(key)
        if drawn.quota_cost is not None:
            keywords["cost"] = {LIMITS["quota"]: drawn.quota_cost}
        carried = value if drawn.mode in ("once", "restartable") else None
        spec = self._spec(drawn._replace(options=options), carried)
        context = copy_context()
        context.run(PLAIN_VARIABLE.set, value)
        context.run(LIVE_VARIABLE.set, self)
        return context.run(method, spec, **keywords)

    def _keep(self, handle, drawn):
        self.specs[handle.id] = drawn
        self.handles.append(handle)
        if drawn.run_in != "loop" or "singleton" in drawn.options:
            self._with_threads.append(handle)
        for needed in self.sup.tasks() if "needs" in drawn.options else ():
            if needed.name in NEEDED and needed.id not in self.specs:
                self.specs[needed.id] = NEEDED[needed.name]
                self.handles.append(needed)

    def _pick(self, index):
        active = [handle for handle in self.handles if handle.outcome is None] or self.handles
        if not active:
            raise NotRunningError
        return active[-1 - index % len(active)]

    def _background(self, coroutine):
        self.waiters.append(asyncio.ensure_future(coroutine))

    def add(self, drawn):
        self._keep(self._admit(self.sup.add, drawn), drawn)

    def add_several(self, drawn, times):
        for _ in range(times):
            self.add(drawn)

    def add_ranked(self, priorities):
        for priority in priorities:
            options = {"name": "ranked", "priority": priority}
            self.add(Drawn("once", ["sleep"], options, at_add=len(self.handles) % 2 == 0))
            self.ranked[self.handles[-1].id] = self.log.loop.time()

    def fail_often(self, times):
        retries = {"max_retries": times - 1, "backoff": Backoff.constant(0.01)}
        self.add(Drawn("restartable", ["fail"], {"name": promises.FAILING_NAME, **retries}))

    def queue_up(self, slot):
        for _ in range(3):
            self.submit(Drawn("once", ["ok"], {}), slot, "queue")

    def add_child(self, group, parent, drawn):
        """From a thread, the loop adds it, so that the loop sees it in `handles` at once."""

        def add():
            labels = {"labels": dict(parent.labels)}
            handle = self._admit(group.add, drawn)
            self._keep(handle, drawn._replace(options=drawn.options | labels))
            self.log.children[parent.task_id].append(handle)

        add() if threading.current_thread() is threading.main_thread() else parent.call_on_loop(add)

    def add_when_ready(self, drawn):
        async def wait_and_add():
            with suppress(DuplicateTaskError, NotRunningError):
                self._keep(await self.sup.add_when_ready(self._spec(drawn)), drawn)

        self._background(wait_and_add())

    def submit(self, drawn, slot, policy):
        handle = self._admit(self.sup.submit, drawn, slot=slot, policy=policy)
        self._keep(handle, drawn)
        self.policies[handle.id] = policy

    def cancel(self, index, by):
        self._cancel(self._pick(index), by)

    def _request(self, handle, method, by, *arguments):
        if (accepted := getattr(handle, method)(*arguments, by=by)) and by:
            self.requests[handle.id].append((EVENT_OF[method], by))
        return accepted

    def _cancel(self, handle, by=None):
        if self._request(handle, "cancel", by):
            assert handle.id not in self.canceled
            self.canceled.add(handle.id)

    def steer(self, index, method, by):
        handle = self._pick(index)
        allowed = method != "cancel_attempt" or handle.info().mode.long_lived
        if allowed and self._request(handle, method, by) and method == "pause":
            self.paused.add(handle.id)
            self.ranked.pop(handle.id, None)

    def resume(self, index, delay, by):
        held = [handle for handle in self.handles if handle.id in self.paused]
        handle = held[index % len(held)] if held else self._pick(index)
        if self._request(handle, "resume", by, delay):
            self.paused.remove(handle.id)
            self.resumed.add(handle.id)

    def update(self, index, changes):
        handle = self._pick(index)
        mode = handle.info().mode
        allowed = {"timeout": True, "max_retries": mode != "once", "every": mode == "periodic"}
        changes = {keyword: value for keyword, value in changes.items() if allowed[keyword]}
        if handle.update(**changes):
            self.updates[handle.id].append(changes)
        assert not handle.update(**changes)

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

    async def move_lock(self, to_us):
        def check():
            stats = self.sup.stats()
            assert stats.leader == to_us or not stats.running

        with self.database.mutex:
            if not (to_us and self.leader.holds):
                self.database.holder = None if to_us else RIVAL
        self._lock_was_taken |= not to_us
        await in_real_time(check)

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

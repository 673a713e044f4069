"""What must hold, judged by the public API alone. The numbers are those of docs/architecture.md."""

import asyncio
import math
import re
import time
from collections import Counter, defaultdict

from model import promises
from model.bodies import RETRY_AFTER
from model.plans import LIMITS
from support.bodies import now
from taskglass import ATTEMPT_ENDINGS, testing

THREAD_WAIT = 10  # Real seconds for which a pool thread may keep the snapshots apart.
LOOP_TURNS = 5  # Enough for an attempt that has its permit to begin.
BUSY = ("running", "stopping")
PASSING = (None, "concurrency")  # One that is launched may still be counted as held.
STORY = re.compile(r"A(S[^SAFE]*E|[^SAFE])*F")  # Added, whole attempts, finished.
LETTERS = {"task_added": "A", "attempt_started": "S", "task_finished": "F"} | dict.fromkeys(
    ATTEMPT_ENDINGS, "E"
)


def at_any_moment(world):
    racing = world.has_active_threads()
    stats = world.sup.stats()
    assert not world.log.faults  # 2
    assert stats.active == sum(stats.states.values()) <= world.options["max_tasks"]  # 3
    for queue in stats.subscribers.values():  # 6
        assert queue.offered == queue.delivered + queue.dropped + queue.depth
        assert queue.depth <= queue.capacity
    _check_no_internal_error(world)
    if not stats.running:  # 7
        if world.shutdown_seen_at is None:
            world.shutdown_seen_at = now()
        elif now() > world.shutdown_seen_at + world.options["grace"] + 1:
            assert all(handle.outcome for handle in world.handles)
    # A pool thread can change a task between two reads. The loop stands still meanwhile, so a
    # true inconsistency does not go away.
    deadline = time.monotonic() + THREAD_WAIT
    while True:
        try:
            return _check_snapshots_agree(world, stats)
        except AssertionError:
            # So can the watchdog, or the thread of a withdrawn attempt: both launch what is ready.
            racing = racing or world.sup.stats().names != stats.names
            if not racing or time.monotonic() > deadline:
                raise
        time.sleep(0.001)
        racing = world.has_active_threads()
        stats = world.sup.stats()


def _check_no_internal_error(world):
    reasons = world.sup.health().reasons
    assert not any("internal error" in reason.lower() for reason in reasons), reasons


def _check_snapshots_agree(world, stats):
    slots = world.sup.slots()
    states = {h: state for h in world.handles if (state := h.state) != "finished"}
    assert +Counter(stats.states) == Counter(states.values())  # 8
    assert stats.busy_slots == len(slots)
    limits = defaultdict(list)
    with_permits = 0
    in_processes = 0
    shares = []
    for handle, state in states.items():
        if handle.slot and state != "queued":  # 2
            assert handle.slot in slots and slots[handle.slot].owner == handle.id
        assert not (handle.id in world.paused and state in ("ready", "backoff", "scheduled"))
        mode, _, options, run_in, *_ = world.specs[handle.id]
        assert (run_in, state) != ("process", "abandoned")
        assert (handle.stack() is not None) == (state in (*BUSY, "abandoned"))
        if state in (*BUSY, "abandoned"):
            shares += [_share_of(LIMITS[n], handle.labels) for n in options.get("limits", ())]
        if state in BUSY and mode != "worker":
            limits[handle.name].append(options.get("max_concurrent", 1000))
            in_processes += run_in == "process"
            with_permits += (handle.id, world.log.calls[handle.id]) not in world.log.overdrawn
    assert with_permits <= (world.options["max_concurrent"] or 1000)  # 3
    for (name, _), running in Counter(shares).items():
        assert running <= (LIMITS[name].concurrent or 1000)
    assert in_processes <= world.options["max_processes"]
    held = Counter((h.name, by) for h in states if (by := h.info().held_by) not in PASSING)
    counted = {(name, by): n for name, each in stats.names.items() for by, n in each.held.items()}
    assert held == {key: n for key, n in counted.items() if key[1] not in PASSING}  # 8
    for of_one_name in limits.values():
        assert all(limit >= place for place, limit in enumerate(sorted(of_one_name), 1))


async def once_started(world, check):
    """Run the check until attempts that are on their way have begun. No virtual time passes."""
    deadline = time.monotonic() + THREAD_WAIT
    turns = 0
    while True:
        racing = world.has_active_threads()
        try:
            return check()
        except AssertionError:
            turns += not racing
            if turns > LOOP_TURNS or time.monotonic() > deadline:
                raise
        time.sleep(0.001 if racing else 0)
        await asyncio.sleep(0)


async def when_settled(world):  # 3
    await once_started(world, lambda: _check_nothing_waits_needlessly(world))


def _check_nothing_waits_needlessly(world):
    if not world.sup.stats().running:
        return
    infos = [handle.info() for handle in world.handles if handle.state != "finished"]
    slots = world.sup.slots()
    wall_time = testing.wall_clock().timestamp()
    with_permits = [i for i in infos if i.state in BUSY and i.mode != "worker"]
    busy = Counter(i.name for i in with_permits)
    with_permits = [
        i for i in with_permits if i.id not in world.log.waiting or i.state != "running"
    ]
    pools = Counter(world.specs[i.id].run_in for i in with_permits if i.id in world.log.inside)
    sizes = {"thread": world.options["max_threads"], "process": world.options["max_processes"]}
    promises.check_failing_name(world)
    for info in infos:
        if info.state == "ready" and ":" in (info.held_by or ""):
            assert _is_rightly_held(world, info, infos), info
        elif info.state == "ready":
            assert info.held_by, info
            limit = world.specs[info.id].options.get("max_concurrent")
            run_in = world.specs[info.id].run_in
            held_by_name = limit is not None and busy[info.name] >= limit
            held_by_pool = pools[run_in] >= sizes.get(run_in, math.inf)
            held_by_total = len(with_permits) >= (world.options["max_concurrent"] or 1000)
            abandoned = sum((i.name, i.state) == (info.name, "abandoned") for i in infos)
            held_back = abandoned >= world.options["max_threads"]
            assert held_by_name or held_by_pool or held_by_total or held_back, info
        elif info.state in ("backoff", "scheduled"):
            assert info.next_start >= wall_time - 0.02, info
        elif info.state == "queued":
            assert info.slot in slots and info.id in slots[info.slot].queued
        elif info.state == "standby":
            assert info.singleton and not world.leader.holds, info
        assert (info.state == "paused") <= (info.id in world.paused), info


def _share_of(limit, labels):
    return limit.name, (labels or {}).get(limit.by)


def _is_rightly_held(world, info, infos):
    why, _, name = info.held_by.partition(":")
    if why == "need":
        active = [i for i in infos if i.name == name and i.outcome is None]
        serving = any(i.state == "running" and i.id in world.log.serving for i in active)
        return name in info.needs and active and not serving
    limit = LIMITS[name]
    sharing = [
        handle
        for handle in world.handles
        if name in world.specs[handle.id].options.get("limits", ())
        and _share_of(limit, handle.labels) == _share_of(limit, info.labels)
    ]
    running = sum(handle.state in (*BUSY, "abandoned") for handle in sharing)
    if why == "rate":
        since = asyncio.get_running_loop().time() - limit.per - 0.26
        costs = {handle: world.specs[handle.id].cost_for(name) for handle in sharing}
        used = sum(costs[h] for h in sharing for at in world.log.starts[h.id] if at > since)
        return used + max(costs[h] for h in sharing if h.state == "ready") > limit.rate
    if why == "pause":
        left = info.held_until - testing.wall_clock().timestamp()
        return limit.pause_on_retry_after and -0.02 <= left <= RETRY_AFTER + 0.02
    if why == "limit":
        return running == limit.concurrent
    is_open = (_share_of(limit, info.labels)[1] or "") in world.sup.stats().limits[name].open_values
    return is_open or running >= limit.trip_after


def check_report(world, report):
    """Every job that the shutdown cut short is there to be saved, and none that completed."""
    jobs = [h for h in world.handles if h.id not in world.canceled and not h.info().mode.long_lived]
    jobs = [h for h in jobs if h.outcome.kind != "completed"]
    undone = Counter((job.name, job.slot, job.attempts) for job in report.undone)
    runs = [h for h in world.handles if h.id not in world.canceled and h.info().mode == "cron"]
    assert undone <= Counter((h.name, h.slot, h.outcome.attempts) for h in jobs + runs)
    refused = sum(h.outcome.rejection == "shutting_down" for h in jobs)
    assert len(report.undone) >= min(report.unfinished, world.options["max_tasks"])
    assert report.unfinished >= refused


async def at_the_end(world):
    _check_no_internal_error(world)
    assert not world.log.faults
    assert world.shutdown_took <= world.options["grace"] + 1  # 7
    assert world.started_at_ctrl_c in (None, world.log.calls.total())
    last_events = {}
    for handle in world.handles:
        (last_events[handle.id],) = [event async for event in handle.events()]
        _check_outcome(world, handle, last_events[handle.id])
        _check_protection(world, handle)
        promises.check_undone(world, handle, last_events[handle.id])
    assert len({event.seq for event in last_events.values()}) == len(world.handles)  # 5
    _check_slot_order(world)
    _check_rates(world)
    promises.check_priorities(world)
    if world.observed:
        _check_events(world, last_events)


def _check_outcome(world, handle, last):  # 1
    outcome = handle.outcome
    info = handle.info()
    assert (last.kind, last.task_id, last.task, last.mode, last.slot) == (
        ("task_finished", handle.id, handle.name, info.mode, handle.slot)
    )
    assert (
        (outcome.kind, outcome.rejection, outcome.attempts)
        == (last.outcome, last.rejection, last.attempt)
        == (info.outcome, info.rejection, info.attempts)
    )
    assert (info.state, info.started_at, info.next_start) == ("finished", None, None)
    assert outcome.attempts == world.log.calls[handle.id]
    assert (last.labels or {}) == info.labels == world.specs[handle.id].options.get("labels", {})
    if handle.id in world.canceled:
        assert outcome.kind in ("canceled", "force_aborted") or outcome.rejection == "removed"
    if outcome.ok:
        assert world.log.returned[handle.id]
        assert not info.mode.long_lived
    if outcome.kind in ("failed", "fatal"):
        assert outcome.error is not None
        assert last.error.type == info.last_error.type
    given = world.specs[handle.id].options
    retries = given.get("max_retries", 0 if info.mode == "once" else None)
    updated = any("max_retries" in changes for changes in world.updates[handle.id])
    may_restart = "needs" in given and retries != 0
    if not info.mode.long_lived and retries is not None and not (updated or may_restart):
        assert outcome.attempts <= retries + 1


def _check_protection(world, handle):
    """Only a timeout or a force-abort gets into `protect()`, and neither comes before its time."""
    if world.may_have_lost_lock(handle.id):  # That gets in too.
        return
    given = [world.specs[handle.id].options, *world.updates[handle.id]]
    timeouts = [each.get(key) for each in given for key in ("timeout", "heartbeat_timeout")]
    earliest = min([world.options["grace"], *filter(None, timeouts)])
    for attempt, seconds in world.log.interrupted[handle.id].items():
        # A shutdown's grace may have begun before the attempt did.
        aborted = (handle.outcome.kind, handle.outcome.attempts) == ("force_aborted", attempt)
        assert aborted or seconds >= earliest - 0.002, "a cancel got into a protected block"


def _check_events(world, last_events):
    events = world.recorder.events
    assert [event.seq for event in events] == list(range(1, len(events) + 1))  # 5
    assert world.unreliable.seqs == sorted(set(world.unreliable.seqs))
    queue = world.sup.stats().subscribers["Unreliable"]  # 6
    assert (queue.offered, queue.delivered, queue.depth) == (
        len(events),
        len(world.unreliable.seqs),
        0,
    )
    _check_counters(world, events)
    if world.leaving:
        promises.check_leaving(world, events)
    # These report a singleton's earlier attempt once more, as the next leader would.
    events = [event for event in events if event.detail != "inherited"]
    stories = defaultdict(list)
    for event in events:
        if event.task_id:
            stories[event.task_id].append(event)
    assert stories.keys() == world.specs.keys()
    for task_id, story in stories.items():
        assert story[-1]._replace(time_ns=0) == last_events[task_id]._replace(time_ns=0)  # 1
        _check_story(world, task_id, story)
        promises.check_story(world, task_id, story)
    _check_limits(world, events)
    _check_needs(world, events)
    _check_shared_limits(world, events)
    _check_pauses(world, events)
    _check_shutdown(world, events)
    promises.check_singletons_start_only_in_a_leader(world, events)


def _check_story(world, task_id, story):  # 1
    assert STORY.fullmatch("".join(LETTERS.get(event.kind, ".") for event in story)), story
    held = False
    lost_lock = world.may_have_lost_lock(task_id)
    for event in story:
        if event.kind in ("task_paused", "task_resumed"):
            held = event.kind == "task_paused"
        held |= event.kind == "cancel_requested" and event.detail != "attempt"
        assert not (held and event.kind == "attempt_started"), story
        if event.kind in ATTEMPT_ENDINGS and event.attempt in world.log.interrupted[task_id]:
            assert event.kind in ("attempt_timed_out", "attempt_aborted") or lost_lock, story
        if event.kind in ATTEMPT_ENDINGS and (task_id, event.attempt) in world.log.unwrapped_early:
            assert event.kind == "attempt_aborted", story


def _check_limits(world, events):  # 3
    running = {}
    attempts = {}
    with_threads = {handle.name for handle in world.handles if world.is_threaded(handle.id)}
    for event in events:
        if event.mode != "worker" and event.kind in ATTEMPT_ENDINGS:
            del running[event.task_id]
        elif event.mode != "worker" and event.kind == "attempt_started":
            attempts[event.task_id] = event.attempt
            own_limit = world.specs[event.task_id].options.get("max_concurrent", 1000)
            running[event.task_id] = event.task, own_limit
            lenders = sum((each, attempts[each]) in world.log.overdrawn for each in running)
            assert len(running) - lenders <= (world.options["max_concurrent"] or 1000)
            limits = sorted(limit for name, limit in running.values() if name == event.task)
            # Each was let in under its own limit, but a thread may begin after one let in later.
            assert all(limit >= place for place, limit in enumerate(limits, 1))
            assert event.task in with_threads or len(limits) <= own_limit


def _check_rates(world):  # 3
    starts = defaultdict(list)
    for handle in world.handles:
        for name in world.specs[handle.id].options.get("limits", ()):
            if LIMITS[name].rate and not world.is_threaded(handle.id):  # A thread logs it late.
                cost = world.specs[handle.id].cost_for(name)
                starts[_share_of(LIMITS[name], handle.labels)] += world.log.starts[handle.id] * cost
    for (name, _), times in starts.items():
        limit = LIMITS[name]
        times = sorted(times)
        assert all(b >= a + limit.per for a, b in zip(times, times[limit.rate :], strict=False))


def _check_pauses(world, events):  # 3
    """Attempts that were launched before a pause may begin just after, but no others."""
    asked_at = {}
    for event in events:
        if event.kind not in ("attempt_started", "attempt_failed") or world.clock_was_set:
            continue
        for name in world.specs[event.task_id].options.get("limits", ()):
            share = _share_of(LIMITS[name], event.labels)
            if event.kind == "attempt_started" and share in asked_at:
                assert not 0.1 < (event.time_ns - asked_at[share]) / 1e9 < RETRY_AFTER - 0.01, event
            elif LIMITS[name].pause_on_retry_after and event.error and _is_throttled(event.error):
                asked_at[share] = event.time_ns


def _is_throttled(error):
    return (error.type, error.message) == ("TaskError", "throttled")


def _check_needs(world, events):  # 9
    ready = set()
    for event in events:
        if event.kind == "readiness_changed":
            assert (event.task in ready) == (event.detail == "not_ready")
            ready ^= {event.task}
        elif event.kind == "attempt_started":
            assert ready.issuperset(world.specs[event.task_id].options.get("needs", ())), event


def _check_shared_limits(world, events):  # 3
    """Attempts that were launched before a breaker opened may begin after, but no others."""
    running = Counter()
    failures = Counter()
    opened = {}
    for event in events:
        if event.kind == "breaker_changed":
            share = _share_of(LIMITS[event.limit], event.labels)
            assert event.detail != "open" or failures[share] >= LIMITS[event.limit].trip_after
            opened[share] = event if event.detail == "open" else None
        elif event.kind == "attempt_started" or event.kind in ATTEMPT_ENDINGS:
            for name in world.specs[event.task_id].options.get("limits", ()):
                share = _share_of(LIMITS[name], event.labels)
                running[share] += 1 if event.kind == "attempt_started" else -1
                assert running[share] <= (LIMITS[name].concurrent or 1000)
                if event.kind == "attempt_started" and opened.get(share):
                    assert event.time_ns - opened[share].time_ns < 1e8 or world.clock_was_set
                elif event.kind == "attempt_succeeded" and share not in opened:
                    failures[share] = 0
                elif event.kind not in ("attempt_started", "attempt_canceled"):
                    fatal = event.error and event.error.type == "FatalError"
                    counts = not fatal or LIMITS[name].trip_on is not None
                    failures[share] += event.error is not None and counts


def _check_slot_order(world):
    added = {handle.id: index for index, handle in enumerate(world.handles)}
    for firsts in world.log.slot_order.values():
        queued = [added[task_id] for task_id in firsts if world.policies[task_id] != "replace"]
        assert queued == sorted(queued)


def _check_shutdown(world, events):  # 7
    assert events[-1].kind == "supervisor_stopped"
    for event in events[events.index(world.shutdown_event) :]:
        assert event.kind != "retry_scheduled"
        assert event.kind != "attempt_started" or (event.attempt == 1 and not event.mode.long_lived)


def _check_counters(world, events):
    counted = Counter()
    for family in world.registry.collect():
        for sample in family.samples:
            label = (
                sample.labels.get("outcome")
                or sample.labels.get("result")
                or sample.labels.get("reason")
            )
            counted[sample.name.removeprefix("taskglass_"), sample.labels.get("task"), label] += (
                sample.value
            )
    expected = Counter(("tasks_finished_total", h.name, h.outcome.kind) for h in world.handles)
    expected += Counter(
        ("tasks_rejected_total", h.name, h.outcome.rejection)
        for h in world.handles
        if h.outcome.rejection
    )
    expected += Counter(
        ("attempts_total", e.task, ATTEMPT_ENDINGS[e.kind])
        for e in events
        if e.kind in ATTEMPT_ENDINGS
    )
    expected += Counter(
        ("retries_total", e.task, None) for e in events if e.kind == "retry_scheduled"
    )
    exact = ("tasks_finished_total", "tasks_rejected_total", "attempts_total", "retries_total")
    assert {key: value for key, value in counted.items() if value and key[0] in exact} == expected
    attempts = sum(value for key, value in counted.items() if key[0] == "attempts_total")
    assert attempts == world.log.calls.total() + sum(e.detail == "inherited" for e in events)

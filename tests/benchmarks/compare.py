"""Runs each pair of sides in turn, and prints the peer's cost over ours."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import company, floors, jobs, otlp_metrics, telemetry
from benchmarks.work import Work, run
from taskglass import Subscriber

PLAIN = ("returns", "awaits", "fail")
THREADED = ("plain", "sleeps", "plain_fail")


class Case(NamedTuple):
    key: str
    peer_name: str
    ours: Callable
    peer: Callable
    bodies: tuple[str, ...]
    on_loop_too: bool = False
    largest: int | None = None  # Past this size our side drops events, so a run would not count.


PER_TURN = {"steady": 1, "steady-ten": 10}  # How many jobs are added in each turn of the loop.

CASES = [
    *(
        Case(
            key,
            "aiojobs",
            partial(jobs.our_steady, per_turn=per_turn),
            partial(jobs.aiojobs_steady, per_turn=per_turn),
            PLAIN,
        )
        for key, per_turn in PER_TURN.items()
    ),
    Case("burst", "aiojobs", jobs.our_burst, jobs.aiojobs_burst, PLAIN),
    Case(
        "limited",
        "aiojobs",
        partial(jobs.our_burst, limit=100),
        partial(jobs.aiojobs_burst, limit=100),
        PLAIN,
    ),
    Case("one-by-one", "aiojobs", jobs.our_one_by_one, jobs.aiojobs_one_by_one, PLAIN),
    Case(
        "retries",
        "tenacity",
        jobs.our_retries,
        jobs.tenacity_retries,
        ("succeeds", "succeeds_later", "fails_once"),
    ),
    *(
        Case(
            key,
            "aiolimiter",
            partial(company.our_rate, binds=binds),
            partial(company.aiolimiter_rate, binds=binds),
            PLAIN[:2],
        )
        for key, binds in (("rate", True), ("rate-not-reached", False))
    ),
    Case("threads", "to_thread", jobs.our_burst, jobs.to_thread_burst, THREADED),
    Case(
        "threads-one-by-one", "to_thread", jobs.our_one_by_one, jobs.to_thread_one_by_one, THREADED
    ),
    Case("periodic", "APScheduler", jobs.our_periodic, jobs.apscheduler_periodic, PLAIN[:2]),
    Case(
        "logged",
        "aiojobs",
        telemetry.our_logged_failures,
        telemetry.aiojobs_logged_failures,
        ("fail",),
        largest=Subscriber.capacity,
    ),
    Case(
        "prometheus",
        "inline",
        partial(telemetry.ours, everything=False),
        partial(telemetry.inline, everything=False),
        PLAIN,
    ),
    Case("otlp-metrics", "inline", otlp_metrics.ours, otlp_metrics.inline, PLAIN, on_loop_too=True),
    Case(
        "exporters",
        "inline",
        partial(telemetry.ours, everything=True),
        partial(telemetry.inline, everything=True),
        PLAIN,
        on_loop_too=True,
    ),
    Case(
        "same-detail",
        "inline",
        partial(telemetry.ours, everything=True),
        partial(telemetry.inline, everything=True, same_detail=True),
        PLAIN,
        on_loop_too=True,
    ),
]
FLOORS = {
    **{key: partial(floors.steady, per_turn=per_turn) for key, per_turn in PER_TURN.items()},
    **dict.fromkeys(("burst", "limited", "logged", "prometheus", "exporters"), floors.burst),
    "one-by-one": floors.one_by_one,
    "retries": floors.retries,
    "periodic": floors.periodic,
}


def measure(side, size, body, loop_factory):
    work = Work(size, body)
    run(side(work), loop_factory)
    assert work.calls == size, f"{side} ran {work.calls} of {size} tasks"
    return work


def compare(case, size, body, loop_factory, rounds=None):
    if size > (case.largest or size):
        print(f"{case.key:30} {body:15} {size:>7,}   void: more than the default queue holds")
        return
    rounds = rounds or (21 if size <= 100 else 9 if size <= 10_000 else 3)
    pairs = [
        (measure(case.ours, size, body, loop_factory), measure(case.peer, size, body, loop_factory))
        for _ in range(rounds)
    ]
    floor = ""
    if bare := FLOORS.get(case.key):
        times = [measure(bare, size, body, loop_factory).seconds for _ in range(rounds)]
        floor = f"   bare asyncio {statistics.median(times) / size * 1e6:5.2f} us"
    costs = (
        {"": "seconds", " (loop's thread)": "loop_seconds"} if case.on_loop_too else {"": "seconds"}
    )
    for suffix, cost in costs.items():
        ours, peer = (statistics.median(getattr(pair[i], cost) for pair in pairs) for i in (0, 1))
        print(
            f"{case.key + suffix:30} {body:15} {size:>7,}   ours {ours / size * 1e6:7.2f} us"
            f"   {case.peer_name:12} {peer / size * 1e6:7.2f} us   {peer / ours:5.2f}x{floor}",
            flush=True,
        )

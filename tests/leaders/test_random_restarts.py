"""Seeded mixes of restarts, failures and steering, after which every tick must be accounted for.

SINGLETON_PLANS sets how many are played.
"""

import asyncio
import os
import random
from collections import Counter
from datetime import datetime

import pytest

from leaders.nightly import HOUR, MINUTE, at
from taskglass import Backoff, TaskSpec, current
from taskglass.testing import wall_clock

REPLAYED = at(-9)


def first_tick(missed):
    return datetime.fromisoformat(missed.detail.split()[-2]).timestamp()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SINGLETON_PLANS", 8))))
async def test_every_tick_runs_or_is_counted_exactly_once(app, seed, caplog):
    rng = random.Random(seed)
    starts = []
    succeeded = []
    pauses = []

    async def report():
        tick = current().scheduled_at.timestamp()
        assert tick not in succeeded
        starts.append(tick)
        await asyncio.sleep(rng.choice([0, 0, 10, 20 * MINUTE, 2.6 * HOUR]))
        if rng.random() < 0.3:
            raise OSError
        succeeded.append(tick)

    options = {
        "singleton": True,
        "max_retries": (max_retries := rng.choice([0, 1, 3])),
        "backoff": Backoff.constant(rng.choice([1, 1.3 * HOUR])),
        "catch_up": rng.choice([None, None, 0, 30 * MINUTE]),
        "timeout": rng.choice([None, HOUR]),
        "jitter": rng.choice([0, 0, 10 * MINUTE]),
        "on_shutdown": rng.choice(["finish", "interrupt"]),
    }
    cron = TaskSpec.cron(report, "@hourly", **options)
    periodic = TaskSpec.periodic
    spec = rng.choice([cron, periodic(report, HOUR, delay=at(1, "01:00"), **options)])
    for life in range(8):
        async with app.process(spec) as sup:
            [handle] = sup.tasks()
            for step in range(rng.randrange(4)):
                await asyncio.sleep(rng.uniform(0, 2 * HOUR))
                match rng.randrange(6):
                    case 0 if handle.pause():
                        pauses.append([wall_clock().timestamp(), None])
                    case 1 | 2 if handle.resume():
                        pauses[-1][1] = wall_clock().timestamp()
                    case 3:
                        handle.run_now(scheduled_at=REPLAYED.replace(hour=life, minute=step + 1))
                    case 4:
                        handle.cancel_attempt()
            assert (handle.state == "paused") <= (bool(pauses) and pauses[-1][1] is None)
        await asyncio.sleep(rng.choice([0, MINUTE, rng.uniform(0, 4 * HOUR)]))
    async with app.process(spec) as sup:
        if sup.tasks()[0].resume():
            pauses[-1][1] = wall_clock().timestamp()
        end = wall_clock().timestamp()
        while not starts or max(starts) < end:
            await asyncio.sleep(HOUR)

    missed = [first_tick(e) + n * HOUR for e in app.find("runs_missed") for n in range(e.count)]
    seen = Counter(missed) + Counter(set(starts))
    assert max(seen.values()) == 1
    for tick in range(int(at(1, "01:00").timestamp()), int(end), HOUR):
        # A pause also takes the one tick that was waiting behind a run, or for its jitter.
        assert tick in seen or any(a - HOUR - 10 * MINUTE < tick <= b for a, b in pauses), tick
    assert max(Counter(starts).values()) <= max_retries + 1
    assert not [e for e in app.events if e.error and e.error.type == "AssertionError"]
    assert not caplog.records or all("is waiting" in each.message for each in caplog.records)

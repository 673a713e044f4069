"""What a supervisor tells of itself, with no status page."""

import asyncio
import json

import pytest

from support import eventually
from support.status import fail, hang
from taskglass import Backoff, Limit, Supervisor, TaskSpec
from taskglass.exporting import summarize


def bare(**options):
    return Supervisor(grace=0, log_failures=False, loop_block_threshold=None, **options)


def test_it_has_health_trouble_failures_and_the_stacks_of_slow_attempts():
    with bare(name="shop") as sup:
        sup.add(TaskSpec.worker(hang, name="listen"))
        slow = sup.add(TaskSpec.once(hang, name="export", slow_after=0.01), labels={"team": "a"})
        failing = sup.add(TaskSpec.worker(fail, name="feed", backoff=Backoff.constant(3_600)))
        eventually(lambda: slow.info().slow and failing.state == "backoff")
        summary = json.loads(json.dumps(summarize(sup)))
        sup.request_shutdown()
    assert summary["health"] == {"status": "ok", "reasons": []}
    assert summary["states"] == {"running": 2, "backoff": 1}
    troubles = [(row["name"], row["trouble"]) for row in summary["names"]]
    assert troubles == [("feed", "failing"), ("export", "slow"), ("listen", None)]
    [task] = summary["slow"]
    assert (task["id"], task["labels"]) == (slow.id, {"team": "a"})
    assert "in hang" in task["stack"]
    [failure] = summary["failures"]
    assert "raise ConnectionError" in failure["event"]["error"]["traceback"]
    assert (summary["attempts"], summary["failures_complete"]) == (None, False)


@pytest.mark.parametrize("letter", ["x", "\N{GRINNING FACE}"])
def test_it_stays_within_32_kb_and_says_how_much_it_left_out(letter):
    backoff = Backoff.constant(3_600)
    labels = {f"key{number}": letter * 100 for number in range(8)}
    with bare(name=letter * 200) as sup:
        for number in range(100):
            name = f"{number}{letter * 190}"
            sup.add(TaskSpec.worker(fail, name=f"f{name}", backoff=backoff), letter * 5_000)
            last = sup.add(TaskSpec.once(hang, name=f"s{name}", slow_after=0.01), labels=labels)
        eventually(lambda: last.info().slow and sup.stats().states["backoff"] == 100)
        summary = summarize(sup)
        sup.request_shutdown()
    assert 20_000 < len(json.dumps(summary)) <= 32_000
    assert (summary["names_total"], summary["slow_total"]) == (200, 100)
    assert summary["names"] and summary["slow"] and summary["failures"]


def test_it_shows_no_secret_and_no_argument():
    async def export(argument):
        await hang()

    with bare(redact=r"acct-\d+") as sup:
        spec = TaskSpec.once(export, slow_after=0.01)
        handle = sup.add(spec, "the-argument", labels={"account": "acct-42"})
        eventually(lambda: handle.info().slow)
        text = json.dumps(summarize(sup))
        sup.request_shutdown()
    assert '"account": "***"' in text
    assert "the-argument" not in text


async def test_a_held_task_says_when_its_rate_frees_or_its_breaker_probes():
    by_rate = TaskSpec.once(asyncio.sleep, limits=Limit("rate", rate=1, per=60))
    by_breaker = TaskSpec.once(fail, limits=Limit("breaker", trip_after=1, cool_off=30))
    async with bare() as sup:
        await sup.add(by_rate, 0)
        await sup.add(by_breaker)
        held = [sup.add(by_rate, 0), sup.add(by_breaker)]
        await asyncio.sleep(1)
        waits = [handle.info().held_until - handle.info().added_at for handle in held]
        sup.request_shutdown()
    assert waits == pytest.approx([60, 30], abs=0.1)


async def test_health_gives_a_task_that_waits_for_a_need_its_own_time():
    spec = TaskSpec.once(hang, needs=TaskSpec.worker(hang, name="db"))
    async with bare() as sup:
        first = sup.add(spec)
        await asyncio.sleep(100)
        sup.add(spec)
        first.cancel()
        await asyncio.sleep(5)
        assert sup.health().reasons == ()
        await asyncio.sleep(60)
        assert sup.health().reasons == (
            "Task hang has waited 65 s for db, which it needs, to be ready.",
        )
        sup.request_shutdown()

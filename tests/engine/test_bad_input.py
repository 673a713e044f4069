"""Hostile text, monstrous exceptions and floods are bounded or refused."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.bodies import boom, ok, recorded
from taskglass import ConfigError, Limit, Supervisor, TaskSpec, current

NASTY = [
    "x" * 1_000_000,
    "a\x1b[2J\x00\x07\r\x9bb",
    "lone \ud800",
    "two\nlines",
    "%s {0} \\",
    "é☃😀",
]


def exportable(text):
    return text.encode() and text.replace("\n", "").replace("\t", "").isprintable()


@pytest.mark.parametrize("text", NASTY, ids=range(len(NASTY)))
async def test_text_is_bounded_and_clean_everywhere(text, caplog):
    async def job():
        current().progress(1, **{text: text})
        error = ValueError(text)
        error.add_note(text)
        raise error

    async with recorded(name=text) as (sup, events):
        handle = sup.submit(TaskSpec.once(job, name=text), slot=text)
        assert sup.tasks(name=text, slot=text) == [handle]
        assert str((await handle).error) == text
    for event in events.events:
        assert len(json.dumps(event.to_dict(), ensure_ascii=False).encode()) < 10_000
    failure = events.find("attempt_failed")[0]
    for name in (failure.supervisor, failure.task, failure.slot):
        assert name.isprintable()
        assert len(name) <= 200
    assert all(exportable(part) for part in (*failure.error, caplog.records[0].getMessage()))
    assert "\nlines" not in caplog.text


@given(st.text(st.characters(), min_size=1), st.integers(0, 300))
def test_distinct_names_stay_distinct_and_cleaning_twice_changes_nothing(text, padding):
    first, second = (TaskSpec.once(ok, name="x" * padding + text + end).name for end in "ab")
    assert first != second
    assert TaskSpec.once(ok, name=first).name == first


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit

    def __bool__(self):
        return False


class Treacherous(Exception):
    __notes__ = 5

    @property
    def __cause__(self):
        raise RuntimeError


def cycle():
    first = ValueError(1)
    second = ValueError(2)
    first.__cause__ = second
    second.__cause__ = first
    return first


def long_chain():
    error = ValueError()
    for _ in range(5000):
        while_handling = ValueError("x" * 5000)
        while_handling.__context__ = error
        error = ValueError("x" * 5000)
        error.__cause__ = while_handling
    return error


def nested_group(width):
    error = ValueError()
    for _ in range(2000):
        error = ExceptionGroup("", [error] * width)
    return error


def huge_group():
    return ExceptionGroup("", [ValueError(index) for index in range(100_000)])


@pytest.mark.parametrize(
    "make",
    [
        Unprintable,
        Treacherous,
        cycle,
        long_chain,
        huge_group,
        lambda: nested_group(1),
        lambda: nested_group(2),
    ],
)
async def test_describing_any_exception_is_bounded_and_cannot_raise(make):
    error = make()
    async with recorded() as (sup, events):
        outcome = await sup.add(TaskSpec.restartable(boom, max_retries=1), error)
    assert (outcome.kind, outcome.attempts, outcome.error is error) == ("failed", 2, True)
    assert 0 < len(events.find("attempt_failed")[0].error.traceback) <= 16_000


async def test_deep_recursion_gives_a_short_traceback():
    async def dive():
        await dive()

    async with recorded() as (sup, events):
        await sup.add(dive)
    error = events.find("attempt_failed")[0].error
    assert (error.type, "more frames" in error.traceback) == ("RecursionError", True)


async def test_a_flood_of_names_is_capped_but_unique_and_long_lived_names_stay_exact():
    async with Supervisor() as sup:
        for index in range(3000):
            sup.add(TaskSpec.once(asyncio.sleep, name=f"job-{index}"), 1)
        sup.add(TaskSpec.periodic(ok, every=9, name="kept"))
        names = sup.stats().names
        assert (len(names), names["__other__"].states["ready"], "kept" in names) == (
            1002,
            2000,
            True,
        )
        sup.add(TaskSpec.once(ok, name="job-3000", unique=True))
        await sup.join()


async def test_a_flood_of_progress_is_thinned_and_the_last_report_arrives():
    async def job():
        for done in range(10_000):
            current().progress(done)
        await asyncio.sleep(1)
        for done in range(10_000, 20_000):
            current().progress(done)

    async with recorded() as (sup, events):
        await sup.add(job)
    reported = [event.progress.done for event in events.find("progress")]
    assert (len(reported) < 130, 9_999 in reported, reported[-1]) == (True, True, 19_999)


@pytest.mark.parametrize(
    ("args", "fields"),
    [
        (("half",), {}),
        ((float("nan"),), {}),
        ((1, 10**400), {}),
        ((1,), dict.fromkeys("abcdefghijklmnopq")),
    ],
)
async def test_a_wrong_progress_report_is_refused(args, fields):
    async def job():
        current().progress(*args, **fields)

    async with Supervisor() as sup:
        assert isinstance((await sup.add(job)).error, ConfigError)


async def test_a_huge_count_means_no_limit():
    huge = 10**400
    counts = "max_concurrent", "max_threads", "max_processes", "max_tasks", "max_slot_queue"
    limit = Limit("api", rate=huge, concurrent=huge, trip_after=huge)
    spec = TaskSpec.restartable(ok, max_retries=huge, max_concurrent=huge, limits=limit)
    async with Supervisor(**dict.fromkeys(counts, huge)) as sup:
        handle = sup.submit(spec, slot="s")
        sup.add(TaskSpec.once(ok, limits=Limit("breaker", trip_after=huge)))
        assert sup.tasks(limit=huge)[0] is handle and list(sup.slots(limit=huge)) == ["s"]
        assert [event.kind async for event in handle.events(huge)][-1] == "task_finished"
        assert handle.outcome.ok and sup.health().status == "ok"

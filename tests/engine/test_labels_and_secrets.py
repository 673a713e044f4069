"""The text on events: labels as they were given, and no secret."""

import asyncio
import enum
import subprocess
import uuid
from collections import Counter

import httpx
import jsonschema
import pytest

from support.bodies import boom, forever, ok, recorded
from taskglass import ConfigError, Subscriber, Supervisor, TaskSpec, current, event_schema

SECRET = "hunter" + "2Zq"


def http_error():
    request = httpx.Request("GET", f"https://api.example/v1?sig={SECRET}")
    httpx.Response(500, request=request).raise_for_status()


def process_error():
    raise subprocess.CalledProcessError(1, ["pg_dump", f"postgres://app:{SECRET}@db/shop"])


def with_cause():
    try:
        http_error()
    except Exception as error:
        raise ExceptionGroup("sync", [KeyError(f"Bearer {SECRET}")]) from error


def with_note():
    error = OSError()
    error.add_note(f"api_key={SECRET}")
    raise error


def in_source():
    raise OSError(len("password=hunter2Zq"))


def at_the_cut():
    raise OSError("x" * 1_985 + f" pin-{SECRET}-0000000")


@pytest.mark.parametrize(
    "fail", [http_error, process_error, with_cause, with_note, in_source, at_the_cut]
)
async def test_no_secret_in_an_error_reaches_an_event_a_snapshot_or_the_log(fail, caplog):
    async with recorded(redact=r"pin-\w+-\d{7}") as (sup, events):
        outcome = await (handle := sup.add(fail))
    text = repr(events.events) + repr(handle.info()) + caplog.text
    assert (SECRET in text, "***" in text) == (False, True)
    assert "***" not in repr(outcome.error)


async def test_stacks_progress_and_subscribers_are_masked_too():
    class Leaky(Subscriber):
        def on_attempt(self, attempt):
            http_error()

        def trouble(self):
            return f"cannot reach redis://:{SECRET}@cache"

    async def job():
        current().progress(1, url=f"https://x.example/?t={SECRET}", token=SECRET, page=2)
        await asyncio.sleep(len("token=hunter2Zq"))

    async with recorded(Leaky(), log_failures=False) as (sup, events):
        await sup.add(TaskSpec.once(job, timeout=1))
        text = repr(sup.health())
    assert events.find("subscriber_failed") and events.find("attempt_timed_out")[0].stack
    assert SECRET not in text + repr(events.events)
    assert events.find("progress")[0].progress.fields["page"] == 2


async def test_labels_are_on_all_of_a_tasks_events_and_snapshots_and_filter():
    class Hook(Subscriber):
        def on_attempt(self, attempt):
            seen.append(attempt.labels)

    async def job():
        seen.append(current().labels)
        await forever()

    seen = []
    expected = {"team": "billing", "tenant": "42"}
    spec = TaskSpec.once(job, timeout=1, labels={"team": "billing", "tier": "free"})
    async with recorded(Hook(), log_failures=False) as (sup, events):
        handle = sup.submit(spec, slot="s", labels={"tenant": 42, "tier": None})
        other = sup.add(spec, delay=5)
        bare = sup.add(spec, labels={"team": "", "tier": None})
        assert sup.tasks(labels={"team": "billing"}) == [handle, other]
        assert sup.tasks(labels={"team": "billing", "tenant": 42}) == [handle]
        await handle
    story = events.find(task_id=handle.id)
    assert [event.labels for event in story] == [expected] * 4
    assert [handle.labels, handle.info().labels, *seen[:2]] == [expected] * 4
    assert (bare.labels, events.find(task_id=bare.id)[0].labels) == ({}, None)
    jsonschema.validate(story[0].to_dict(), event_schema() | {"additionalProperties": False})
    with pytest.raises(TypeError):
        story[0].labels["team"] = "other"


async def test_label_values_take_ordinary_types_and_stay_bounded_text():
    key = uuid.uuid4()
    color = enum.Enum("Color", {"RED": "red"}).RED
    given = {"id": key, "color": color, "paid": True, "rate": 1.5, "odd": "a\n" + "x" * 999}
    async with Supervisor() as sup:
        labels = sup.add(ok, labels=given).labels
        assert list(labels.values())[:4] == [str(key), "red", "true", "1.5"]
        assert (len(labels["odd"]), labels["odd"][:3]) == (200, "a\\n")
        for wrong in ("team", {1: "a"}, {"": "a"}, {"a": []}, {str(n): "x" for n in range(9)}):
            with pytest.raises(ConfigError):
                sup.add(ok, labels=wrong)
        assert sup.stats().active == 1


async def test_dropped_events_are_tallied_by_the_labels_that_a_subscriber_lists():
    total = Counter()

    class Counts(Subscriber):
        capacity = 1
        kinds = "attempt_failed"
        label_keys = ("team",)

        def on_event(self, event):
            total[event.labels["team"]] += 1

        def on_dropped(self, tallies):
            for key, count in tallies.items():
                ((_, team),) = key.labels
                total[team] += count

    async with Supervisor(subscribers=[Counts()], log_failures=False) as sup:
        for number in range(900):
            sup.add(boom, labels={"team": f"t{number % 3}", "order": number})
    assert total == {"t0": 300, "t1": 300, "t2": 300}

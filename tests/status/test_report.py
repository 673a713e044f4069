"""What the JSON says."""

import threading

import pytest

from support import eventually
from support.status import MARKUP, fail, get, hang, report, serving, settled, succeed, troubled_shop
from taskglass import DropKey, Event, EventKind, Limit, Mode, State, TaskSpec
from taskglass.exporting import NameActivity
from taskglass.testing import Recorder
from taskglass_status import StatusServer
from taskglass_status._activity import Activity
from taskglass_status._describe import why


@pytest.fixture(scope="module")
def shop():
    with troubled_shop() as (_, server):
        yield server


def by_name(rows):
    return {row["name"]: row for row in rows}


@pytest.mark.parametrize("by", [None, "tenant"])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        (fail, "Held by the open breaker of limit api"),
        (hang, "Held by the breaker of limit api, until an attempt succeeds"),
    ],
)
def test_a_breaker_is_called_open_only_if_it_is(by, body, words):
    spec = TaskSpec.once(body, limits=Limit("api", trip_after=1, by=by), labels={"tenant": "acme"})
    with serving() as (sup, server):
        sup.add(spec), sup.add(spec)
        eventually(lambda: words in [task["why"] for task in report(server)["tasks"]])
        sup.request_shutdown()


def test_a_hold_that_the_page_has_no_words_for_is_still_named():
    with serving() as (sup, _):
        held = sup.add(hang, delay=3_600).info()._replace(state=State.READY, held_by="quota:eu")
        assert why(held, sup.stats()) == "Held by quota:eu"


def test_health_has_its_reasons_and_trouble_comes_first(shop):
    data = report(shop)
    assert data["health"] == {
        "status": "degraded",
        "reasons": ["Task charge is crash-looping: 3 failures in a row."],
    }
    assert [(row["name"], row["trouble"]) for row in data["names"]][:4] == [
        ("charge", "failing"),
        (MARKUP, "failed_lately"),
        ("slow", "failed_lately"),
        ("digest", None),
    ]
    assert data["tasks"][0]["name"] == "charge"
    assert data["attempts"] == {"succeeded": 1, "failed": 5, "canceled": 0}


def test_each_task_says_why_it_is_not_running_and_when_it_will(shop):
    data = report(shop)
    tasks = by_name(data["tasks"])
    assert {name: task["why"] for name, task in tasks.items()} == {
        "charge": "Failed 3 times in a row",
        "export": "On attempt 1",
        MARKUP: "On attempt 1",
        "sync": "Waits for slot tenant-42",
        "digest": "Paused until it is resumed",
        "refresh": "Runs every 3600 s",
    }
    for name in ("charge", "refresh"):
        assert tasks[name]["next_start"] - data["now"] == pytest.approx(3_600, abs=120)
    assert tasks["export"]["progress"] == {"done": 1500, "total": 6000, "fields": {"file": MARKUP}}


def test_names_have_states_rates_and_durations(shop):
    names = by_name(report(shop)["names"])
    assert {s: n for s, n in names["sync"]["states"].items() if n} == {"running": 1, "queued": 2}
    assert [sum(column) for column in zip(*names["charge"]["steps"], strict=True)] == [0, 3, 0]
    [(seconds, failed)] = names["slow"]["durations"]
    assert failed
    assert 0.005 < seconds == pytest.approx(names["slow"]["median_duration"], abs=1e-5)


def test_failures_are_grouped_and_carry_their_stacks(shop):
    charge, slow, _ = report(shop)["failures"]
    assert "in hang" in slow["event"]["stack"]
    assert (slow["count"], charge["count"], charge["event"]["attempt"]) == (1, 3, 3)
    assert "raise ConnectionError" in charge["event"]["error"]["traceback"]


def test_filters(shop):
    def seen(**filters):
        data = report(shop, **filters)
        return [[row["name"] for row in data[key]] for key in ("names", "tasks")]

    assert seen(name="charge") == seen(state="backoff") == [["charge"], ["charge"]]
    assert seen(slot="tenant-42") == [["sync"], ["sync"] * 3]
    assert seen(name="sync", state="queued") == [["sync"], ["sync"] * 2]
    assert seen(name="nobody") == seen(name="char") == [[], []]
    assert seen(search=" CHAR ") == seen(name="charge")
    assert [each["count"] for each in report(shop, name="charge")["failures"]] == [3]
    [slot] = report(shop, slot="tenant-42")["slots"]
    assert (slot["name"], slot["queued"]) == ("sync", 2)
    assert report(shop, limit=1)["slots"] == [slot]


@pytest.mark.parametrize(
    "query", ["state=asleep", "limit=0", "limit=1001", "limit=x", "name=%20", "names_offset=-1"]
)
def test_a_bad_filter_is_named(shop, query):
    response = get(f"{shop.url}/status.json?{query}")
    assert (response.status, query.partition("=")[0] in response.text) == (400, True)


def test_an_abandoned_job_is_shown_holding_its_slot():
    release = threading.Event()
    with serving() as (sup, server):
        stuck = sup.submit(TaskSpec.once(release.wait, name="stuck", timeout=0.01), slot="a")
        behind = sup.submit(succeed, slot="a")
        assert stuck.wait().kind == "force_aborted"
        eventually(lambda: len(report(server)["tasks"]) == 2)
        for data in (report(server), report(server, slot="a")):
            assert [task["state"] for task in data["tasks"]] == ["abandoned", "queued"]
            assert data["names"][0]["task"]["why"] == "Ignored a stop; its code still runs"
            assert [(each["owner"], each["queued"]) for each in data["slots"]] == [(stuck.id, 1)]
        release.set()
        behind.wait()
        assert report(server)["tasks"] == []


def test_with_100_000_tasks_the_report_is_small_and_hides_no_name():
    with serving(max_concurrent=10, loop_block_threshold=None) as (sup, server):
        flood = TaskSpec.once(hang, name="flood")
        for _ in range(100_000):
            sup.add(flood)
        sup.add(TaskSpec.periodic(succeed, name="last", every=60, delay=3_600))
        response = get(f"{server.url}/status.json")
        sup.request_shutdown()
    data = response.json()
    assert (data["active"], len(data["tasks"]), data["more_tasks"]) == (100_001, 100, True)
    assert len(response.text) < 50_000
    assert by_name(data["names"])["last"]["task"]["why"] == "Runs every 60 s"
    assert by_name(data["tasks"]).keys() == {"flood", "last"}


def test_floods_of_names_and_of_one_failure_are_bounded():
    with serving() as (sup, server):
        for number in range(1_200):
            sup.add(TaskSpec.once(fail, name=f"job-{number}"))
        sup.join_blocking()
        for number in range(200):
            sup.add(TaskSpec.once(fail, name="job-0"), f"order {number}")
        eventually(lambda: report(server)["attempts"]["failed"] == 1_400)
        data = report(server)
        [other] = report(server, name="__other__")["names"]
    assert (len(data["names"]), data["names_total"]) == (100, 1_001)
    assert other["attempts"]["failed"] == 200
    counts = [(each["event"]["task"], each["count"]) for each in data["failures"]]
    assert counts[:2] == [("job-0", 201), ("job-1199", 1)]  # Of the names that are failing.
    assert (len(counts), data["failures_forgotten"]) == (50, 1_151)


def test_rates_stay_exact_when_the_queue_drops():
    flowing = threading.Event()

    class Stalled(StatusServer):
        def on_batch(self, events):
            flowing.wait()
            super().on_batch(events)

    with serving(server=Stalled(port=0, capacity=10)) as (sup, server):
        for _ in range(300):
            sup.add(succeed)
        sup.join_blocking()
        assert report(server)["subscribers"]["status"]["dropped"] == 300 - 9
        flowing.set()
        eventually(lambda: report(server)["attempts"]["succeeded"] == 300)


def test_rates_cover_five_minutes_and_durations_outlast_them():
    activity = Activity()
    activity.record(
        Event(
            seq=1,
            time_ns=at * 10**9,
            kind=EventKind.ATTEMPT_SUCCEEDED,
            supervisor="s",
            task_id="1",
            task="job",
            mode=Mode.ONCE,
            duration=2,
        )
        for at in (1_000, 1_001, 1_290)
    )
    assert [activity.totals(now) for now in (1_299, 1_300, 1_590)] == [
        {"job": NameActivity(succeeded=3)},
        {"job": NameActivity(succeeded=1)},
        {},
    ]
    assert activity.charts("job", 1_299)["steps"] == [(2, 0, 0), *[(0, 0, 0)] * 28, (1, 0, 0)]
    assert activity.charts("job", 9_999)["durations"] == [(2, False)] * 3


def test_an_event_from_the_backlog_does_not_erase_the_drops_counted_since():
    activity = Activity()
    kind = EventKind.ATTEMPT_SUCCEEDED
    activity.record_dropped(
        {DropKey(kind=kind, task="job", mode=Mode.ONCE, outcome=None, rejection=None): 500},
        now=1_011,
    )
    activity.record(
        [
            Event(
                seq=1,
                time_ns=1_009 * 10**9,
                kind=kind,
                supervisor="s",
                task_id="1",
                task="job",
                mode=Mode.ONCE,
                duration=2,
            )
        ]
    )
    assert activity.totals(1_012) == {"job": NameActivity(succeeded=501)}


def test_an_attempt_of_unknown_duration_is_counted_but_not_timed():
    events = Recorder()
    with serving(events) as (sup, server):
        sup.add(fail).wait()
        settled(server, 1)
        failed = eventually(lambda: [e for e in events.events if e.kind == "attempt_failed"])[0]
        server.on_batch([failed._replace(duration=None, detail="inherited")])
        [row] = report(server)["names"]
    assert (row["attempts"]["failed"], len(row["durations"])) == (2, 1)
    assert row["median_duration"] == failed.duration

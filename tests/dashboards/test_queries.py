"""Runs every panel's query and every rule in a real Prometheus that scrapes a known workload."""

import asyncio
import math
import re
import threading
import time
from contextlib import ExitStack, closing

import pytest
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client import CollectorRegistry

from support import eventually
from support.dashboards import (
    DASHBOARDS,
    RULE_FILE,
    RULES,
    filled_in,
    intervals,
    panel_query,
    panels,
    true_alerts,
)
from support.holds import hold_everything, slow_job
from support.prometheus import Prometheus
from support.queues import sql
from taskglass import (
    Backoff,
    FatalError,
    FileLeader,
    JobQueue,
    Subscriber,
    Supervisor,
    TaskSpec,
    current,
)
from taskglass_otel import OtelExporter
from taskglass_prometheus import PrometheusExporter

pytestmark = pytest.mark.service

AN_HOUR_ON = 3_700
RELEASE = threading.Event()
# At the default threshold, each supervisor here would count every short pause of the process.
USUAL = {"grace": 0, "log_failures": False, "loop_block_threshold": 1}


async def charge(ending):
    if ending == "fails":
        raise ConnectionError
    if ending == "hangs":
        current().heartbeat()
        await asyncio.Event().wait()


async def crash():
    raise ConnectionError


async def hang():
    await asyncio.Event().wait()


async def die():
    raise FatalError("no way on")


async def block():
    time.sleep(2.2)


class Hung(Subscriber):
    capacity = 10
    kinds = ("attempt_succeeded",)

    def on_event(self, event):
        RELEASE.wait()


class Raising(Subscriber):
    kinds = ("attempt_succeeded",)

    def on_event(self, event):
        raise ValueError


class Aged(Supervisor):
    """Its breakers have been open, and its needs awaited, for ten minutes longer."""

    def stats(self):
        now = super().stats()
        limits = {name: earlier(each, "open_since") for name, each in now.limits.items()}
        needs = {name: earlier(each, "unready_since") for name, each in now.needs.items()}
        return now._replace(limits=limits, needs=needs)


def earlier(figures, field):
    since = getattr(figures, field)
    return figures._replace(**{field: since - 600}) if since else figures


def supervisor(name, exporter, *others, **options):
    return Supervisor(name=name, subscribers=[exporter, *others], **USUAL, **options)


def store_jobs(stack, directory, registry):
    """Two supervisors share a queue with each kind of trouble, and a third cannot open its own."""
    location = str(directory / "jobs.db")
    queue = stack.enter_context(closing(JobQueue(location)))
    bounce = queue.register(TaskSpec.once(crash, name="bounce"))
    render = queue.register(TaskSpec.restartable(hang, name="render", max_concurrent=1))
    orphan = queue.register(TaskSpec.once(hang, name="orphan"))
    queue.enqueue_many_blocking(bounce, [()] * 2)
    queue.enqueue_many_blocking(render, [()] * 5)
    queue.enqueue_many_blocking(orphan, [()] * 4)
    queue.enqueue_blocking(orphan, delay=7_200)
    sql(location, "UPDATE taskglass_jobs SET due = due - 600")
    exporters = [PrometheusExporter(CollectorRegistry(), port=0) for _ in range(2)]
    for exporter in exporters:
        mail = supervisor("mail", exporter, queue=queue, consumes=[bounce, render])
        stack.enter_context(mail)
        stack.callback(mail.request_shutdown)
    lost = JobQueue(directory / "jobs.db" / "no folder")
    stack.enter_context(supervisor("cut_off", PrometheusExporter(registry), queue=lost))
    return [exporter.url for exporter in exporters]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Prometheus, and the time of a scrape that saw the whole workload."""
    directory = tmp_path_factory.mktemp("queries")
    registry = CollectorRegistry()
    exporter = PrometheusExporter(registry, port=0)
    other_job = PrometheusExporter(CollectorRegistry(), port=0)
    spans = OtelExporter(TracerProvider(shutdown_on_exit=False))
    shop = supervisor(
        "shop",
        exporter,
        spans,
        Hung(),
        Raising(),
        max_concurrent=50,
        max_slot_queue=2,
        leader=FileLeader(directory / "lock"),
    )
    with ExitStack() as stack:
        stack.enter_context(shop)
        stack.callback(shop.request_shutdown)
        stack.callback(RELEASE.set)
        eventually(lambda: shop.stats().leader)
        with supervisor(
            "stopped", PrometheusExporter(registry), leader=FileLeader(directory / "lock")
        ):
            pass
        gone = stack.enter_context(supervisor("gone", other_job))
        asleep = {"max_retries": None, "backoff": Backoff.constant(3600)}
        late = shop.add(TaskSpec.periodic(crash, name="late", every=0.1, **asleep))
        shop.add(TaskSpec.worker(die))
        third_registry = CollectorRegistry()
        twins = []
        for number in range(2):  # Each has a lock of its own, as on two hosts.
            leader = FileLeader(directory / f"host-{number}")
            twin = PrometheusExporter(third_registry, port=None if number else 0)
            twins.append(twin)
            stack.enter_context(supervisor("twins", twin, leader=leader))
        held = Aged(name="held", subscribers=PrometheusExporter(third_registry), **USUAL)
        stack.enter_context(held)
        stack.callback(held.request_shutdown)
        hold_everything(held)
        slow_job(held, 0.4).wait(30)
        mail = store_jobs(stack, directory, third_registry)
        prometheus = stack.enter_context(
            Prometheus(
                directory,
                {"app": exporter.url, "other": other_job.url, "third": twins[0].url, "mail": mail},
                rule_files=[RULE_FILE],
                flags=["--query.lookback-delta=2h"],
            )
        )
        prometheus.wait_for_scrape()
        prometheus.wait_for_scrape(job="other")
        gone.shutdown_blocking()
        for _ in range(3):
            with supervisor("restarts", PrometheusExporter(third_registry)):
                prometheus.wait_for_scrape(job="third")
        stack.enter_context(supervisor("restarts", PrometheusExporter(third_registry)))

        for streak in range(2, 14):
            late.run_now()
            eventually(lambda wanted=streak: late.info().streak == wanted)
        twice = TaskSpec.restartable(charge, max_retries=1, backoff=Backoff.constant(0))
        for ending in ["succeeds"] * 30 + ["fails"] * 5:
            shop.add(twice, ending).wait(30)
        for _ in range(3):
            shop.add(TaskSpec.once(crash, name="export")).wait(30)
        shop.add(block).wait(30)
        for _ in range(4):  # One runs, two wait, and one is rejected.
            shop.submit(charge, "hangs", slot="one")
        prometheus.wait_for('count(taskglass_last_heartbeat_timestamp_seconds{task="charge"})', 1)
        eventually(lambda: ("TaskglassScheduleOverdue", "late") in true_alerts(prometheus), 60, 0.5)
        prometheus.wait_for('min(taskglass_stored_jobs{task="render", state="running"})', 2)
        prometheus.wait_for('min(taskglass_stored_jobs{task="bounce", state="failed"})', 2)
        prometheus.wait_for_scrape()
        yield prometheus, prometheus.value('timestamp(up{job="app"})')


@pytest.mark.parametrize("name", DASHBOARDS)
def test_every_panel_query_returns_numbers(world, name):
    prometheus, now = world
    for panel in panels(name):
        for target in panel["targets"]:
            tasks = {"Overdue by": "late", "Held tasks by cause": "deliver"}
            task = tasks.get(panel["title"], "charge")
            query = filled_in(target["expr"], task=task, **intervals(target))
            if target["instant"]:
                values = [value for _, value in prometheus.query(query, now)]
            else:
                found = prometheus.api("query_range", query=query, start=now - 5, end=now, step=1)
                values = [float(v) for series in found["result"] for _, v in series["values"]]
                for label in re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]):
                    assert all(label in series["metric"] for series in found["result"])
            assert any(map(math.isfinite, values)), (panel["title"], query)
            if target.get("exemplar"):
                assert prometheus.exemplars(query)[0]["labels"].keys() == {"trace_id", "span_id"}


def test_every_variable_offers_its_values(world):
    offered = {}
    for variable in DASHBOARDS["task"]["templating"]["list"][1:-1]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        match = {"match[]": filled_in(series, job="app")}
        offered[variable["name"]] = world[0].api(f"label/{label}/values", **match)
    assert len(offered.pop("instance")) == 1
    assert offered == {
        "deployment_environment_name": [],
        "namespace": [],
        "job": ["app", "mail", "other", "third"],
        "supervisor": ["shop", "stopped"],
        "task": ["block", "charge", "die", "export", "late"],
    }


@pytest.mark.parametrize(
    ("dashboard", "title", "variables", "expected"),
    [
        ("overview", "Health", {}, 2),
        ("overview", "Health", {"supervisor": "shop"}, 1),
        ("overview", "Waiting", {"supervisor": "stopped"}, None),
        ("overview", "Failing", {}, 1),
        ("overview", "Open breakers", {}, 1),
        ("overview", "Paused limits", {}, 0),
        ("overview", "Needs that are not ready", {}, 1),
        ("overview", "Queue's database", {}, 1),
        ("overview", "Queue's database", {"job": "mail"}, 0),
        ("overview", "Queue's database", {"job": "app"}, None),
        ("overview", "Stored jobs due", {}, 3 + 4),
        ("overview", "Oldest due job", {}, pytest.approx(700, abs=100)),
        ("overview", "Gave up", {}, 2),
        ("overview", "Due with no consumer", {}, 4),
        ("task", "Held tasks by cause", {"task": "deliver"}, 2),
        ("task", "Attempts", {"task": "charge"}, 40),
        ("task", "Error ratio", {"task": "charge"}, pytest.approx(10 / 40)),
        ("task", "Failure streak", {"task": "charge"}, 0),
        ("task", "Failure streak", {"task": "late"}, 13),
        ("task", "Dead", {"task": "die"}, 1),
        ("task", "Dead", {"task": "charge"}, 0),
        ("task", "Overdue by", {"task": "charge"}, None),
        ("runtime", "Supervisors", {"job": "app"}, 2),
        ("runtime", "Leaders", {"job": "app"}, 1),
        ("runtime", "Events dropped", {}, 31 - 9),  # The tenth place is kept for a failure.
        ("runtime", "Subscriber errors", {}, 31),
    ],
)
def test_headlines_show_the_known_values(world, dashboard, title, variables, expected):
    prometheus, now = world
    assert prometheus.value(panel_query(dashboard, title, **variables), now) == expected


def test_saturation_shows_the_known_values(world):
    prometheus, now = world

    def value(title, legend=None):
        return prometheus.value(panel_query("overview", title, legend, job="app"), now)

    assert (value("Running"), value("Waiting")) == (1, 2)
    assert (value("Permits", "in use"), value("Permits", "limit")) == (1, 50)


def test_stored_jobs_count_once_however_many_processes_report_them(world):
    prometheus, now = world
    states = prometheus.by("state", panel_query("overview", "Stored jobs by state"), now)
    assert states == {"due": 7, "delayed": 1, "running": 2, "failed": 2}
    consumers = prometheus.by("task", panel_query("overview", "Consumers by name"), now)
    assert consumers == {"bounce": 2, "render": 2, "orphan": 0}


def test_the_runtime_dashboard_names_who_blocked_the_loop(world):
    prometheus, now = world
    shares = prometheus.by("task", panel_query("runtime", "Who blocked the loop"), now)
    assert max(shares, key=shares.get) == "block"


def test_the_attention_table_lists_each_problem(world):
    prometheus, now = world
    rows = prometheus.query(panel_query("overview", "Tasks that need attention"), now)
    listed = {(r.get("task") or r.get("limit") or r["supervisor"], r["problem"]) for r, _ in rows}
    assert listed - {("__none__", "blocks the loop")} == {
        ("stopped", "down"),
        ("stopped", "no leader"),
        ("gone", "absent"),
        ("twins", "several leaders"),
        ("restarts", "short-lived process"),
        ("late", "crash loop"),
        ("late", "overdue"),
        ("late", "often failing"),
        ("export", "always failing"),
        ("die", "dead"),
        ("block", "blocks the loop"),
        ("charge", "work rejected"),
        ("partner", "breaker open"),
        ("db", "not ready"),
        ("report", "slow"),
        ("render", "stored backlog"),
        ("bounce", "gave up"),
        ("orphan", "nobody runs it"),
        ("cut_off", "queue out of reach"),
    }


def test_each_start_is_marked_once_at_its_own_time(world):
    prometheus, now = world
    (deploys,) = DASHBOARDS["overview"]["annotations"]["list"]
    query = filled_in(deploys["expr"], supervisor="shop", __interval="1s")
    found = prometheus.api("query_range", query=query, start=now - 300, end=now, step=1)
    (series,) = found["result"]
    started = prometheus.value('taskglass_start_timestamp_seconds{supervisor="shop"}', now)
    assert [float(value) for _, value in series["values"]] == [1000 * started]
    assert now - 300 < started < now


def test_every_rule_is_true_for_its_own_trouble(world):
    prometheus, now = world
    jobs = ("app", "other", "third", "mail")
    at_once = set().union(*(true_alerts(prometheus, job, now) for job in jobs))
    assert at_once - {("TaskglassLoopBlocked", "__none__")} == {
        ("TaskglassCrashLoop", "late"),
        ("TaskglassScheduleOverdue", "late"),
        ("TaskglassHighFailureRatio", "late"),
        ("TaskglassJobAlwaysFails", "export"),
        ("TaskglassTaskDead", "die"),
        ("TaskglassWorkRejected", "charge"),
        ("TaskglassLoopBlocked", "block"),
        ("TaskglassTelemetryDropping", "Hung"),
        ("TaskglassSubscriberFailing", "Raising"),
        ("TaskglassNoLeader", "stopped"),
        ("TaskglassSupervisorDown", "stopped"),
        ("TaskglassSupervisorAbsent", "gone"),
        ("TaskglassSeveralLeaders", "twins"),
        ("TaskglassRestartLoop", "restarts"),
        ("TaskglassBreakerOpen", "partner"),
        ("TaskglassNeedNotReady", "db"),
        ("TaskglassAttemptSlow", "report"),
        ("TaskglassStoredBacklog", "render"),
        ("TaskglassStoredJobsGaveUp", "bounce"),
        ("TaskglassNoConsumer", "orphan"),
        ("TaskglassQueueUnreachable", "cut_off"),
    }
    # The other four need minutes to pass, so ask what they say if nothing moves for an hour.
    later = true_alerts(prometheus, at=now + AN_HOUR_ON) | true_alerts(prometheus, at=now + 3_599)
    assert later >= {
        ("TaskglassAttemptStuck", "charge"),
        ("TaskglassWorkerSilent", "charge"),
        ("TaskglassBacklog", "charge"),
        ("TaskglassScheduleAlwaysFails", "late"),
    }
    assert {name for name, _ in at_once | later} == set(RULES)


def test_prometheus_evaluates_every_rule_and_its_description(world):
    prometheus, _ = world
    (group,) = prometheus.api("rules")["groups"]
    assert {rule["name"]: rule["health"] for rule in group["rules"]} == dict.fromkeys(RULES, "ok")
    descriptions = [
        each["annotations"]["description"] for each in prometheus.api("alerts")["alerts"]
    ]
    assert "Task die of app ended by failure, and nothing will start it again." in descriptions
    assert not [text for text in descriptions if "error expanding" in text]

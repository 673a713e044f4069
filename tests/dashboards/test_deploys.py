"""Rules and panels across deploys, restarts and replicas, judged by promtool."""

import pytest

from support.dashboards import DASHBOARDS, filled_in, panel_query
from support.rules import DAY, Timeline
from taskglass_dashboards import write_to

pytestmark = pytest.mark.service

scraped_or_pushed = pytest.mark.parametrize("pushed", [False, True], ids=["scraped", "pushed"])


def from_minute(first, value):
    return lambda at: value if at >= first else None


def holds(series, start, end):
    """A need that is not ready, and a breaker that is open, from the start until `end`."""
    series("needs_unready", lambda at: int(at <= end), task="db")
    series("tasks_held", lambda at: 5 * (at <= end), task="j", held_by="breaker:api")
    for name, labels in ("need_unready", {"task": "db"}), ("breaker_open", {"limit": "api"}):
        since = f"{name}_since_timestamp_seconds"
        series(since, lambda at: 60 * start if at <= end else None, **labels)


def busy(series, start, leads):
    """What a healthy replica reports. A few of its first attempts fail."""
    series("attempts_total", lambda at: 100 * (at - start), task="j", result="succeeded")
    series("attempts_total", 12, task="j", result="failed")
    series("tasks_finished_total", 4, task="j", outcome="failed")
    series("last_success_timestamp_seconds", lambda at: 60 * at, task="j")
    series("loop_blocked_seconds_total", 4, task="__none__")
    series("leader", lambda at: int(leads(at)))
    holds(series, start, start + 2)
    series(
        "success_deadline_timestamp_seconds",
        lambda at: 60 * at + 130 if leads(at) else None,
        task="singleton",
    )


@pytest.mark.parametrize(
    ("start", "before"),
    [(19, None), (-100, None), (19, "a")],
    ids=["new process", "new name in an old process", "restart to the same values"],
)
def test_a_names_first_events_raise_alerts_and_show_in_panels(tmp_path, start, before):
    timeline = Timeline(45)

    def report(series, first):
        for name, value, labels in (
            ("attempts_total", 50, {"result": "failed"}),
            ("attempts_total", 101, {"result": "succeeded"}),
            ("errors_total", 50, {"error_type": "KeyError"}),
            ("tasks_rejected_total", 199, {"reason": "queue_full"}),
        ):
            series(name, from_minute(first, value), task="j", **labels)

    if before:
        report(timeline.process(before, -100, 18), 0)
    report(timeline.process("a", start), 20)
    timeline.fired(by=19)
    timeline.fired(("HighFailureRatio", {"task": "j"}), ("WorkRejected", {"task": "j"}))
    timeline.expect(panel_query("overview", "Attempts"), 25, [("{}", 151)])
    timeline.expect(panel_query("task", "Error ratio", task="j"), 25, [("{}", 50 / 151)])
    errors = panel_query("task", "Errors by type", task="j")
    timeline.expect(errors, 22, [('{error_type="KeyError"}', 50 / 240)])
    timeline.expect(panel_query("overview", "Attempts"), 40, [("{}", 0)])
    timeline.check(tmp_path)


def test_old_counts_are_not_new_when_prometheus_first_sees_them_or_sees_them_again(tmp_path):
    timeline = Timeline(60)
    for minutes in (range(10, 20), range(40, 61)):
        series = timeline.process("a", -DAY * 2, seen=minutes)
        series("tasks_rejected_total", 199, task="j", reason="queue_full")
        series("attempts_total", 50, task="j", result="failed")
        series("tasks_finished_total", 50, task="j", outcome="failed")
    timeline.process("b", -DAY * 2)
    timeline.fired()
    timeline.expect(panel_query("overview", "Attempts"), 45, [("{}", 0)])
    timeline.check(tmp_path)


def test_a_rare_job_fails_once_on_each_of_six_replicas(tmp_path):
    timeline = Timeline(10 * 60, step=10)
    for replica in range(6):
        series = timeline.process(f"pod-{replica}", -DAY * 2)
        failed = from_minute(60 + 100 * replica, 1)
        series("tasks_finished_total", failed, task="rare", outcome="failed")
    timeline.fired(by=250)
    timeline.fired(("JobAlwaysFails", {"task": "rare"}), by=270)
    timeline.check(tmp_path)


def scheduled(timeline, *, every, deploys_every, fails, in_place=False):
    """A schedule with no retries, under processes that each know only their own runs."""
    for start in range(0, timeline.minutes, deploys_every):
        series = timeline.process("a" if in_place else f"pod-{start}", start, start + deploys_every)

        def runs(at, start=start):
            return [tick for tick in range(every // 2, at + 1, every) if tick > start]

        def success(at):
            return max((tick for tick in runs(at) if not fails(tick // every)), default=None)

        def deadline(at, start=start):
            after = success(at) or start
            return 60 * (after + 2 * every - (after - every // 2) % every) + 10

        series("long_lived", 1, task="s")
        series("failure_streak", lambda at: sum(t > (success(at) or 0) for t in runs(at)), task="s")
        series("last_success_timestamp_seconds", lambda at: (t := success(at)) and 60 * t, task="s")
        series("success_deadline_timestamp_seconds", deadline, task="s")


@pytest.mark.parametrize("in_place", [False, True])
def test_a_nightly_cron_fails_five_nights_with_a_deploy_each_day(tmp_path, in_place):
    timeline = Timeline(6 * DAY, step=60)
    scheduled(timeline, every=DAY, deploys_every=DAY, fails=bool, in_place=in_place)
    timeline.fired(by=2 * DAY)
    firing = 'group by (alertname) (ALERTS{alertstate="firing"})'
    for hour in range(64, 6 * 24 + 1, 4):  # From four hours after the second failure, with no gap.
        timeline.expect(firing, 60 * hour, [('{alertname="TaskglassScheduleAlwaysFails"}', 1)])
    timeline.check(tmp_path)


@pytest.mark.parametrize(
    ("minutes", "step", "every", "deploys_every", "fails", "fires"),
    [
        (5 * DAY, 60, DAY, DAY, lambda night: night % 2, False),
        (6 * DAY, 60, 7 * DAY, DAY, lambda week: True, True),
        (240, 5, 30, 30, lambda run: True, True),
        (240, 5, 30, 30, lambda run: run % 2, False),
    ],
    ids=["every other night", "weekly", "half-hourly", "every other half hour"],
)
def test_other_schedules_between_deploys(
    tmp_path, minutes, step, every, deploys_every, fails, fires
):
    timeline = Timeline(minutes, step)
    scheduled(timeline, every=every, deploys_every=deploys_every, fails=fails)
    timeline.fired(*[("ScheduleAlwaysFails", {"task": "s"})] * fires)
    timeline.check(tmp_path)


@scraped_or_pushed
@pytest.mark.parametrize("in_place", [False, True])
def test_one_replica_is_restarted_every_three_minutes(tmp_path, in_place, pushed):
    timeline = Timeline(30)
    timeline.process("steady", -DAY, pushed=pushed)
    for start in range(0, 30, 3):
        timeline.process("a" if in_place else f"run-{start}", start, start + 2, pushed=pushed)
    timeline.fired("RestartLoop")
    timeline.check(tmp_path)


def test_workers_that_are_recycled_one_by_one_are_no_restart_loop(tmp_path):
    timeline = Timeline(60)
    series = timeline.process("a", -DAY)
    series("start_timestamp_seconds", lambda at: 60 * (at - at % 5 - 15))  # That of the oldest.
    timeline.fired()
    timeline.check(tmp_path)


@scraped_or_pushed
def test_two_replicas_both_lead(tmp_path, pushed):
    timeline = Timeline(15)
    timeline.process("a", -DAY, pushed=pushed)("leader", 1)
    timeline.process("b", -DAY, pushed=pushed)("leader", lambda at: int(at >= 10))
    timeline.fired(by=9)
    timeline.fired("SeveralLeaders")
    timeline.check(tmp_path)


@pytest.mark.parametrize(
    ("trouble", "label"),
    [
        ("SupervisorAbsent", "app"),
        ("NoLeader", "app_kubernetes_io_name"),
        ("NoLeader", "service"),
        ("SupervisorAbsent", "team"),
    ],
)
def test_one_of_two_services_in_a_shared_job_is_in_trouble(tmp_path, trouble, label):
    timeline = Timeline(20)
    pods = {"job": "kubernetes-pods", "namespace": "prod"}
    timeline.process("a", -DAY, **pods, **{label: "shop"})("leader", 1)
    end = 10 if trouble == "SupervisorAbsent" else None
    mail = timeline.process("b", -DAY, end, **pods, **{label: "mail"})
    mail("leader", lambda at: int(at <= 10))
    timeline.fired(by=10)  # In particular, they are not two leaders.
    firing = f'group by (alertname, {label}) (ALERTS{{alertstate="firing"}})'
    timeline.expect(firing, 20, [(f'{{alertname="Taskglass{trouble}", {label}="mail"}}', 1)])
    write_to(tmp_path, service_labels=["team"] if label == "team" else [])
    timeline.check(tmp_path, tmp_path / "prometheus/alerts.yml")


@pytest.mark.parametrize(
    "label",
    [
        "deployment_environment_name",
        "deployment_environment",
        "k8s_namespace_name",
        "k8s_cluster_name",
    ],
)
def test_staging_and_production_push_under_one_job_and_production_vanishes(tmp_path, label):
    timeline = Timeline(25)
    timeline.process("a", -DAY, pushed=True, **{label: "staging"})("leader", 1)
    timeline.process("b", -DAY, 10, pushed=True, **{label: "production"})("leader", 1)
    timeline.fired(by=10)  # They are not two leaders.
    firing = f'group by (alertname, {label}) (ALERTS{{alertstate="firing"}})'
    absent = f'{{alertname="TaskglassSupervisorAbsent", {label}="production"}}'
    timeline.expect(firing, 25, [(absent, 1)])
    if label == "deployment_environment_name":
        timeline.expect(panel_query("overview", "Health", **{label: "staging"}), 25, [("{}", 0)])
        timeline.expect(panel_query("overview", "Health", **{label: "production"}), 25, [("{}", 2)])
    timeline.check(tmp_path)


@scraped_or_pushed
@pytest.mark.parametrize("in_place", [False, True])
def test_a_rolling_deploy_of_six_replicas_and_its_rollback_are_quiet(tmp_path, in_place, pushed):
    timeline = Timeline(45)
    deploys = (10, 18)
    for replica in range(6):
        starts = [-DAY * 2, *(deploy + replica for deploy in deploys)]
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            instance = f"pod-{replica}" if in_place else f"pod-{replica}-{start}"
            series = timeline.process(instance, start, end, pushed=pushed)
            # The old leader's last sample still says that it leads, as if it had been killed.
            busy(series, start, lambda at, replica=replica: replica == 0)
    timeline.fired()
    timeline.check(tmp_path)


@scraped_or_pushed
def test_scaling_up_and_down_is_quiet(tmp_path, pushed):
    timeline = Timeline(60)
    busy(timeline.process("stays", -DAY * 2, pushed=pushed), -DAY * 2, lambda at: at > 30)
    busy(timeline.process("led", -DAY * 2, 30, pushed=pushed), -DAY * 2, lambda at: at < 30)
    for replica in range(8):
        busy(timeline.process(f"extra-{replica}", 10, 14, pushed=pushed), 10, lambda at: False)
    timeline.fired()
    timeline.expect(panel_query("overview", "Health"), 45, [("{}", 0)])
    timeline.check(tmp_path)


@scraped_or_pushed
def test_a_new_process_is_held_back_for_good_and_its_first_attempt_is_slow(tmp_path, pushed):
    timeline = Timeline(20)
    timeline.process("old", -DAY, 10, pushed=pushed)
    series = timeline.process("new", 10, pushed=pushed)
    holds(series, 10, 20)
    series("attempts_slow_total", 1, task="j")
    timeline.fired("BreakerOpen", ("NeedNotReady", {"task": "db"}), ("AttemptSlow", {"task": "j"}))
    timeline.check(tmp_path)


def test_a_process_that_is_killed_while_held_back_is_quiet_though_its_push_lingers(tmp_path):
    timeline = Timeline(20)
    timeline.process("stays", -DAY, pushed=True)
    holds(timeline.process("killed", 5, 8, pushed=True), 5, 20)
    timeline.fired()
    timeline.check(tmp_path)


def test_a_service_that_vanishes_never_looks_healthy(tmp_path):
    timeline = Timeline(10)
    timeline.process("a", -DAY, seen=range(1, 11), app="shop")
    timeline.process("b", -DAY, seen=range(1, 6), app="mail")
    health = panel_query("overview", "Health")
    table = f"group by (problem, app) ({panel_query('overview', 'Tasks that need attention')})"
    timeline.expect(health, 4, [("{}", 0)])
    timeline.expect(table, 4, [('{problem="No task needs attention."}', 1)])
    timeline.expect(health, 10, [("{}", 2)])
    timeline.expect(table, 10, [('{problem="absent", app="mail"}', 1)])
    timeline.expect(health, 0, [])
    timeline.expect(table, 0, [('{problem="No data: no supervisor reports."}', 1)])
    timeline.expect(panel_query("overview", "Permits", "in use"), 0, [])
    timeline.check(tmp_path)


def test_trouble_that_is_spread_over_task_labels_adds_up(tmp_path):
    timeline = Timeline(40)
    series = timeline.process("a", -100)
    series("long_lived", 1, task="w")
    series("last_heartbeat_timestamp_seconds", lambda at: 60 * at, task="w")
    for team in "abc":  # None of the three would be enough.
        for name, value, labels in (
            ("attempts_total", 4, {"task": "j", "result": "failed"}),
            ("tasks_finished_total", 1, {"task": "j", "outcome": "failed"}),
            ("attempts_total", 1, {"task": "w", "result": "timed_out"}),
        ):
            series(name, from_minute(20, value), team=team, **labels)
        series("loop_blocked_seconds_total", lambda at: at / 5, task="b", team=team)
    timeline.fired(
        ("HighFailureRatio", {"task": "j"}),
        ("JobAlwaysFails", {"task": "j"}),
        ("WorkerSilent", {"task": "w"}),
        ("LoopBlocked", {"task": "b"}),
    )
    timeline.expect(panel_query("overview", "Attempts"), 25, [("{}", 15)])
    timeline.check(tmp_path)


def test_a_start_is_marked_once_though_scrapes_fail(tmp_path):
    timeline = Timeline(40)
    timeline.process("a", start=2, end=30, seen=[*range(6), *range(7, 10), *range(20, 31)])
    timeline.process("a", start=32)
    (deploys,) = DASHBOARDS["overview"]["annotations"]["list"]
    marks = f"sum({filled_in(deploys['expr'], __interval='1m')})"
    starts = {3: [("{}", 2 * 60_000)], 33: [("{}", 32 * 60_000)]}
    for minute in range(41):
        timeline.expect(marks, minute, starts.get(minute, []))
    timeline.check(tmp_path)

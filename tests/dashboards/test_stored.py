"""The panels and alerts of stored jobs, when many processes report and some are out of date."""

import pytest

from support.dashboards import panel_query
from support.rules import Timeline

pytestmark = pytest.mark.service


def report(
    series, counted=lambda at: 60 * at, *, due=0, failed=0, wait=0, consumers=1, task="mail"
):
    series("queue_reachable", 1, queue="q")
    series("queue_counted_timestamp_seconds", counted, queue="q")
    series("stored_jobs", due, queue="q", task=task, state="due")
    series("stored_jobs", failed, queue="q", task=task, state="failed")
    series("stored_longest_wait_seconds", wait, queue="q", task=task)
    series("stored_consumers", consumers, queue="q", task=task)


def test_old_figures_yield_to_the_most_recent(tmp_path):
    timeline = Timeline(20)
    trouble = {"due": 900, "wait": 400, "consumers": 0}
    report(timeline.process("stuck"), counted=1, **trouble)
    report(timeline.process("ended", end=2, pushed=True), counted=2, **trouble)
    for instance in ("a", "b", "c"):
        report(timeline.process(instance), due=7)
    timeline.expect(panel_query("overview", "Stored jobs due"), 4, [("{}", 7)])
    timeline.fired()
    timeline.check(tmp_path)


def test_old_figures_hide_no_trouble(tmp_path):
    timeline = Timeline(20)
    report(timeline.process("stuck"), counted=1, consumers=3)
    report(timeline.process("web"), due=5, consumers=0)
    timeline.fired(("NoConsumer", {"task": "mail"}))
    timeline.check(tmp_path)


def test_a_shared_queue_shows_once_and_environments_add_up(tmp_path):
    timeline = Timeline(3)
    report(timeline.process("a", job="web", namespace="production"), due=10)
    report(timeline.process("b", job="workers", namespace="production"), due=10)
    report(timeline.process("c", job="web", namespace="staging"), due=1)
    timeline.expect(panel_query("overview", "Stored jobs due"), 3, [("{}", 11)])
    timeline.check(tmp_path)


def test_old_failed_jobs_and_a_deploy_with_a_short_outage_are_quiet(tmp_path):
    timeline = Timeline(30)
    old = timeline.process("old", end=10, pushed=True)
    report(old, failed=40)
    old("queue_reachable", lambda at: int(at < 10), queue="q")
    report(timeline.process("new", start=12, pushed=True), failed=40)
    timeline.fired()
    timeline.check(tmp_path)


def test_a_job_that_gives_up_as_an_old_one_expires_is_noticed(tmp_path):
    timeline = Timeline(20)
    series = timeline.process("a")
    report(series, failed=40)
    series("tasks_finished_total", lambda at: int(at > 10), task="mail", outcome="failed")
    timeline.fired(by=10)
    timeline.fired(("StoredJobsGaveUp", {"task": "mail"}))
    timeline.check(tmp_path)


def test_the_alert_ends_once_the_jobs_are_retried(tmp_path):
    timeline = Timeline(20)
    report(timeline.process("a"), failed=lambda at: 200 if 5 < at < 15 else 0)
    firing = 'count(ALERTS{alertstate="firing"})'
    timeline.expect(firing, 14, [("{}", 1)])
    timeline.expect(firing, 15, [])
    timeline.check(tmp_path)


def test_a_name_past_the_cap_that_lacks_a_consumer_alerts_too(tmp_path):
    timeline = Timeline(10)
    report(timeline.process("a"), due=5, consumers=0, task="__other__")
    timeline.fired(("NoConsumer", {"task": "__other__"}))
    timeline.check(tmp_path)

"""The shipped alert expressions, as they are and at the present time, on the two demos."""

import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from support import eventually
from support.dashboards import RULES, panel_query, true_alerts
from support.prometheus import Prometheus

pytestmark = pytest.mark.service

STAGED = {
    "follow_ledger": "TaskglassCrashLoop",
    "export_invoices": "TaskglassAttemptStuck",
    "watch_inbox": "TaskglassWorkerSilent",
    "refresh_prices": "TaskglassScheduleOverdue",
    "resize_images": "TaskglassLoopBlocked",
    "notify_partner": "TaskglassStoredJobsGaveUp",
}


@contextmanager
def demo(log, *options):
    command = [sys.executable, "-m", "taskglass_cli", "demo", "--forever", "--port", "0"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--log-format", "json", *options], stdout=output, stderr=output
        )
    try:
        yield eventually(lambda: re.search(r"http://\S+/metrics", log.read_text()))[0]
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demos")
    with ExitStack() as stack:
        targets = {
            "healthy": stack.enter_context(demo(directory / "healthy.log")),
            "trouble": stack.enter_context(demo(directory / "trouble.log", "--trouble")),
        }
        prometheus = stack.enter_context(Prometheus(directory, targets, interval="1s"))
        yield prometheus, directory / "trouble.log"


@pytest.mark.parametrize(("task", "alert"), STAGED.items())
def test_each_staged_trouble_makes_its_alert_true_and_is_located_in_the_log(world, task, alert):
    prometheus, log = world

    def located():
        lines = log.read_text().split("\n")[:-1]
        records = [json.loads(line) for line in lines if line.startswith("{")]
        places = [
            r.get("stack", "") + r.get("exception", "") for r in records if r.get("task") == task
        ]
        return any(re.search(rf'trouble\.py", line \d+, in {task}', place) for place in places)

    eventually(lambda: (alert, task) in true_alerts(prometheus, "trouble"), 60, 0.5)
    eventually(located)


def test_no_alert_was_ever_true_on_the_healthy_demo(world):
    prometheus, _ = world
    attempts = panel_query("overview", "Attempts", job="healthy")
    eventually(lambda: (prometheus.value(attempts) or 0) > 30, 60, 0.5)
    now = time.time()
    for name, rule in RULES.items():
        found = prometheus.api("query_range", query=rule["expr"], start=now - 120, end=now, step=1)
        assert not [each for each in found["result"] if each["metric"]["job"] == "healthy"], name
    assert prometheus.value(panel_query("overview", "Health", job="healthy")) == 0

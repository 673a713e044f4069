"""What Sentry's transport gets from jobs in child processes."""

import pytest

from processes.scripts import result_of, write

pytestmark = pytest.mark.service

JOBS = """
    import logging, os, subprocess, time, sentry_sdk
    from sentry_sdk import logger, metrics
    from sentry_sdk.crons import monitor

    def fail():
        card = str(4242 * 10_001)
        sentry_sdk.add_breadcrumb(message="first")
        logging.warning("second")
        subprocess.run(["true"])
        try:
            raise KeyError("by hand")
        except KeyError:
            sentry_sdk.capture_exception()
        logging.error("logged")
        raise ValueError("raised")

    def hang():
        time.sleep(600)

    def crash():
        sentry_sdk.add_breadcrumb(message="last words")
        os._exit(3)

    def crash_too():
        os._exit(3)

    @monitor(monitor_slug="nightly")
    def report():
        logger.warning("{rows} rows in {{braces}}", rows=3)
        metrics.count("rows", 3)
    """
MAIN = """
    import json, sentry_sdk, jobs
    from sentry_sdk.integrations.logging import LoggingIntegration
    from sentry_sdk.transport import Transport
    from taskglass import Supervisor, TaskSpec

    items = {}

    class Inbox(Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                items.setdefault(item.type, []).append(item.payload.json)

    with Supervisor(max_processes=1, log_failures=False) as sup:
        sup.add(TaskSpec.once(int, run_in="process", name="fail")).wait(30)  # A warm child.
        sentry_sdk.init(
            "http://key@127.0.0.1/1",
            transport=Inbox(),
            integrations=[LoggingIntegration(event_level=40)],
            auto_enabling_integrations=False,
            data_collection={"stack_frame_variables": False},
        )
        for fn in jobs.fail, jobs.report, jobs.hang, jobs.crash, jobs.crash_too:
            timeout = 0.2 if fn is jobs.hang else 30
            sup.add(TaskSpec.once(fn, run_in="process", timeout=timeout)).wait(30)
    sentry_sdk.flush()
    print(json.dumps(items, default=str))
    """


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentry")
    write(folder, jobs=JOBS, main=MAIN)
    return result_of(folder, "main.py", SENTRY_SPOTLIGHT="0")


def events_of(items, task):
    return [event for event in items["event"] if event["tags"]["task"] == task]


def error_of(event):
    return event["exception"]["values"][-1]


def breadcrumbs_of(event):
    return [crumb["message"] for crumb in event["breadcrumbs"]["values"]]


def test_each_event_comes_once_and_by_the_parents_settings(items):
    by_hand, logged, raised = events_of(items, "fail")
    assert error_of(by_hand)["type"] == "KeyError"
    assert logged["logentry"]["message"] == "logged"
    assert error_of(raised)["type"] == "ValueError"
    assert str(4242 * 10_001) not in str(items)


@pytest.mark.parametrize(
    ("task", "line"), [("fail", 'raise ValueError("raised")'), ("hang", "time.sleep(600)")]
)
def test_a_failure_has_the_childs_frames(items, task, line):
    [frame] = error_of(events_of(items, task)[-1])["stacktrace"]["frames"]
    assert frame["abs_path"].endswith("/jobs.py")
    assert frame["context_line"].strip() == line


def test_breadcrumbs_are_on_the_childs_events_and_on_its_failure_or_crash(items):
    by_hand, _, raised = events_of(items, "fail")
    assert breadcrumbs_of(by_hand) == ["first", "second", "true"]
    assert breadcrumbs_of(raised) == ["first", "second", "true", "logged"]
    assert breadcrumbs_of(*events_of(items, "crash")) == ["last words"]


def test_two_tasks_crashes_are_told_apart(items):
    for task in "crash", "crash_too":
        [event] = events_of(items, task)
        assert error_of(event)["type"].endswith("ProcessDied")
        assert event["fingerprint"] == ["{{ default }}", task]


def test_both_check_ins_of_a_monitor_arrive_with_one_id(items):
    began, ended = items["check_in"]
    assert (began["status"], ended["status"]) == ("in_progress", "ok")
    assert began["check_in_id"] == ended["check_in_id"]


def test_logs_and_metrics_arrive(items):
    logs = [log for batch in items["log"] for log in batch["items"]]
    [log] = [each for each in logs if "rows" in each["body"]]
    assert (log["level"], log["body"]) == ("warn", "3 rows in {braces}")
    [metric] = [each for batch in items["trace_metric"] for each in batch["items"]]
    assert (metric["name"], metric["type"], metric["value"]) == ("rows", "counter", 3)

"""A label that is set at `add` is in every kind of telemetry, and replaces nothing of ours."""

import json
import logging

import pytest
import structlog
from click.testing import CliRunner

from support import eventually
from support.command import taskglass, write_jobs
from support.otlp import Receiver, sends_logs
from support.prometheus import fetch, total
from taskglass import LogFields, Supervisor
from taskglass_cli._commands import main
from taskglass_structlog import StructlogExporter

LABELS = {"team": "billing", "task": "fake", "error.type": "fake", "event": "%s"}

JOBS = f"""
import logging

async def charge():
    log.info("own line")
    logging.warning("own record")
    raise OSError("declined")

async def idle():
    await current().stopped()

async def main():
    await sup.add(charge, labels={LABELS})
    await sup.add(TaskSpec.once(charge, name="unrelated", labels={{"team": "mail"}}))
    sup.add(idle, labels={LABELS})
    print('{{"event": "all done"}}', flush=True)

sup = Supervisor(specs=[main])
"""


def output(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)))
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.service
@sends_logs
def test_a_label_is_everywhere_and_in_metrics_only_when_listed(tmp_path):
    write_jobs(tmp_path, JOBS)
    options = ("--history", "runs.db", "--metric-label", "team", "--metric-label", "task=kind")
    with Receiver() as receiver:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint}
        env |= {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_LOGS_EXPORTER": "otlp"}
        with taskglass("run", "jobs:sup", *options, cwd=tmp_path, **env) as run:
            run.await_output("all done")
            eventually(lambda: 'team="mail"' in fetch(f"{run.url}/metrics"))
            eventually(lambda: "OSError" in fetch(f"{run.url}/status.json?label.team=mail"))
            metrics = fetch(f"{run.url}/metrics")
            report = json.loads(output("status", run.url, "--label", "team=billing", "--json"))
            table = output("status", run.url, "--label", "team=billing")
            run.stop()
            lines = [run.records(text)[0] for text in ("own line", "own record", "attempt_failed")]

    assert [(line["task"], line["labels"]) for line in lines] == [("charge", LABELS)] * 3
    sent = next(each.attributes for each in receiver.logs if "labels.team" in each.attributes)
    assert (sent["task"], sent["labels.task"]) == ("charge", "fake")

    [span] = [each for each in receiver.spans if each.name == "charge"]
    assert {key: span.attributes[f"taskglass.label.{key}"] for key in LABELS} == LABELS
    assert span.attributes["error.type"] == "OSError"

    assert [(task["name"], task["labels"]) for task in report["tasks"]] == [("idle", LABELS)]
    assert [failure["event"]["labels"] for failure in report["failures"]] == [LABELS]
    assert (table.count("team=billing"), "unrelated" in table) == (2, False)

    history = ("history", tmp_path / "runs.db", "--failures", "--label", "team=billing")
    rows = json.loads(output(*history, "--json"))
    assert [(row["name"], row["labels"]) for row in rows] == [("charge", LABELS)] * 2
    assert output(*history).count("team=billing") == 2

    listed = {"task": "charge", "team": "billing", "kind": "fake"}
    assert total(metrics, "taskglass_attempts_total", **listed) == 1
    assert receiver.total("taskglass.attempts", **listed) == 1
    assert "%s" not in metrics


async def test_the_default_log_and_a_tasks_own_records_have_them(caplog):
    async def charge():
        logging.getLogger("shop").warning("own")
        raise OSError

    caplog.handler.addFilter(fields := LogFields())
    try:
        async with Supervisor() as sup:
            await (handle := sup.add(charge, labels=LABELS))
        logging.getLogger("shop").warning("outside")
    finally:
        caplog.handler.removeFilter(fields)
    own, failure, outside = caplog.records
    assert own.labels == failure.labels == LABELS
    assert own.task == failure.task == handle.name
    assert "team=billing, task=fake, error.type=fake, event=%s) failed" in failure.getMessage()
    assert json.dumps([failure.labels, outside.labels]).endswith("{}]")


async def test_a_job_does_not_log_the_labels_of_the_task_that_added_it():
    async def bound():
        return structlog.contextvars.get_contextvars().get("labels")

    async def parent():
        return [(await sup.add(bound, labels=own)).value for own in (None, {"b": 2})]

    async with Supervisor(subscribers=StructlogExporter()) as sup:
        assert (await sup.add(parent, labels={"a": 1})).value == [None, {"b": "2"}]
        with structlog.contextvars.bound_contextvars(labels="the application's"):
            assert (await sup.add(bound)).value == "the application's"


@pytest.mark.parametrize("given", [["team"], ["team="], ["=a"], ["team=a", "--label", "team=b"]])
def test_a_filter_that_is_not_one_label_is_refused(tmp_path, given):
    (tmp_path / "h").touch()
    done = CliRunner().invoke(main, ["history", str(tmp_path / "h"), "--label", *given])
    assert (done.exit_code, "--label" in done.output) == (2, True)

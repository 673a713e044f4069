import json
import os
import pty
import signal
import socket
import sqlite3
from contextlib import closing, suppress

import pytest

from support import eventually
from support.command import taskglass, write_jobs
from support.prometheus import fetch

pytestmark = pytest.mark.service

HELLO = """
async def hello():
    log.info("hello")

specs = [TaskSpec.once(hello)]
"""


def test_specs_become_a_service_with_json_logs_metrics_a_page_and_history(tmp_path):
    write_jobs(
        tmp_path,
        """
        import logging, warnings

        def tick():
            log.info("tick")
            logging.getLogger("library").info("%d rows", 3)
            warnings.warn("old")

        specs = [TaskSpec.periodic(tick, every=60)]
        """,
    )
    options = ("--history", "runs.db")
    with taskglass("run", "jobs:specs", *options, cwd=tmp_path, TASKGLASS_NAME="shop") as run:
        counted = 'taskglass_attempts_total{result="succeeded",supervisor="shop",task="tick"} 1.0'
        eventually(lambda: counted in fetch(f"{run.url}/metrics"))
        assert "<html" in fetch(run.url)
        assert "ok" in fetch(f"{run.url}/healthz")
        assert run.url.startswith("http://127.0.0.1:")
        assert run.stop() == 0
        assert run.err == ""
        (own,) = run.records("tick")
        (standard,) = run.records("3 rows")
        assert run.records()[-1]["event"] == "supervisor_stopped"
        assert any(record.get("logger") == "py.warnings" for record in run.records())
    assert (own["task"], own["level"], len(own["trace_id"])) == ("tick", "info", 32)
    assert (standard["logger"], standard["trace_id"]) == ("library", own["trace_id"])
    with closing(sqlite3.connect(tmp_path / "runs.db")) as history:
        assert own["task_id"] in "".join(history.iterdump())


def test_on_a_terminal_the_logs_are_for_people(tmp_path):
    write_jobs(tmp_path, HELLO)
    ours, theirs = pty.openpty()
    with taskglass("run", "jobs:specs", cwd=tmp_path, stdout=theirs) as run:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux's end of file.
            while chunk := terminal.read(4096):
                shown += chunk
        assert run.wait(30) == 0
    assert b"hello" in shown and b"\x1b[" in shown and b'"event"' not in shown
    assert b"left_undone" in shown


def test_a_file_is_a_target_too_and_the_level_is_obeyed(tmp_path):
    write_jobs(tmp_path, HELLO + "one = specs[0]")
    with taskglass("run", tmp_path / "jobs.py:one", TASKGLASS_LOG_LEVEL="DEBUG") as run:
        assert run.wait(30) == 0
        assert run.records("attempt_succeeded")[0]["task"] == "hello"


def test_a_supervisor_keeps_its_own_exporters_and_set_up(tmp_path):
    write_jobs(
        tmp_path,
        """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from taskglass_prometheus import PrometheusExporter
        from taskglass_structlog import StructlogExporter

        trace.set_tracer_provider(provider := TracerProvider())

        async def look():
            assert trace.get_tracer_provider() is provider
            log.info("subscribed", names=sorted(sup.stats().subscribers))

        own = [StructlogExporter(log.bind(team="billing")), PrometheusExporter()]
        sup = Supervisor(specs=[look], subscribers=own)
        """,
    )
    with taskglass("run", "jobs:sup", cwd=tmp_path) as run:
        assert run.wait(30) == 0
        assert [record["team"] for record in run.records("supervisor_started")] == ["billing"]
        (record,) = run.records("subscribed")
        assert record["names"] == ["command", "otel", "prometheus", "status", "structlog"]
        assert not [record for record in run.records() if record["level"] != "info"]


@pytest.mark.parametrize(
    ("specs", "reason"),
    [
        ("[broken, asyncio.Event().set]", "1 of 2 task(s) failed."),
        ("[TaskSpec.once(broken, critical=True), TaskSpec.worker(asyncio.Event().wait)]", "broken"),
    ],
)
def test_a_failed_task_makes_the_status_1(tmp_path, specs, reason):
    write_jobs(tmp_path, f"async def broken(): raise ValueError('no good')\nspecs = {specs}")
    with taskglass("run", "jobs:specs", cwd=tmp_path) as run:
        assert run.wait(30) == 1
        assert "ValueError: no good" in run.records("attempt_failed")[0]["exception"]
        assert reason in run.records("service_failed")[0]["detail"]
        assert run.err == ""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_a_job_finish_and_stops_a_worker(tmp_path, number):
    write_jobs(
        tmp_path,
        """
        interrupted = asyncio.Event()

        async def worker():
            try:
                log.info("ready")
                await asyncio.Event().wait()
            finally:
                interrupted.set()

        async def job():
            log.info("ready")
            await interrupted.wait()
            log.info("finished")

        specs = [TaskSpec.worker(worker), job]
        """,
    )
    with taskglass("run", "jobs:specs", cwd=tmp_path) as run:
        run.await_output("ready", times=2)
        run.send_signal(number)
        assert run.wait(30) == 0
        assert run.records("finished")


def test_a_taken_port_is_one_line_and_no_task_runs(tmp_path):
    write_jobs(tmp_path, HELLO)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with taskglass("run", "jobs:specs", "--port", port, cwd=tmp_path) as run:
            assert run.wait(30) == 2
            assert f"Port {port} is in use" in run.err
            assert (run.err.count("\n"), run.out) == (1, "")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["jobs:sup", "--grace", "3"], "write Supervisor(grace=...)"),
        (["jobs:specs", "--grace", "-1"], "grace=-1"),
        (["jobs:sup"], "has no tasks"),
        (["jobs:needy"], "argument"),
    ],
)
def test_what_cannot_run_gets_one_line(tmp_path, arguments, advice):
    write_jobs(tmp_path, HELLO + "sup = Supervisor()\nneedy = [lambda order: None]")
    with taskglass("run", *arguments, cwd=tmp_path) as run:
        assert run.wait(30) == 2
        assert advice in run.err
        assert run.err.count("\n") == 1


def test_spans_can_go_to_the_console(tmp_path):
    write_jobs(tmp_path, HELLO)
    env = {"OTEL_TRACES_EXPORTER": "console", "TASKGLASS_LOG_LEVEL": "error"}
    with taskglass("run", "jobs:specs", cwd=tmp_path, **env) as run:
        assert run.wait(30) == 0
        span = json.loads(run.out)
    assert (span["name"], span["resource"]["attributes"]["service.name"]) == ("hello", "jobs")


@pytest.mark.parametrize(("port", "servers"), [(0, 1), (None, 2)])
def test_a_supervisors_own_status_page_is_used_if_it_listens(tmp_path, port, servers):
    write_jobs(
        tmp_path,
        f"""
        from taskglass_status import StatusServer
        idle = TaskSpec.worker(asyncio.Event().wait)
        sup = Supervisor(specs=idle, subscribers=StatusServer({port}))
        """,
    )
    env = {"TASKGLASS_PORT": "" if port == 0 else 0}
    with taskglass("run", "jobs:sup", cwd=tmp_path, **env) as run:
        assert fetch(f"{run.url}/metrics").count('queue_depth{subscriber="status') == servers
        assert run.stop() == 0


def test_a_log_reader_that_goes_away_fails_no_task(tmp_path):
    write_jobs(tmp_path, HELLO)
    ours, theirs = os.pipe()
    os.close(ours)
    with open(theirs, "wb"), taskglass("run", "jobs:specs", cwd=tmp_path, stdout=theirs) as run:
        assert run.wait(30) == 0
        assert "supervisor_stopped" in run.err and "BrokenPipe" not in run.err

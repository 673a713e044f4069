"""The whole service, for processes that share nothing but a queue."""

import json
import re
import signal
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from support import eventually, free_port
from support.command import taskglass
from support.queues import new_database, sql
from support.status import TOKEN, controlled, fail, free_range, get, refresh, serving
from taskglass import Backoff, CriticalTaskError, JobQueue, QueueError, Supervisor, TaskSpec
from taskglass.exporting import QueueView, process_id, summarize
from taskglass.serving import HttpServer
from taskglass_cli import main
from taskglass_status import Sighting, StatusServer, service_view

pytestmark = pytest.mark.service


def service(url):
    return get(f"{url}/service.json").json()


def presences(url):
    return sorted(process["presence"] for process in service(url)["processes"])


@contextmanager
def round_robin(ports):
    """A load balancer that sends each request to the next of these ports. Yields its URL."""
    turns = cycle(ports)

    def app(environ, start_response):
        url = f"http://127.0.0.1:{next(turns)}{environ['PATH_INFO']}?{environ['QUERY_STRING']}"
        headers = {
            key.removeprefix("HTTP_").replace("_", "-").title(): value
            for key, value in environ.items()
            if key.startswith("HTTP_")
        }
        answer = get(url, environ["REQUEST_METHOD"], **headers)
        kept = [(key, value) for key, value in answer.headers.items() if key.startswith("content")]
        start_response(f"{answer.status} Relayed", kept)
        return [answer.text.encode()]

    with closing(HttpServer(app, "127.0.0.1", 0)) as server:
        yield server.url


@contextmanager
def replicas(dsn):
    """Two behind a load balancer, and a worker with no page. Yields the page and the worker."""
    with ExitStack() as stack:
        ports = {}
        runs = {}
        for role in ("well", "troubled", "worker"):
            ports[role] = free_port()
            command = ["-m", "uvicorn", "replica_app:app", "--port", ports[role]]
            variables = {"ROLE": role, "QUEUE": dsn, "TASKGLASS_CONTROL_TOKEN": TOKEN}
            runs[role] = stack.enter_context(
                taskglass(*command, program=sys.executable, cwd=Path(__file__).parent, **variables)
            )
        eventually(lambda: all("running on" in run.err for run in runs.values()), timeout=60)
        url = stack.enter_context(round_robin([ports["well"], ports["troubled"]]))
        yield f"{url}/taskglass", runs["worker"]


def test_behind_a_load_balancer_the_page_shows_every_replica_and_its_hung_line(page, cluster):
    dsn = new_database(cluster)
    with replicas(dsn) as (url, worker):
        eventually(lambda: all(service(url)["slow_total"] == 2 for _ in range(2)), timeout=30)
        page.goto(f"{url}/")
        for _ in range(2):  # Once from each replica.
            expect(page.locator("#verdict")).to_have_text("Degraded")
            expect(page.locator("#processes tbody tr")).to_have_count(3)
            expect(page.locator("#reasons")).to_contain_text("Task charge is crash-looping")
            refresh(page)

        for shift in range(2):  # Whichever replica the click lands on.
            page.goto("about:blank")
            page.goto(f"{url}/")
            link = page.locator("#reasons li", has_text="reconcile is slow").get_by_text(
                "See where"
            )
            link.wait_for()
            for _ in range(shift):
                get(f"{url}/healthz")
            link.click()
            for _ in range(3):
                expect(page.locator("mark:visible")).to_contain_text("# The hung line.")
                expect(page.locator("#stale")).to_be_hidden()
                refresh(page)

        for _ in range(3):
            result = CliRunner().invoke(main, ["status", url, "--stacks"])
            assert result.exit_code == 0, result.output
            assert "shop: degraded, in 3 processes" in result.stdout
            assert result.stdout.count("# The hung line.") >= 1

        page.get_by_role("link", name="Service").click()
        page.locator("#reasons li", has_text="settle is slow").get_by_text("See where").click()
        expect(page.locator("#job-stack mark")).to_contain_text("# The hung line.")
        expect(page.locator("#job-facts")).to_contain_text(re.compile(f"Runs in.*:{worker.pid}"))
        page.get_by_label("Control token").fill(TOKEN)
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Cancel job").click()
        expect(page.locator("#job-facts .chip")).to_have_text(["canceled"])

        page.get_by_role("link", name="Service").click()
        worker.send_signal(signal.SIGSTOP)
        try:
            frozen = page.locator("#processes tr", has_text=f":{worker.pid}")
            expect(frozen).to_contain_text("Silentlast heard")
            expect(page.locator("#tiles")).to_contain_text("Runningat least")
            result = CliRunner().invoke(main, ["status", url])
            assert (result.exit_code, "shop: silent" in result.stdout) == (1, True)
        finally:
            worker.send_signal(signal.SIGCONT)
        worker.send_signal(signal.SIGTERM)
        expect(page.locator("#processes tbody tr")).to_have_count(2)


def test_a_process_on_a_port_of_the_range_and_in_the_queue_counts_once(tmp_path):
    ports = free_range(2)
    with (
        closing(JobQueue(tmp_path / "jobs.db")) as queue,
        serving(server=StatusServer(port=ports), queue=queue) as (_, server),
        serving(server=StatusServer(port=ports), queue=queue),
        Supervisor(name="worker", queue=queue),
    ):
        eventually(lambda: len(QueueView(queue).processes()) == 3)
        eventually(lambda: len(presences(server.url)) == 3)
        reachable = sorted(each["reachable"] for each in service(server.url)["processes"])
        assert reachable == [False, True, True]


def store_summary(location, owner, text, written_at=1e10):
    """As if another process had written it. One from the future stays fresh."""
    values = f"'{owner}', 'default', '[]', 1e10, '{text}', {written_at}"
    columns = "id, queue, names, lease_ends, summary, summary_at"
    sql(location, f"INSERT INTO taskglass_processes ({columns}) VALUES ({values})")


@contextmanager
def beside_a_failing_worker(folder, message):
    """Yields the page of an idle process. The worker has no page, and knows no token."""
    with Supervisor(grace=0, log_failures=False) as worker:
        spec = TaskSpec.restartable(fail, name="charge", backoff=Backoff.constant(3_600))
        handle = worker.add(spec, message)
        eventually(lambda: handle.info().streak)
        summary = summarize(worker) | {"health": {"status": "degraded", "reasons": [message]}}
        worker.request_shutdown()
    location = str(folder / "jobs.db")
    with closing(JobQueue(location)) as queue, controlled(queue=queue) as (_, server):
        eventually(QueueView(queue).processes)
        store_summary(location, "worker", json.dumps(summary))
        yield server


def test_a_worker_that_does_not_know_the_token_cannot_give_it_away(tmp_path):
    with beside_a_failing_worker(tmp_path, f"refused {TOKEN}") as server:
        for path in ("service.json", "processes.json"):
            text = get(f"{server.url}/{path}").text
            assert "refused ***" in text
            assert TOKEN not in text


def test_the_command_leaves_no_replica_out_of_its_counts_unsaid(tmp_path):
    def status(*options):
        return CliRunner().invoke(main, ["status", server.url, *options]).stdout

    def view(*options):
        return json.loads(status("--json", *options))["service"]

    with beside_a_failing_worker(tmp_path, "card network is down") as server:
        for options in ([], ["--name", "charge"], ["--search", " HARG"]):
            found = view(*options)
            assert [name["states"] for name in found["names"]] == [{"backoff": 1}]
            assert [failure["event"]["task"] for failure in found["failures"]] == ["charge"]
            assert found["names_complete"]
        found = view("--name", "char")
        assert (found["names"], found["failures"], found["names_complete"]) == ([], [], True)
        found = view("--label", "team=billing")  # A summary cannot be narrowed by that.
        assert (found["names"], found["failures"], found["names_complete"]) == ([], [], False)
        assert "No task is active." not in status()
        assert "1 task(s) are in processes that cannot be asked from here." in status()


def test_an_outage_that_ended_while_nobody_looked_is_not_reported(tmp_path, monkeypatch):
    def refuse(_view):
        raise QueueError("It is out of reach.")

    monkeypatch.setattr("taskglass_status._replicas._FRESH", 0)
    monkeypatch.setattr("taskglass_status._replicas._NO_WAIT_FOR", 0)
    with closing(JobQueue(tmp_path / "jobs.db")) as queue, serving(queue=queue) as (_, server):
        with monkeypatch.context() as outage:
            outage.setattr(QueueView, "processes", refuse)
            assert service(server.url)["trouble"].endswith("It is out of reach.")
        assert service(server.url)["trouble"] is None


def test_a_damaged_summary_is_ignored_and_an_old_one_is_silent(location, queue):
    with serving(queue=queue) as (sup, server):
        eventually(QueueView(queue).processes)
        old = summarize(sup) | {"process": "old"}
        stopped = old | {
            "health": {"status": "down", "reasons": ["The supervisor is not running."]}
        }
        texts = ["{", '{"format": 1}', json.dumps(old), json.dumps(stopped | {"process": "left"})]
        for number, text in enumerate(texts):
            store_summary(location, number, text, written_at=1)
        view = service(server.url)
        found = {each["id"]: each["presence"] for each in view["processes"]}
        assert found == {process_id(sup): "live", "old": "silent"}
        assert (view["health"]["status"], view["complete"]) == ("degraded", False)


def test_without_its_database_the_page_answers_and_says_what_it_cannot_know():
    with (
        closing(JobQueue(f"postgresql://app:hunter2@127.0.0.1:{free_port()}/shop")) as queue,
        serving(queue=queue) as (_, server),
    ):
        view = service(server.url)
        assert view["trouble"].startswith("Processes that share only the queue may be missing.")
        assert not view["complete"]
        answer = get(f"{server.url}/jobs.json?state=failed")
        assert (answer.status, "hunter2" in answer.text) == (503, False)
        result = CliRunner().invoke(main, ["status", server.url, "--json"])
        assert (result.exit_code, "may be missing" in result.stderr) == (1, True)
        assert not json.loads(result.stdout)["service"]["complete"]


def test_a_database_that_hangs_does_not_hang_the_page(cluster):
    dsn = new_database(cluster)
    with closing(JobQueue(dsn)) as queue, serving(queue=queue) as (_, server):
        eventually(QueueView(queue).processes)
        with psycopg.connect(dsn) as holder:
            holder.execute("LOCK TABLE taskglass_processes")
            assert service(server.url)["trouble"].endswith("The queue's database does not answer.")
        eventually(lambda: service(server.url)["trouble"] is None)


def test_summaries_go_on_while_old_jobs_cannot_be_deleted(cluster):
    dsn = new_database(cluster)
    with closing(JobQueue(dsn)) as queue, Supervisor(queue=queue) as sup:
        eventually(lambda: sup.stats().queue.counted_at)
        waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        with psycopg.connect(dsn, autocommit=True) as holder:
            holder.execute("SELECT pg_advisory_lock(1)")
            holder.execute(
                "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql"
                " AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';"
                " CREATE TRIGGER hold AFTER DELETE ON taskglass_jobs EXECUTE FUNCTION hold()"
            )
            eventually(lambda: sql(dsn, waiting))
            written = "SELECT summary_at FROM taskglass_processes"
            before = sql(dsn, written)
            eventually(lambda: sql(dsn, written) != before)
            assert sql(dsn, waiting)


def status_of(*supervisors):
    sightings = [Sighting(summarize(each), each.name) for each in supervisors]
    return service_view(sightings, 0)["health"]["status"]


def test_a_worker_that_starts_or_stops_does_not_make_the_service_down():
    release = threading.Event()
    unstarted = Supervisor()
    with Supervisor() as well, Supervisor(grace=60) as stopping:
        handle = stopping.add(release.wait)
        eventually(lambda: handle.state == "running")
        stopping.request_shutdown()
        eventually(lambda: stopping.health().status == "down")
        try:
            assert status_of(well, stopping, unstarted) == "ok"
            assert status_of(stopping, unstarted) == "down"
        finally:
            release.set()


def test_a_worker_that_stops_for_a_critical_task_does_make_it_down():
    with pytest.raises(CriticalTaskError), Supervisor(log_failures=False) as broken:
        broken.add(TaskSpec.once(fail, critical=True)).wait()
    with Supervisor() as well:
        assert status_of(well, broken) == "down"

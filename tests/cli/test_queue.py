"""`taskglass queue`, and `taskglass run` with a queue."""

import json
import os
import pty
import sqlite3
import subprocess
from contextlib import closing

import pytest
from click.testing import CliRunner

from support import eventually
from support.command import SCRIPT, environment, taskglass, write_jobs
from support.queues import new_database, sql
from taskglass import JobQueue, Supervisor, TaskSpec, current
from taskglass_cli import main

pytestmark = pytest.mark.service

PERSONAL = "ada-lovelace"


async def send(_to: str) -> str:
    tenant = current().labels.get("tenant")
    if tenant == "acme":
        raise ConnectionError("refused \x1b[2J\nFAKE ROW password=hunter2hunter2")
    if tenant == "globex":
        raise TimeoutError("too slow")
    return PERSONAL


SEND = TaskSpec.once(send, name="send")


def run(*arguments):
    return CliRunner().invoke(main, ["queue", *map(str, arguments)])


def count(queue, state):
    return len(queue.jobs_blocking(state=state))


@pytest.fixture
def ids(queue):
    """Three failed jobs of acme, one of globex, one that completed, and one that waits."""
    queue.register(SEND)
    tenants = ["acme", "acme", "acme", "globex", "initech"]
    made = [queue.enqueue_blocking(SEND, PERSONAL, labels={"tenant": each}) for each in tenants]
    with Supervisor(queue=queue, log_failures=False):
        for job_id in made:
            queue.wait_blocking(job_id, 30)
    return [*made, queue.enqueue_blocking(SEND, PERSONAL, key=PERSONAL)]


def test_list_takes_the_filters_and_groups_by_error(location, ids):
    def listed(*filters):
        return [job["id"] for job in json.loads(run("list", location, "--json", *filters).stdout)]

    assert listed() == listed("--name", "send", "--since", "1h") == ids[::-1]
    assert listed("--state", "FAILED", "--label", "tenant=globex") == [ids[3]]
    assert listed("--name", "other") == listed("--queue-name", "other") == []
    assert "there may be more" in run("list", location, "-n", 2).stderr
    rows = [line.split()[:4] for line in run("list", location, "--by-error").stdout.splitlines()]
    assert rows[1:] == [
        ["3", "send", "ConnectionError", ids[2]],
        ["1", "send", "TimeoutError", ids[3]],
    ]


def test_nothing_personal_or_secret_is_shown_and_text_stays_text(location, ids):
    commands = [["list", location], ["list", location, "--by-error"]]
    commands += [["show", location, job_id] for job_id in ids]
    for command in commands:
        for result in run(*command), run(*command, "--json"):
            assert result.exit_code == 0
            for unwanted in (PERSONAL, "hunter2", "\x1b", "\nFAKE"):
                assert unwanted not in result.output
    shown = run("show", location, ids[0]).stdout
    assert "tenant=acme" in shown and "raise ConnectionError" in shown


def test_a_change_by_id_says_what_became_of_each(location, queue, ids):
    result = run("retry", location, ids[0], ids[4], "nobody")
    assert (result.exit_code, result.stdout) == (1, f"Retried {ids[0]}.\n")
    assert f"{ids[4]} is completed" in result.stderr and "no job nobody" in result.stderr
    assert run("cancel", location, ids[0], ids[5]).exit_code == 0
    assert count(queue, "canceled") == 2
    assert run("show", location, "nobody").exit_code == 1


def test_a_change_by_filters_says_how_many(location, queue, ids):
    for mistake in [], [ids[0], "--name", "send"], ["--state", "waiting"]:
        assert run("retry", location, *mistake).exit_code == 2
    assert run("retry", location, "--label", "tenant=acme").stdout == "Retried 3 job(s).\n"
    assert run("cancel", location, "--state", "waiting").stdout == "Canceled 4 job(s).\n"
    assert count(queue, "failed") == 1


def test_one_group_of_errors_can_be_narrowed_and_retried(location, queue, ids):
    groups = run("list", location, "--by-error", "--label", "tenant=globex", "--json").stdout
    assert [group["error_type"] for group in json.loads(groups)] == ["TimeoutError"]
    assert "have 1 more job(s)" in run("list", location, "--by-error", "-n", 1).stderr
    assert run("retry", location, "--error", "TimeoutError").stdout == "Retried 1 job(s).\n"
    assert queue.get_blocking(ids[3]).state == "waiting"


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("options", "typed", "left"), [([], "n", 4), ([], "y", 0), (["--yes"], "n", 0)]
)
def test_on_a_terminal_it_asks_first(location, queue, ids, options, typed, left):
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs, "rb") as terminal:
        keyboard.write(f"{typed}\n".encode())
        command = [SCRIPT, "queue", "retry", location, "--name", "send", *options]
        done = subprocess.run(
            command, stdin=terminal, capture_output=True, text=True, env=environment(), timeout=60
        )
    assert ("Retry 4 failed job(s)?" in done.stderr) == (not options)
    assert count(queue, "failed") == left


def test_a_place_with_no_queue_is_left_as_it_was(tmp_path, cluster):
    (tmp_path / "notes.txt").write_text("no database, but long enough to be taken for one" * 9)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE mine (x)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    empty = new_database(cluster)
    for place in [*before, tmp_path / "typo" / "jobs.db", f"sqlite:///{tmp_path}/typo.db", empty]:
        for command in ["list", place], ["cancel", place, "--name", "send"]:
            result = run(*command)
            assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert sql(empty, "SELECT to_regclass('taskglass_jobs')") == [(None,)]


def test_a_password_is_not_shown(cluster):
    address = cluster.dsn.partition("://")[2].rpartition("@")[2]
    result = run("list", f"postgresql://nobody:hunter2hunter2@{address}")
    assert result.exit_code == 1
    assert "hunter2" not in result.output


def test_the_printed_schema_makes_a_queue(tmp_path, cluster):
    dsn = new_database(cluster)
    sql(dsn, run("schema").stdout)
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as file:
        file.executescript(run("schema", "sqlite").stdout)
    for place in dsn, tmp_path / "jobs.db":
        assert run("list", place, "--json").stdout == "[]\n"
    assert run("schema", tmp_path / "new.db").stdout == run("schema", "sqlite").stdout
    assert not os.path.exists(tmp_path / "new.db")


def test_run_and_queue_take_a_queue_in_a_module(tmp_path):
    write_jobs(
        tmp_path,
        """
        async def send(to: str):
            log.info("sent")

        queue = JobQueue("jobs.db", "mail")
        queue.register(TaskSpec.once(send, name="send"))
        """,
    )
    with taskglass("queue", "list", "jobs:queue", cwd=tmp_path) as early:
        assert early.wait(30) == 1
        assert not (tmp_path / "jobs.db").exists()
    with (
        taskglass("run", "jobs:queue", "--name", "mailer", cwd=tmp_path) as service,
        closing(JobQueue(tmp_path / "jobs.db", "mail")) as queue,
    ):
        service.await_output("serving")
        job_id = queue.enqueue_blocking(queue.register(SEND), "ada")
        eventually(lambda: service.records("sent"))
        assert (service.stop(), service.err) == (0, "")
    with taskglass("queue", "show", "jobs.py:queue", job_id, cwd=tmp_path) as shown:
        assert shown.wait(30) == 0
        assert "completed" in shown.out

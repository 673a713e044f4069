"""A real project in other processes, on `django.tasks` or, before Django 6, on its backport."""

import json
import re
from pathlib import Path

import httpx
import pytest

from support import eventually
from support.processes import python, serving
from support.queues import is_postgres, new_database, sql

pytestmark = pytest.mark.service

PROJECT = Path(__file__).parent / "project"
CASES = ["Enqueuing", "WithNoDatabase", "Running", "Flushing", "LeftRunning"]


def manage(location, *arguments, **env):
    return python("manage.py", *arguments, cwd=PROJECT, LOCATION=location, **env)


def output_of(location, *arguments, status=0, **env):
    with manage(location, *arguments, **env) as program:
        assert program.wait(100) == status
        return program.output


def run_cases(location, *names, options=(), **env):
    labels = [f"shop.cases.{name}" for name in names]
    return output_of(location, "test", "--noinput", *options, *labels, **env)


def assert_untouched(location):
    if is_postgres(location):
        assert sql(location, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    else:
        assert list(Path(location).parent.iterdir()) == []


def states(location):
    return dict(sql(location, "SELECT name, state FROM taskglass_jobs"))


def test_a_projects_tests_pass_and_leave_the_real_database_alone(location):
    extras = {"OPTIONS": {"pool": True}} if is_postgres(location) else {}
    assert "Ran 24 tests" in run_cases(location, *CASES, DATABASE_EXTRAS=json.dumps(extras))
    assert_untouched(location)


def test_a_parallel_run_on_copies_of_the_test_database(location, tmp_path):
    extras = {} if is_postgres(location) else {"TEST": {"NAME": str(tmp_path / "tests.db")}}
    output = run_cases(
        location,
        "Enqueuing",
        "Flushing",
        options=["--parallel", "2"],
        DATABASE_EXTRAS=json.dumps(extras),
    )
    assert "Ran 10 tests" in output
    assert_untouched(location)


def test_a_run_with_no_test_database_is_refused_the_real_one(tmp_path):
    location = str(tmp_path / "real.db")
    assert "Ran 1 test" in run_cases(location, "WithNoTestDatabase")
    assert_untouched(location)


ENQUEUE = """
from django.core.management import call_command
from django.db import transaction
call_command("migrate", run_syncdb=True, verbosity=0)

from mysite.urls import beside_the_views
from shop import reports, tasks, unlisted
from shop.tasks import nested

with transaction.atomic():
    tasks.echo.enqueue("rolled back")
    transaction.set_rollback(True)
with transaction.atomic():
    tasks.send_receipt.enqueue(tasks.Order.objects.create().id)
for each in beside_the_views, reports.listed_in_the_settings, nested.in_a_submodule:
    each.enqueue()
for each in unlisted.hidden, tasks.fail, tasks.mail, tasks.outlast_the_first_worker:
    each.enqueue()
tasks.hang.enqueue()
"""


def test_the_command_runs_what_a_shell_has_enqueued(location):
    output_of(location, "shell", "-c", ENQUEUE)
    sql(
        location, "UPDATE taskglass_jobs SET name = 'shop.tasks.not_a_task' WHERE name LIKE '%hang'"
    )
    expected = {
        "shop.tasks.send_receipt": "completed",
        "mysite.urls.beside_the_views": "completed",
        "shop.reports.listed_in_the_settings": "completed",
        "shop.tasks.nested.in_a_submodule": "completed",
        "shop.tasks.fail": "failed",
        "shop.tasks.outlast_the_first_worker": "running",
        "mail:shop.tasks.mail": "ready",
        "shop.unlisted.hidden": "ready",
        "shop.tasks.not_a_task": "ready",
    }
    options = ["--port", "0", "--queue", "default", "--name", "shop", "--grace", "0.1"]
    with manage(location, "taskglass", *options) as worker:
        worker.await_output("waiting for the stop")
        worker.await_output('"serving"')
        eventually(lambda: states(location) == expected)
        url = re.search(r"http://127\.0\.0\.1:\d+", worker.output)[0]
        with httpx.Client(base_url=url, trust_env=False) as client:
            assert client.get("/").status_code == 200
            metrics = client.get("/metrics").text
            assert 'supervisor="shop"' in metrics
            assert 'task="shop.tasks.send_receipt"' in metrics
        assert worker.stop() == 0
        assert "The tasks of legacy cannot run here" in worker.output
        assert "was imported" not in worker.output
        assert "was called" not in worker.output
        assert "hunter2" not in worker.output
    assert sql(location, "SELECT receipt_sent FROM shop_order") == [(True,)]

    expected["shop.tasks.outlast_the_first_worker"] = "completed"
    expected["mail:shop.tasks.mail"] = "completed"
    with manage(location, "taskglass", "--port", "0", OWN_LOGGING=1) as worker:
        eventually(lambda: states(location) == expected)
        assert worker.stop() == 0
        assert "own line: supervisor_stopped" in worker.output


def test_a_command_that_cannot_start_says_why(tmp_path):
    output = output_of(tmp_path / "db", "taskglass", "--queue", "male", status=2)
    assert "has no queue 'male'. Its QUEUES are default, mail." in output


def test_a_supervisor_inside_gunicorn(location, tmp_path):
    output_of(location, "migrate", "--run-syncdb")
    command = "-m", "gunicorn", "mysite.wsgi", "--bind", "127.0.0.1:0", "--workers", "2"
    with serving(*command, cwd=PROJECT, LOCATION=location, HOME=tmp_path) as (web, client):
        for path in ["/orders", "/async-orders"] * 10:
            assert client.post(path).status_code == 200
        done = "SELECT count(*) FROM taskglass_jobs WHERE state = 'completed' AND attempts = 1"
        eventually(lambda: sql(location, done) == [(20,)])
        assert web.stop() == 0
    assert sql(location, "SELECT count(*) FROM shop_order WHERE receipt_sent") == [(20,)]


def test_the_options_of_a_postgres_connection_are_the_queues_too(cluster):
    location = new_database(cluster)
    sql(location, 'CREATE ROLE "the owner"; CREATE SCHEMA shop AUTHORIZATION "the owner"')
    options = {
        "assume_role": "the owner",
        "options": "-c search_path=shop",
        "server_side_binding": True,
    }
    output_of(location, "shell", "-c", ENQUEUE, DATABASE_EXTRAS=json.dumps({"OPTIONS": options}))
    table = "SELECT schemaname, tableowner FROM pg_tables WHERE tablename = 'taskglass_jobs'"
    assert sql(location, table) == [("shop", "the owner")]

"""The example for FastAPI and SQLAlchemy, under uvicorn and on both databases."""

import re

import pytest

from support import ROOT, eventually
from support.processes import serving
from support.queues import is_postgres, sql

pytestmark = pytest.mark.service

USERS = 20


def service(location):
    if is_postgres(location):
        url = location.replace("postgresql:", "postgresql+psycopg:")
    else:
        url = f"sqlite+aiosqlite:///{location}"
    arguments = ["--app-dir", ROOT / "examples", "stored_jobs:app", "--port", 0]
    return serving("-m", "uvicorn", *arguments, DATABASE_URL=url)


def begun(program):
    return [int(user) for user in re.findall(r"welcoming user (\d+)", program.output)]


def sign_up(client, count):
    return [client.post(f"/users?email=u{n}@example.com").json()["job"] for n in range(count)]


def await_completion(client, job):
    eventually(lambda: client.get(f"/jobs/{job}").json()["state"] == "completed", 60, 0.1)


def test_every_job_outlasts_a_deploy_and_a_kill(location):
    with service(location) as (first, client):
        jobs = sign_up(client, USERS)
        first.await_output("welcoming")
        first.stop()
        finished_first = begun(first)
        assert "Traceback" not in first.output
    welcomed = sql(location, "SELECT id FROM users WHERE welcomed ORDER BY id")
    assert [user for (user,) in welcomed] == sorted(finished_first)

    with service(location) as (second, client):
        jobs += sign_up(client, USERS)
        second.await_output("welcoming")
        second.kill()
        second.wait()
        again = begun(second)
    assert sql(location, "SELECT 1 FROM taskglass_jobs WHERE finished_at IS NULL")
    sql(location, "UPDATE taskglass_processes SET lease_ends = lease_ends - 15")  # Spares the wait.

    with service(location) as (third, client):
        for job in jobs:
            await_completion(client, job)
        assert client.get("/jobs/nobody").status_code == 404
        again += begun(third)
    assert sql(location, "SELECT count(*) FROM users WHERE welcomed") == [(2 * USERS,)]
    assert not set(again) & set(finished_first)

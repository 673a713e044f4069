"""Fixtures that give a test an empty queue, on each database. Import them in a conftest."""

import sqlite3
from contextlib import closing
from itertools import count

import psycopg
import pytest

from support.postgres import running_cluster
from taskglass import JobQueue

_numbers = count()


@pytest.fixture(scope="session")
def cluster():
    with running_cluster() as running:
        yield running


def new_database(cluster):
    """The DSN of an empty one."""
    name = f"test_{next(_numbers)}"
    cluster.query(f"CREATE DATABASE {name}")
    return f"{cluster.dsn.rpartition('/')[0]}/{name}"


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "jobs.db")
        return
    cluster = request.getfixturevalue("cluster")
    dsn = new_database(cluster)
    yield dsn
    # Once its files have reached the disk, deleting them can take half a second.
    cluster.query(f"DROP DATABASE {dsn.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture
def queue(location):
    with closing(JobQueue(location)) as made:
        yield made


def is_postgres(location):
    return location.startswith("postgresql:")


def sql(location, statement):
    """Run a statement behind the queue's back."""
    if is_postgres(location):
        connection = psycopg.connect(location, autocommit=True)
    else:
        connection = sqlite3.connect(location, isolation_level=None, timeout=30)
    with closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None

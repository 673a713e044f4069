import asyncio
import logging
import sys
import traceback
from contextlib import ExitStack, closing
from datetime import timedelta

import psycopg
import pytest

from support import eventually, eventually_async, free_port
from support.postgres import PASSWORD, Proxy, dsn_at, pooler, running_cluster
from taskglass import ConfigError, PostgresLeader, Supervisor, TaskSpec
from taskglass.testing import Recorder

service = pytest.mark.service


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://app:se@cret@127.0.0.1/db",
        "postgresql://app:se/cret@127.0.0.1/db",
        "postgresql://app:se%cret@127.0.0.1/db",
        "postgresql://app:secret@[::1/db",
        "mysql://app:secret@127.0.0.1/db",
        "host=127.0.0.1 password=se cret",
        "host=127.0.0.1 password=secret\0",
        "host=127.0.0.1 password=secret\ud800",
        b"password=secret",
        None,
    ],
)
def test_a_wrong_dsn_is_refused_and_not_shown(dsn):
    with pytest.raises(ConfigError, match="dsn is not valid") as caught:
        PostgresLeader(dsn, "app")
    assert caught.value.__context__ is None
    assert "cret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("name", "lease", "keyword"),
    [
        ("", 5, "name"),
        (7, 5, "name"),
        ("a", 0.5, "lease"),
        ("a", 1e9, "lease"),
        ("a", "5", "lease"),
    ],
)
def test_wrong_options_are_refused(name, lease, keyword):
    with pytest.raises(ConfigError, match=f"{keyword} must be"):
        PostgresLeader("host=127.0.0.1", name, lease=lease)


def test_without_psycopg_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[postgres\]'"):
        PostgresLeader("host=127.0.0.1", "app")


@service
def test_a_name_is_one_lock_however_the_dsn_is_spelled(postgres):
    pairs = f"host=127.0.0.1 port={postgres.port} user=app password={PASSWORD} dbname=postgres"
    sqlalchemy = postgres.dsn.replace("postgresql:", "postgresql+asyncpg:")
    name = "o'clock; --"
    with (
        closing(PostgresLeader(postgres.dsn, name).campaign()) as first,
        closing(PostgresLeader(pairs, name, lease=timedelta(seconds=9)).campaign()) as second,
        closing(PostgresLeader(sqlalchemy, "another").campaign()) as unrelated,
    ):
        assert [next(first), next(second), next(unrelated)] == [True, False, True]
        first.close()
        eventually(lambda: next(second))


@service
@pytest.mark.real_time
@pytest.mark.parametrize("trouble", ["wrong password", "no server"])
async def test_an_unreachable_database_stops_no_other_task_and_leaks_no_password(
    postgres, trouble, caplog
):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    port = free_port() if trouble == "no server" else postgres.port
    leader = PostgresLeader(dsn_at(port, "s3cr3t"), "app", lease=1)
    recorder = Recorder()
    async with Supervisor(subscribers=recorder, leader=leader) as sup:
        singleton = sup.add(TaskSpec.worker(asyncio.Event().wait, singleton=True))
        event = await recorder.wait_for("leadership_changed")
        assert (await sup.add(asyncio.sleep, 0)).ok
        assert (singleton.state, event.error.type) == ("standby", "OperationalError")
        health = sup.health()
    assert health.status == "degraded"
    assert str(port) in health.reasons[0]
    assert "OperationalError" in caplog.text
    assert "s3cr3t" not in f"{caplog.text} {recorder.events} {health} {leader!r} {sup.stats()}"


@service
@pytest.mark.real_time
async def test_a_database_that_never_answers_holds_up_no_shutdown(postgres):
    with Proxy(postgres.port) as proxy:
        proxy.freeze()
        leader = PostgresLeader(f"{proxy.dsn}?connect_timeout=600", "silent")
        async with asyncio.timeout(30), Supervisor(leader=leader, drain_timeout=60) as sup:
            assert (await sup.add(asyncio.sleep, 0.1)).ok


@service
def test_a_frozen_connection_is_given_up(postgres):
    with Proxy(postgres.port) as proxy:
        campaign = PostgresLeader(proxy.dsn, "frozen", lease=1).campaign()
        assert next(campaign)
        proxy.freeze()
        with pytest.raises(TimeoutError, match="did not answer within 2 s"):
            next(campaign)


@service
@pytest.mark.real_time
async def test_a_shutdown_frees_the_lock_and_the_connection(postgres):
    # With this lease, the server's own timeout cannot be what frees the lock.
    async with Supervisor(leader=PostgresLeader(postgres.dsn, "brief", lease=600)):
        await eventually_async(lambda: postgres.lock_holders("brief"))
    sessions = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'taskglass:brief'"
    await eventually_async(lambda: not postgres.query(sessions))


@service
def test_a_replica_elects_nobody():
    with running_cluster() as replica:
        replica.stop()
        (replica.folder / "data" / "standby.signal").touch()
        replica.start()
        with pytest.raises(psycopg.OperationalError, match="read-only"):
            next(PostgresLeader(replica.dsn, "app").campaign())


def through(dsn, query):
    with psycopg.connect(dsn, autocommit=True) as connection:
        return connection.execute(query).fetchone()[0]


@service
@pytest.mark.real_time
@pytest.mark.parametrize(("size", "round_robin"), [(1, 0), (2, 0), (2, 1), (3, 1)])
async def test_a_transaction_pooler_is_refused_and_nothing_is_left(postgres, size, round_robin):
    settings = {"default_pool_size": size, "server_round_robin": round_robin}
    with pooler(postgres, pool_mode="transaction", **settings) as dsn:
        with ExitStack() as stack:  # Fill the pool.
            for _ in range(size):
                stack.enter_context(psycopg.connect(dsn)).execute("SELECT 1")
        recorder = Recorder()
        spec = TaskSpec.worker(asyncio.Event().wait, singleton=True)
        leader = PostgresLeader(dsn, "pooled")
        async with Supervisor(specs=spec, leader=leader, subscribers=recorder) as sup:
            refusal = await recorder.wait_for("leadership_changed")
            assert "Transaction pooling is not supported" in refusal.error.message
            assert "Transaction pooling is not supported" in sup.health().reasons[0]
        assert not recorder.find("attempt_started")
        assert not postgres.query("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'")
        assert not postgres.query("SELECT 1 FROM pg_tables WHERE tablename ~ 'pooled'")
        assert {through(dsn, "SHOW idle_session_timeout") for _ in range(size)} == {"0"}


@service
@pytest.mark.parametrize("size", [1, 5])
def test_a_pooler_in_session_mode_is_fine(postgres, size):
    with pooler(postgres, pool_mode="session", default_pool_size=size) as dsn:
        with closing(PostgresLeader(dsn, "session", lease=1).campaign()) as campaign:
            assert [next(campaign), next(campaign)] == [True, True]
        eventually(lambda: not postgres.lock_holders("session"))

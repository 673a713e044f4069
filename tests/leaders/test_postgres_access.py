"""Roles that may not use the records, and servers that may not be written to."""

import asyncio
from contextlib import closing

import psycopg
import pytest

from leaders.nightly import quick_leader
from leaders.test_handovers import Processes, often, state
from support import eventually_async
from support.postgres import PASSWORD, running_cluster
from taskglass import PostgresLeader, TaskSpec

pytestmark = [pytest.mark.service, pytest.mark.real_time]


def new_login(postgres, role):
    postgres.query("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    postgres.query(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    return postgres.dsn.replace("app:", f"{role}:")


def table_of(postgres, name):
    [(table,)] = postgres.query("SELECT tablename FROM pg_tables WHERE tablename ~ %s", name)
    return table


@pytest.mark.parametrize("schemas", ["shared", "own"])
async def test_a_rotated_login_waits_is_told_what_to_grant_and_keeps_the_pause(postgres, schemas):
    name = f"rotated_{schemas}"
    logins = [new_login(postgres, f"{name}{number}") for number in range(2)]
    for role in (f"{name}0", f"{name}1"):
        shared = f"GRANT CREATE ON SCHEMA public TO {role}"
        postgres.query(shared if schemas == "shared" else f"CREATE SCHEMA AUTHORIZATION {role}")
    async with Processes() as processes:
        old, heard = await processes.start(quick_leader(logins[0], name, 1), often())
        await heard.wait_for("attempt_succeeded")
        old.tasks()[0].pause()
    async with Processes() as processes:
        new, heard = await processes.start(quick_leader(logins[1], name, 1), often())
        await heard.wait_for("record_notice")
        await asyncio.sleep(2.5)  # With no store at all, it would start after 2 s.
        [reason] = new.health().reasons
        assert "so they wait: permission denied" in reason
        assert "CREATE" not in reason
        postgres.query(reason.partition("run: ")[2])
        await eventually_async(lambda: state(new, "often") == "paused")
        await eventually_async(lambda: new.health().status == "ok")
    assert not heard.find("attempt_started")


async def test_a_worker_whose_claim_cannot_be_renewed_stops_until_it_can(postgres):
    spec = TaskSpec.worker(asyncio.Event().wait, singleton=True)
    dsn = new_login(postgres, "revoked")
    postgres.query("GRANT CREATE ON SCHEMA public TO revoked")
    async with Processes() as processes:
        sup, heard = await processes.start(quick_leader(dsn, "revoked", 1), spec)
        await heard.wait_for("attempt_started")
        postgres.query(f"REVOKE ALL ON {table_of(postgres, 'revoked')} FROM revoked")
        await heard.wait_for("attempt_canceled")
        postgres.query(sup.health().reasons[0].partition("run: ")[2])
        await heard.wait_for("attempt_started", times=2)


async def test_a_role_that_may_not_create_tables_runs_and_is_told_what_to_do(postgres):
    leader = PostgresLeader(new_login(postgres, "guest"), "guest", lease=1)
    worker = TaskSpec.worker(asyncio.Event().wait, name="worker", singleton=True)
    async with Processes() as processes:
        sup, heard = await processes.start(leader, often(), worker)
        await heard.wait_for("attempt_succeeded", times=3)
        [reason] = sup.health().reasons
        assert "without them: permission denied for schema public. Let this role create" in reason
        postgres.query(reason.partition("run: ")[2])
        await eventually_async(lambda: sup.health().status == "ok")
        assert not heard.find("attempt_canceled")
    names = f"SELECT record::json->>'name' FROM {table_of(postgres, 'guest')} WHERE key ~ '^task'"
    assert sorted(postgres.query(names)) == [("often",), ("worker",)]


async def test_two_tables_of_one_name_are_refused(postgres):
    leader = quick_leader(postgres.dsn, "twice", 1)
    with closing(leader._new_store(durable=True)) as store:
        store.keys()
    table = table_of(postgres, "twice")
    postgres.query(f"CREATE SCHEMA second; CREATE TABLE second.{table} (LIKE {table})")
    async with Processes() as processes:
        sup, heard = await processes.start(leader, often())
        notice = await heard.wait_for("record_notice")
        assert "The schemas public and second each have a table" in notice.error.message
        assert state(sup, "often") == "standby"


def set_read_only(cluster, value):
    with psycopg.connect(cluster.dsn, autocommit=True) as connection:
        connection.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        connection.execute("SELECT pg_reload_conf()")


async def test_the_lock_follows_a_switchover_to_the_side_that_can_be_written(postgres):
    with running_cluster() as old_side:
        dsn = (
            f"host=127.0.0.1,127.0.0.1 port={old_side.port},{postgres.port} dbname=postgres"
            f" user=app password={PASSWORD} target_session_attrs=read-write"
        )
        async with Processes() as processes:
            sup, heard = await processes.start(quick_leader(dsn, "switch", 1), often())
            await heard.wait_for("attempt_succeeded")
            assert old_side.lock_holders("switch")
            set_read_only(old_side, "on")
            await eventually_async(lambda: postgres.lock_holders("switch"))
            runs = len(heard.find("attempt_succeeded"))
            await heard.wait_for("attempt_succeeded", times=runs + 3)
            await eventually_async(lambda: sup.health().status == "ok")
            assert not old_side.lock_holders("switch")
        with pytest.raises(psycopg.OperationalError, match="read-only"):
            next(PostgresLeader(old_side.dsn, "switch").campaign())

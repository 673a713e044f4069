"""However a leader loses its database, two processes never run the singletons at once."""

import signal
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from support import eventually
from support.journal import FOLDER
from support.postgres import PASSWORD, Proxy
from support.processes import python

pytestmark = pytest.mark.service

LEASE = 1.5


@pytest.fixture
def pair(postgres, journal, tmp_path):
    """A leader, behind a proxy, and a standby."""
    name = tmp_path.name
    env = {"JOURNAL": journal.path, "LOCK": name, "LEASE": LEASE}
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy(postgres.port))
        old = stack.enter_context(python(FOLDER / "ticking.py", DSN=proxy.dsn, **env))
        [session] = eventually(lambda: postgres.lock_holders(name), every=0.1)
        new = stack.enter_context(python(FOLDER / "ticking.py", DSN=postgres.dsn, **env))
        journal.await_entry("standby", pid=new.pid)
        for kind in ("leader", "tick", "thread", "coroutine"):
            journal.await_entry(kind, pid=old.pid)
        yield SimpleNamespace(old=old, new=new, proxy=proxy, session=session, name=name)
        assert PASSWORD not in old.output + new.output


def await_next_leader(journal, after):
    leader = journal.await_entry("leader", after=after)
    for kind in ("thread", "coroutine"):
        journal.await_entry(kind, after=leader.time, pid=leader.pid)
    journal.await_entry("tick", after=leader.time, times=3)
    return leader


def test_a_restart_of_the_server(pair, postgres, journal):
    pair.proxy.freeze()  # So the leader hears nothing of it.
    began = time.time()
    postgres.stop()
    journal.await_entry("alive", after=time.time(), pid=pair.new.pid)
    postgres.start()
    assert await_next_leader(journal, began).pid == pair.new.pid
    journal.assert_one_owner()


def test_the_end_of_the_leaders_session(pair, postgres, journal):
    began = time.time()
    postgres.query("SELECT pg_terminate_backend(%s)", pair.session)
    assert journal.await_entry("standby", after=began, pid=pair.old.pid).detail == (
        "OperationalError"
    )
    await_next_leader(journal, began)
    journal.assert_one_owner()


def test_the_end_of_the_session_unheard_by_the_leader(pair, postgres, journal):
    pair.proxy.freeze()
    began = time.time()
    postgres.query("SELECT pg_terminate_backend(%s)", pair.session)
    assert await_next_leader(journal, began).pid == pair.new.pid
    journal.assert_one_owner()


def test_a_frozen_connection_stops_the_leader_before_the_server_frees_the_lock(
    pair, postgres, journal
):
    pair.proxy.freeze()
    began = time.time()
    eventually(lambda: postgres.lock_holders(pair.name) != [pair.session], every=0.1)
    freed_by = time.time()
    assert await_next_leader(journal, began).pid == pair.new.pid
    work = journal.entries("coroutine") + journal.entries("thread") + journal.entries("tick")
    assert max(entry.time for entry in work if entry.pid == pair.old.pid) < freed_by
    journal.await_entry("alive", after=freed_by, pid=pair.old.pid)

    pair.proxy.thaw()  # The old leader is a candidate again.
    pair.new.kill()
    assert await_next_leader(journal, time.time()).pid == pair.old.pid
    journal.assert_one_owner()


def test_a_frozen_leader_wakes_to_start_nothing(pair, journal):
    pair.old.send_signal(signal.SIGSTOP)
    assert await_next_leader(journal, time.time()).pid == pair.new.pid
    woken = time.time()
    pair.old.send_signal(signal.SIGCONT)
    journal.await_entry("standby", after=woken, pid=pair.old.pid)
    settled = journal.await_entry("alive", after=woken, pid=pair.old.pid, times=2).time
    journal.await_entry("alive", after=settled, pid=pair.old.pid, times=2)
    # The coroutine never asks whether it should stop, so it may take a step before its cancel.
    journal.assert_one_owner(kinds=["thread"])
    assert {entry.pid for entry in journal.entries("coroutine", settled)} == {pair.new.pid}

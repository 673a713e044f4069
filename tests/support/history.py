"""What the tests of the history share."""

import sqlite3
import subprocess
import sys
import textwrap
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from support import ROOT, killed_at_exit

PRELUDE = """
import asyncio, os, sys, time
from taskglass import *
from taskglass_history import *
path = sys.argv[1]
async def job(): return 7
async def hang(): await asyncio.Event().wait()
"""

MISCOUNTED = """SELECT name, result FROM (
    SELECT name, result, records FROM usage UNION ALL SELECT name, result, -1 FROM records)
    GROUP BY 1, 2 HAVING sum(records)"""
UNUSED_OR_MISSING_TEXTS = """SELECT id FROM (SELECT id FROM (
    SELECT traceback_id AS id FROM records UNION SELECT stack_id FROM records)
    UNION ALL SELECT id FROM texts) WHERE id NOT NULL GROUP BY id HAVING count(*) != 2"""


async def job():
    return 7


def run_jobs(sup, count):
    """Run so many jobs, each of which is due two rows, and check that they were unaffected."""
    handles = [sup.add(job) for _ in range(count)]
    assert [handle.wait(60).value for handle in handles] == [7] * count


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as db:
        return db.execute(statement).fetchall()


def rows_in_whole_file(path):
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    if sql(path, "PRAGMA user_version") != [(1,)]:
        assert sql(path, MISCOUNTED) == sql(path, UNUSED_OR_MISSING_TEXTS) == []
    return sql(path, "SELECT count(*) FROM records")[0][0]


def frozen_file(path, version):
    with closing(sqlite3.connect(path)) as db:
        db.executescript((ROOT / f"tests/history/format_{version}.sql").read_text("utf-8"))
    return path


def format_1_file(path):
    return frozen_file(path, 1)


def folder_state(folder):
    """Every file's bytes, mode and time of change."""
    return {
        each.name: (each.read_bytes(), each.stat().st_mode, each.stat().st_mtime_ns)
        for each in Path(folder).iterdir()
    }


@contextmanager
def write_lock(path):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def process(code, path, launcher=()):
    """Run the code in another Python, which is killed at the end if it still runs."""
    command = [*launcher, sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(code), str(path)]
    return killed_at_exit(command, stdin=subprocess.PIPE)


@contextmanager
def four_at_once(code, path):
    """Four processes that begin the code together, once all have made their imports."""
    waiting = "print()\ninput()\n" + textwrap.dedent(code)
    with ExitStack() as stack:
        children = [stack.enter_context(process(waiting, path)) for _ in range(4)]
        for child in children:
            child.stdout.readline()
        for child in children:
            print(file=child.stdin, flush=True)
        yield children

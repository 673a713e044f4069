"""The loop that Taskglass owns: what a task's child can do to it, and where it cannot run."""

import asyncio
import subprocess
import sys
import threading

import pytest
import uvloop

from support import eventually
from support.processes import python
from taskglass import Supervisor


async def leave():
    sys.exit(3)


async def in_gather():
    await asyncio.gather(leave(), asyncio.sleep(0))


async def in_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(leave())
        group.create_task(asyncio.sleep(600))


async def in_grandchild():
    await asyncio.wait_for(asyncio.create_task(in_gather()), 600)


async def in_to_thread():
    await asyncio.to_thread(sys.exit, 3)


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def sup(request, monkeypatch):
    monkeypatch.setattr(asyncio, "new_event_loop", request.param)
    return Supervisor()


@pytest.mark.parametrize("job", [in_gather, in_task_group, in_grandchild, in_to_thread])
def test_sys_exit_in_a_child_ends_that_task_only(sup, job):
    release = threading.Event()
    with sup:
        bystander = sup.add(asyncio.to_thread, release.wait, 30)
        outcome = sup.add(job).wait(30)
        release.set()
        assert (outcome.kind, outcome.exit_code) == ("fatal", 3)
        assert bystander.wait(30).value is True
        assert sup.add(asyncio.sleep, 0).wait(30).kind == "completed"


def test_sys_exit_in_one_leftover_task_lets_the_others_clean_up(sup):
    children = []
    cleaned = threading.Event()

    async def leftover(exits):
        try:
            await asyncio.Event().wait()
        finally:
            if exits:
                await leave()
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            cleaned.set()

    async def job():
        children.extend(asyncio.create_task(leftover(exits)) for exits in (True, False))

    with sup:
        sup.add(job).wait(30)
    assert cleaned.wait(30)
    eventually(lambda: all(child.done() for child in children))
    assert isinstance(children[0].exception(), SystemExit)


def run(source):
    command = [sys.executable, "-W", "ignore", "-c", source]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_on_the_applications_loop_sys_exit_in_a_child_ends_the_program():
    result = run("""
import asyncio, sys
from taskglass import Supervisor

async def leave():
    sys.exit(3)

async def job():
    await asyncio.gather(leave())

async def main():
    async with Supervisor(subscribers=lambda event: print(event.kind)) as sup:
        sup.add(job)
        await asyncio.Event().wait()

asyncio.run(main())
""")
    assert (result.returncode, result.stdout.split()[-1]) == (3, "supervisor_stopped")


PATCHED = """
import asyncio, django
from django.conf import settings
from django.db import connection
from taskglass import ConfigError, Supervisor

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(DATABASES={"default": database})
django.setup()

def query():
    return connection.cursor().execute("select 1").fetchone()[0]

try:
    with Supervisor() as sup:
        print("ran", sup.add(query).wait(30).value, sup.add(asyncio.sleep, 0.01).wait(30).kind)
except ConfigError as error:
    print(error)
print("afterwards", query())
"""
GEVENT = "from gevent.monkey import patch_all; "
EVENTLET = "from eventlet import monkey_patch; "


@pytest.mark.service
@pytest.mark.parametrize(
    ("patch", "says"),
    [
        (GEVENT + "patch_all()", "patch_all(thread=False, queue=False)"),
        (GEVENT + "patch_all(thread=False)", "gevent has monkey-patched"),
        (GEVENT + "patch_all(thread=False, queue=False)", "ran 1 completed"),
        (EVENTLET + "monkey_patch()", "monkey_patch(thread=False)"),
        (EVENTLET + "monkey_patch(thread=False)", "ran 1 completed"),
    ],
)
def test_green_threads_are_refused_and_the_way_out_works(patch, says):
    result = run(patch + PATCHED)
    assert says in result.stdout, result.stderr
    assert result.stdout.endswith("afterwards 1\n"), result.stderr


@pytest.mark.service
def test_gevents_threads_are_refused_on_a_loop_of_the_users_too():
    source = "import asyncio, taskglass; asyncio.run(taskglass.Supervisor().run([print]))"
    assert "gevent has monkey-patched" in run(GEVENT + "patch_all(); " + source).stderr


@pytest.mark.service
def test_gunicorns_gevent_worker_fails_to_boot_with_the_reason(tmp_path):
    (tmp_path / "wsgi.py").write_text(
        "from taskglass import Supervisor\nSupervisor().start_in_thread()\napp = print\n"
    )
    arguments = "wsgi:app", "-k", "gevent", "--bind", "127.0.0.1:0"
    with python("-m", "gunicorn", *arguments, cwd=tmp_path, HOME=tmp_path) as server:
        assert server.wait(30) != 0
        assert "use `-k gthread` in place of `-k gevent`" in server.output

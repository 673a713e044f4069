"""The loop that Taskglass owns: what a task's child can do to it, and where it cannot run."""

import asyncio
import signal
import subprocess
import sys
import textwrap
import threading

import pytest
import uvloop

from support import eventually
from support.bodies import output_of, process
from support.family import is_blocked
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
    children, cleaned = [], threading.Event()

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
GEVENT, EVENTLET = "from gevent.monkey import patch_all; ", "from eventlet import monkey_patch; "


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
def test_green_threads_are_refused_on_a_loop_of_the_users_too():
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


def test_a_program_that_exits_without_a_shutdown_loses_no_job_silently():
    source = """
        import logging, sys, time
        from taskglass import Supervisor
        logging.basicConfig(stream=sys.stdout)
        sup = Supervisor(max_concurrent=2)
        sup.start_in_thread()
        for number in range(6):
            sup.add(lambda: time.sleep(0.05) or print("sent"))
        sup.add(print, delay=3600)
    """
    output = output_of(source)
    assert (output.count("sent"), "1 job(s) were left undone" in output) == (6, True)


TERMINATED = """
import asyncio, os, signal, sys, threading, time
from taskglass import Supervisor, current

def job():
    print("started")
    current().wait(60)
    time.sleep(float(sys.argv[2]))

def tell(event):
    if event.kind == "task_finished":
        print(event.outcome)

def with_block():
    with sup:
        sup.add(job)
        time.sleep(60)

def leaving_the_block():
    with sup:
        sup.add(job)

def nested():
    with Supervisor():
        with_block()

def in_thread():
    sup.start_in_thread()
    sup.add(job)
    time.sleep(60)

def swallowed():
    with sup:
        sup.add(job)
        while True:
            try:
                time.sleep(60)
            except BaseException:
                pass

async def wait(seconds=60):
    async with sup:
        sup.add(job)
        await asyncio.sleep(seconds)

def async_block():
    asyncio.run(wait())

def leaving_the_async_block():
    asyncio.run(wait(0))

def on_uvloop():
    import uvloop
    uvloop.run(wait())

def around_uvicorn():
    import uvicorn

    async def app(scope, receive, send):
        await receive()
        sup.add(job)
        await send({"type": "lifespan.startup.complete"})

    async def main():
        async with sup:
            await uvicorn.Server(uvicorn.Config(app, port=0, log_level="critical")).serve()

    asyncio.run(main())

sup = Supervisor(subscribers=tell, log_failures=False)
globals()[sys.argv[1]]()
print("went on")
"""


@pytest.mark.service
@pytest.mark.parametrize(
    "host",
    [
        "with_block",
        "leaving_the_block",
        "nested",
        "in_thread",
        "swallowed",
        "async_block",
        "leaving_the_async_block",
        "on_uvloop",
        "around_uvicorn",
    ],
)
def test_an_unhandled_sigterm_ends_the_process_after_the_shutdown(host):
    with process(TERMINATED, host, "0.05") as child:
        assert child.stdout.readline() == "started\n"
        # Python puts off a signal that comes just as a blocking call begins until that returns.
        eventually(lambda: is_blocked(child.pid))
        child.terminate()
        assert child.wait(20) == -signal.SIGTERM
        assert (child.stdout.read(), child.stderr.read()) == ("canceled\n", "")


@pytest.mark.service
def test_a_second_sigterm_skips_the_grace():
    with process(TERMINATED, "with_block", "600") as child:
        assert child.stdout.readline() == "started\n"
        eventually(lambda: child.terminate() or child.poll(), timeout=15, every=0.1)
        assert (child.returncode, child.stdout.read()) == (-signal.SIGTERM, "force_aborted\n")


@pytest.mark.service
def test_sigterm_is_taken_from_nobody():
    source = """
        import os, signal, time
        from taskglass import Supervisor

        def mine(*args):
            print("mine")
            if callable(earlier):
                earlier(*args)

        with Supervisor():
            if not (fork := os.fork()):
                time.sleep(60)
            os.kill(fork, signal.SIGTERM)
            print(os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
        print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
        for _ in "set inside the block", "set before it":
            with Supervisor() as sup:
                if signal.getsignal(signal.SIGTERM) is not mine:
                    earlier = signal.signal(signal.SIGTERM, mine)
                signal.raise_signal(signal.SIGTERM)
                print(sup.add(int).wait().kind)
        print(signal.getsignal(signal.SIGTERM) is mine)
    """
    source = "import warnings; warnings.simplefilter('ignore')" + textwrap.dedent(source)
    assert output_of(source).split() == ["-15", "True", *["mine", "completed"] * 2, "True"]

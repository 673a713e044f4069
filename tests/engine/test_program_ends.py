"""SIGTERM, Ctrl-C and the end of the main thread, in real processes."""

import signal
import textwrap

import pytest

from support import eventually
from support.bodies import output_of, process
from support.family import is_blocked
from support.processes import python, serving

pytestmark = pytest.mark.service

SIGTERM_STATUS = 143

HOSTS = """
import asyncio, atexit, contextlib, signal, sys, threading, time
from taskglass import Supervisor, current

added = threading.Event()

def job():
    added.wait()
    print("started")
    current().wait(60)
    time.sleep(float(sys.argv[2]))

def add_due_job():
    sup.add(print, "due job ran")
    added.set()

def add_jobs():
    sup.add(job)
    add_due_job()

def with_block():
    with sup:
        add_jobs()
        time.sleep(60)

def leaving_the_block():
    with sup:
        add_jobs()

def nested():
    with Supervisor():
        with_block()

def in_thread():
    sup.start_in_thread()
    add_jobs()
    time.sleep(60)

def shutdown_in_finally():
    try:
        in_thread()
    finally:
        sup.shutdown_blocking()

def chained():
    def flush(*arguments):
        earlier(*arguments)

    with sup:
        earlier = signal.signal(signal.SIGTERM, flush)
        add_jobs()
        time.sleep(60)

async def wait(seconds=60):
    async with sup:
        add_jobs()
        await asyncio.sleep(seconds)

def async_block():
    asyncio.run(wait())

def leaving_the_async_block():
    asyncio.run(wait(0))

def nested_async():
    async def main():
        async with Supervisor():
            await wait()

    asyncio.run(main())

async def enter_elsewhere(stays):
    async def enter(stack):
        await stack.enter_async_context(sup)
        add_jobs()
        await asyncio.sleep(stays)

    async with contextlib.AsyncExitStack() as stack:
        task = asyncio.create_task(enter(stack))
        await asyncio.sleep(60)

def entered_by_a_task_that_ended():
    asyncio.run(enter_elsewhere(stays=0))

def entered_by_a_task_that_will_not_leave():
    asyncio.run(enter_elsewhere(stays=60))

def entered_on_a_loop_that_stands_still():
    async def enter():
        await sup.__aenter__()
        add_jobs()
        await asyncio.sleep(0.01)

    with asyncio.Runner() as runner:
        try:
            runner.run(enter())
            time.sleep(60)
        finally:
            runner.run(sup.__aexit__(*sys.exc_info()))

def on_uvloop():
    import uvloop
    uvloop.run(wait())

def around_uvicorn():
    import uvicorn

    async def app(scope, receive, send):
        await receive()
        add_jobs()
        await send({"type": "lifespan.startup.complete"})

    async def main():
        async with sup:
            await uvicorn.Server(uvicorn.Config(app, port=0, log_level="critical")).serve()

    asyncio.run(main())

def run():
    async def main():
        asyncio.get_running_loop().call_later(0.01, add_due_job)
        await sup.run([job])

    asyncio.run(main())

def tell(event):
    if event.kind == "task_finished" and event.task == "job":
        print("job", event.outcome)

signal.signal(signal.SIGINT, signal.default_int_handler)
sup = Supervisor(subscribers=tell, log_failures=False, max_concurrent=1)
atexit.register(print, "exit handler ran")
try:
    globals()[sys.argv[1]]()
    print("went on")
finally:
    print("finally ran")
"""
BLOCKS = [
    "with_block",
    "leaving_the_block",
    "nested",
    "in_thread",
    "shutdown_in_finally",
    "async_block",
    "leaving_the_async_block",
    "nested_async",
    "on_uvloop",
    "around_uvicorn",
]
ENTERED_ELSEWHERE = [
    "entered_by_a_task_that_ended",
    "entered_by_a_task_that_will_not_leave",
    "entered_on_a_loop_that_stands_still",
]


def signaled(child, number):
    """Send the signal once the job runs. Returns the status and the rest of the output."""
    assert child.stdout.readline() == "started\n"
    # Python puts off a signal that comes just as a blocking call begins until that returns.
    eventually(lambda: is_blocked(child.pid))
    child.send_signal(number)
    return child.wait(20), child.stdout.read()


@pytest.mark.parametrize("host", [*BLOCKS, *ENTERED_ELSEWHERE, "chained"])
def test_sigterm_starts_due_jobs_and_unwinds_the_program(host):
    with process(HOSTS, host, "0.05") as child:
        status, output = signaled(child, signal.SIGTERM)
        assert (status, child.stderr.read()) == (SIGTERM_STATUS, "")
    for text in "job canceled", "due job ran", "finally ran":
        assert text in output
    assert output.endswith("exit handler ran\n") and "went on" not in output


@pytest.mark.parametrize("host", [*BLOCKS, "run"])
def test_ctrl_c_starts_nothing_new_and_lets_the_running_job_end(host):
    with process(HOSTS, host, "0.05") as child:
        status, output = signaled(child, signal.SIGINT)
    assert status == (0 if host == "run" else -signal.SIGINT)
    assert "job canceled" in output and "due job ran" not in output


@pytest.mark.parametrize("host", ["with_block", "in_thread", "async_block"])
def test_a_second_sigterm_skips_the_grace(host):
    with process(HOSTS, host, "600") as child:
        assert child.stdout.readline() == "started\n"
        eventually(lambda: child.terminate() or child.poll(), timeout=15, every=0.5)
        assert "job force_aborted" in child.stdout.read()


@pytest.mark.parametrize("block", ["with sup:", "async with sup:"])
def test_after_sigterm_nothing_cuts_the_programs_clean_up_short(block):
    source = f"""
        import asyncio, atexit, signal, time
        from taskglass import Supervisor

        async def main():
            try:
                {block}
                    sup.add(print, delay=3600)
                    try:
                        signal.raise_signal(signal.SIGTERM)
                        await asyncio.sleep(60)
                    finally:
                        time.sleep(0.7)
                        print("inside")
            finally:
                print("undone:", len((await sup.shutdown()).undone))

        sup = Supervisor(grace=0, drain_timeout=0, log_failures=False)
        atexit.register(lambda: time.sleep(1.5) or print("saved"))
        asyncio.run(main())
    """
    with process(source) as child:
        assert child.communicate(timeout=30) == ("inside\nundone: 1\nsaved\n", "")
        assert child.returncode == SIGTERM_STATUS


@pytest.mark.parametrize("call", ["await sup.submit(int, slot=1)", "await sup.add(int)"])
def test_sigterm_ends_a_loop_that_keeps_adding_jobs(call):
    source = f"""
        import asyncio, signal
        from taskglass import Supervisor

        async def important():
            await asyncio.sleep(0.05)
            print("done")

        async def main():
            async with Supervisor(log_failures=False, grace=600) as sup:
                sup.add(important)
                signal.raise_signal(signal.SIGTERM)
                while True:
                    {call}

        asyncio.run(main())
    """
    with process(source) as child:
        assert child.communicate(timeout=30) == ("done\n", "")
        assert child.returncode == SIGTERM_STATUS


def test_a_handler_that_passes_sigterm_on_still_ends_the_program_after_the_block():
    source = """
        import signal
        from taskglass import Supervisor

        with Supervisor():
            earlier = signal.signal(signal.SIGTERM, lambda *arguments: earlier(*arguments))
        signal.raise_signal(signal.SIGTERM)
    """
    with process(source) as child:
        assert child.wait(30) == SIGTERM_STATUS


def test_sigterm_is_taken_from_nobody():
    source = """
        import os, signal, time
        from taskglass import Supervisor

        def mine(*args):
            print("mine")

        with Supervisor():
            if not (fork := os.fork()):
                time.sleep(60)
            os.kill(fork, signal.SIGTERM)
            print(os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
        print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
        for _ in "set inside the block", "set before it":
            with Supervisor() as sup:
                signal.signal(signal.SIGTERM, mine)
                signal.raise_signal(signal.SIGTERM)
                print(sup.add(int).wait().kind)
        print(signal.getsignal(signal.SIGTERM) is mine)
    """
    source = "import warnings; warnings.simplefilter('ignore')" + textwrap.dedent(source)
    assert output_of(source).split() == ["-15", "True", *["mine", "completed"] * 2, "True"]


AT_EXIT = """
import asyncio, logging, multiprocessing, signal, sys, threading
from taskglass import Supervisor, TaskSpec, current

def say(text):
    sys.stdout.write(f"<{text}>\\n")

async def uses_executors(results):
    await current().stopped()
    from concurrent.futures import ThreadPoolExecutor
    loop = asyncio.get_running_loop()
    await asyncio.to_thread(say, "to_thread")
    await loop.getaddrinfo("localhost", 80)
    await loop.run_in_executor(ThreadPoolExecutor(), say, "own executor")
    if results:
        results.put("queue")

def program(ending="return", results=None):
    logging.basicConfig(stream=sys.stdout)
    sup = Supervisor(max_concurrent=1)
    sup.start_in_thread()
    if results:
        results.put("feeder thread")
    started = threading.Event()
    sup.add(started.set)
    handle = sup.add(uses_executors, results)
    sup.add(say, "due")
    sup.add(say, "not due", delay=3600)
    while handle.state != "running":
        started.wait()
    if ending == "sigterm":
        signal.raise_signal(signal.SIGTERM)
    if ending == "request_shutdown":
        sup.request_shutdown()

if __name__ == "__main__" and sys.argv[1] in ("fork", "spawn"):
    context = multiprocessing.get_context(sys.argv[1])
    results = context.Queue()
    child = context.Process(target=program, args=("return", results))
    child.start()
    child.join()
    assert [results.get(timeout=5) for _ in range(2)] == ["feeder thread", "queue"]
elif __name__ == "__main__":
    program(sys.argv[1])
"""


@pytest.mark.parametrize("ending", ["return", "sigterm", "request_shutdown", "fork", "spawn"])
def test_the_shutdown_at_exit_comes_while_executors_and_lookups_work(ending, tmp_path):
    (tmp_path / "program.py").write_text(AT_EXIT)
    with python("program.py", ending, cwd=tmp_path) as program:
        assert program.wait(30) == (SIGTERM_STATUS if ending == "sigterm" else 0)
        for text in "<to_thread>", "<own executor>", "<due>", "job(s) were left undone":
            assert text in program.output
        assert "Traceback" not in program.output


PROCESS_JOB_AT_EXIT = """
from taskglass import Supervisor, TaskSpec, current

def in_child():
    print("ran in a child")

def until_the_end():
    current().wait()

if __name__ == "__main__":
    sup = Supervisor(max_concurrent=1)
    sup.start_in_thread()
    sup.add(until_the_end)
    sup.add(TaskSpec.once(in_child, run_in="process"))
"""


@pytest.mark.parametrize("command", [["program.py"], ["-m", "program"]])
def test_a_child_process_can_import_the_script_after_its_last_line(command, tmp_path):
    (tmp_path / "program.py").write_text(PROCESS_JOB_AT_EXIT)
    with python(*command, cwd=tmp_path) as program:
        assert program.wait(30) == 0
        assert "ran in a child" in program.output


def test_it_waits_for_the_programs_other_threads():
    source = """
        import threading
        from taskglass import Supervisor

        def serve():
            threading.main_thread().join()
            print(sup.add(int).wait().kind)
            sup.add(print, "last job")

        sup = Supervisor()
        sup.start_in_thread()
        threading.Thread(target=serve).start()
    """
    assert output_of(source) == "completed\nlast job\n"


SERVICE = """
from contextlib import asynccontextmanager
from fastapi import FastAPI
from taskglass import Backoff, Supervisor, TaskSpec

def fails():
    print("tried", flush=True)
    raise OSError

spec = TaskSpec.restartable(fails, backoff=Backoff.constant(0.05))
sup = Supervisor(specs=[spec], grace=2, drain_timeout=2)

@asynccontextmanager
async def supervised(app):
    async with sup:
        yield

asgi = FastAPI(lifespan=supervised)

def make_wsgi():
    sup.start_in_thread()
    return print
"""
GUNICORN = "gunicorn", "--bind", "127.0.0.1:0"


@pytest.mark.parametrize(
    "server",
    [
        ("uvicorn", "service:asgi", "--port", "0"),
        (*GUNICORN, "service:make_wsgi()"),
        (*GUNICORN, "-k", "gthread", "service:make_wsgi()"),
        (*GUNICORN, "-k", "uvicorn.workers.UvicornWorker", "service:asgi"),
    ],
    ids=["uvicorn", "gunicorn", "gthread", "uvicorn worker"],
)
def test_sigterm_ends_a_server_in_time_while_a_job_retries_for_ever(server, tmp_path):
    shutdown_limit = 5
    (tmp_path / "service.py").write_text(SERVICE)
    with serving("-m", *server, cwd=tmp_path, HOME=tmp_path) as (program, _):
        program.await_output("tried", times=3)
        program.terminate()
        program.wait(shutdown_limit)
        assert "1 job(s) were left undone" in program.output

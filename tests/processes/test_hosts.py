"""Children under scripts, servers and the command."""

import os
import re
import signal
import textwrap

import httpx
import pytest

from processes.scripts import PATH, output_of, write
from support import eventually
from support.command import taskglass, write_jobs
from support.family import is_running
from support.otlp import Receiver
from support.processes import python

pytestmark = pytest.mark.service


@pytest.mark.parametrize("signals", [[signal.SIGKILL], [signal.SIGINT, signal.SIGINT]])
def test_nothing_outlives_the_parent(tmp_path, signals):
    write(
        tmp_path,
        main="""
        import asyncio, functools, os, time
        from processes.bodies import once, start_family
        from taskglass import Supervisor

        async def fork():  # A fork of the parent must not keep the child alive.
            await asyncio.to_thread(lambda: [time.sleep(0.01) for _ in iter(ready, True)])
            if not (pid := os.fork()):
                time.sleep(600)
            print(pid, "forked")

        def ready():
            return any(task.info().progress for task in sup.tasks())

        sup = Supervisor(grace=600)
        asyncio.run(sup.run([once(functools.partial(start_family, "hang")), fork]))
        """,
    )
    with python("main.py", cwd=tmp_path, PYTHONPATH=PATH) as program:
        program.await_output("forked")
        family = [int(pid) for pid in re.search(r"family (.*)", program.output)[1].split()]
        program.send_signal(signals[0])
        for number in signals[1:]:
            program.await_output("is waiting up to 600 s")
            assert all(map(is_running, family))
            program.send_signal(number)
        eventually(lambda: not any(map(is_running, family)))
        # From Python 3.12, multiprocessing's resource tracker makes the exit wait for a fork.
        os.kill(int(re.search(r"(\d+) forked", program.output)[1]), signal.SIGKILL)
        program.wait(30)


SCRIPT = """
    import dataclasses
    from taskglass import Supervisor, TaskSpec

    print("top")

    @dataclasses.dataclass
    class Size:
        pixels: int

    def main(size):
        return Size(2 * size.pixels)

    if GUARD:
        with Supervisor(max_processes=1) as sup:
            spec = TaskSpec.restartable(main, run_in="process")
            result = sup.add(spec, Size(2)).wait(30)
            print(result.kind, result.attempts, result.value == Size(4))
    """


@pytest.mark.parametrize("arguments", [["script.py"], ["-m", "script"]])
def test_a_scripts_own_functions_and_classes_work(tmp_path, arguments):
    write(tmp_path, script=SCRIPT.replace("GUARD", '__name__ == "__main__"'))
    assert output_of(tmp_path, "-W", "error", *arguments) == "top\ntop\ncompleted 1 True\n"


def test_a_script_with_no_guard_gets_one_clear_error(tmp_path):
    write(tmp_path, script=SCRIPT.replace("GUARD", "True"))
    output = output_of(tmp_path, "script.py")
    assert output.count("top\n") == 2
    assert output.count("ended as fatal") + output.count("failed on attempt") == 1
    assert 'start it under `if __name__ == "__main__":`' in output
    assert "fatal 1 False" in output


def test_a_function_with_no_file_is_refused(tmp_path):
    source = textwrap.dedent(SCRIPT.replace("GUARD", "True"))
    assert "is defined in a notebook, a prompt or `python -c`" in output_of(tmp_path, "-c", source)


def test_under_the_command_lines_have_the_tasks_fields_and_spans_their_parent(tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    write_jobs(
        folder,
        """
        import logging, sys
        from opentelemetry import trace

        def render():
            with trace.get_tracer("app").start_as_current_span("page", attributes={"n": 1}) as span:
                span.add_event("drawn")
                log.info("drawing %s", "it", password="hunter2")
                log.debug("unseen")
            logging.getLogger("app").info("done")
            print("token=hunter2")
            print("password=hunter2", file=sys.stderr)
            try:
                1 / 0
            except ZeroDivisionError:
                log.exception("caught")

        specs = [TaskSpec.once(render, run_in="process", labels={"team": "a"})]
        """,
    )
    with (
        Receiver() as receiver,
        taskglass(
            "run", f"{folder}/jobs.py:specs", OTEL_EXPORTER_OTLP_ENDPOINT=receiver.endpoint
        ) as command,
    ):
        assert (command.wait(60), command.err) == (0, "password=***\n")
        [drawing], [done], [caught] = map(command.records, ("drawing it", "done", "caught"))
        [printed] = command.records("token=***")
        assert not command.records("unseen")
    [attempt] = receiver.named("render")
    [page] = receiver.named("page")
    assert (page.trace_id, page.parent_id) == (attempt.trace_id, attempt.span_id)
    assert (page.attributes, page.resource) == ({"n": 1}, attempt.resource)
    for line in drawing, done, caught, printed:
        assert (line["task"], line["attempt"], line["labels"]) == ("render", 1, {"team": "a"})
        assert line["trace_id"] == attempt.trace_id
    assert (drawing["password"], drawing["span_id"]) == ("***", page.span_id)
    assert "1 / 0" in caught["exception"]


APP = """
    import os
    from taskglass import Supervisor, TaskSpec

    def parent_and_child(parent):
        return f"{parent} {os.getpid()}".encode()

    sup, spec = Supervisor(), TaskSpec.once(parent_and_child, run_in="process")

    async def asgi(scope, receive, send):
        if scope["type"] == "lifespan":
            await receive()
            async with sup:
                await send({"type": "lifespan.startup.complete"})
                await receive()
            return await send({"type": "lifespan.shutdown.complete"})
        body = (await sup.add(spec, os.getpid())).value
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})

    def wsgi(environ, start_response):
        start_response("200 OK", [])
        return [sup.add(spec, os.getpid()).wait(30).value]
    """
HOOKS = """
    def post_worker_init(worker):
        __import__("app").sup.start_in_thread()

    def worker_exit(server, worker):
        __import__("app").sup.shutdown_blocking()
    """


@pytest.mark.parametrize(
    "command",
    [
        "uvicorn app:asgi --port 0 --workers 2 --loop uvloop",
        "gunicorn app:wsgi --bind 127.0.0.1:0 --preload --config hooks.py",
    ],
)
def test_under_a_server(tmp_path, command):
    write(tmp_path, app=APP, hooks=HOOKS)

    def get():
        try:
            return httpx.get(url, timeout=30, trust_env=False).text.split()
        except httpx.ConnectError:
            return None

    with python("-m", *command.split(), cwd=tmp_path, HOME=tmp_path) as server:
        url = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.output))[0]
        pairs = [eventually(get) for _ in range(5)]
        assert all(parent != child for parent, child in pairs)
        assert server.stop() == 0
        assert "Traceback" not in server.output
        assert not any(is_running(child) for _, child in pairs)

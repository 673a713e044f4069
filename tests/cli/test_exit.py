"""`taskglass run` ends in time, whatever hangs. Each hang here would last for ever."""

import os
import pty
import signal

import pytest

from support import eventually
from support.command import taskglass, write_jobs
from support.otlp import Receiver, dead_endpoint

pytestmark = pytest.mark.service

QUICKLY = ("run", "jobs:specs", "--grace", "0.2")
IN_TIME = 15  # Under the default grace, and under the 30 s that OpenTelemetry's exit takes.

HANGS = {
    "thread": """
        def hang():
            log.info("ready")
            threading.Event().wait()
        """,
    "coroutine that survives close": """
        async def hang():
            log.info("ready")
            while True:
                try:
                    await asyncio.sleep(60)
                except BaseException:
                    pass
        """,
    "blocked loop": """
        async def hang():
            log.info("ready")
            threading.Event().wait()
        """,
    "spinning loop": """
        async def hang():
            log.info("ready")
            while True:
                pass
        """,
}


@pytest.mark.parametrize("hang", HANGS)
def test_a_hung_task_is_named_and_left_behind(tmp_path, hang):
    write_jobs(tmp_path, HANGS[hang] + "\n        specs = [hang]")
    with taskglass(*QUICKLY, cwd=tmp_path) as run:
        run.await_output("ready")
        assert run.stop(IN_TIME) == 1
        (aborted,) = run.records("attempt_aborted")
        assert aborted["task"] == "hang" and "jobs.py" in aborted["stack"]
        assert "force-aborted: hang" in run.records("service_failed")[0]["detail"]


def test_threads_that_python_would_wait_for_do_not_hold_up_the_exit(tmp_path):
    write_jobs(
        tmp_path,
        """
        async def hang():
            await asyncio.to_thread(lambda: (log.info("ready"), threading.Event().wait()))

        specs = [TaskSpec.worker(hang)]
        """,
    )
    with taskglass(*QUICKLY, cwd=tmp_path) as run:
        run.await_output("ready")
        assert (run.stop(IN_TIME), "force-aborted: hang" in run.out) == (1, True)


def test_a_shutdown_that_a_critical_task_began_ends_even_if_the_loop_then_blocks(tmp_path):
    write_jobs(
        tmp_path,
        """
        async def block_when_stopped():
            try:
                await asyncio.sleep(60)
            finally:
                threading.Event().wait()

        crash = TaskSpec.once(sys.exit, critical=True, delay=0.1)
        specs = [TaskSpec.worker(block_when_stopped), crash]
        """,
    )
    with taskglass(*QUICKLY, cwd=tmp_path) as run:
        assert run.wait(IN_TIME) == 1
        assert run.records("attempt_aborted")[0]["task"] == "block_when_stopped"


def test_a_second_signal_skips_the_grace(tmp_path):
    write_jobs(tmp_path, HANGS["thread"] + "\n        specs = [hang]")
    with taskglass("run", "jobs:specs", "--grace", "600", cwd=tmp_path) as run:
        run.await_output("ready")
        run.send_signal(signal.SIGINT)
        run.await_output("is waiting up to 600 s")
        assert run.stop(IN_TIME) == 1


@pytest.mark.parametrize(("number", "starts"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_only_sigterm_lets_due_jobs_start(tmp_path, number, starts):
    write_jobs(
        tmp_path,
        """
        def first():
            log.info("ready")
            current().wait(60)

        def second():
            log.info("second ran")

        specs = Supervisor(specs=[first, second], max_concurrent=1)
        """,
    )
    with taskglass("run", "jobs:specs", cwd=tmp_path) as run:
        run.await_output("ready")
        run.send_signal(number)
        run.wait(IN_TIME)
        assert bool(run.records("second ran")) == starts


def test_a_person_is_told_what_a_second_ctrl_c_does_and_what_it_cost(tmp_path):
    ours, theirs = pty.openpty()
    on_terminal = f"import os; os.dup2(os.open({os.ttyname(theirs)!r}, os.O_WRONLY), 2)"
    write_jobs(tmp_path, HANGS["thread"] + f"\n        specs = [hang]\n        {on_terminal}")
    with (
        open(theirs, "wb"),
        open(ours, "rb") as terminal,
        taskglass("run", "jobs:specs", "--grace=600", "--log-format=console", cwd=tmp_path) as run,
    ):
        run.await_output("ready")
        run.send_signal(signal.SIGINT)
        assert b"have 600 s to stop. Press Ctrl-C again" in terminal.readline()
        assert run.stop(IN_TIME) == 1
        (last,) = (line for line in run.out.splitlines() if "supervisor_stopped" in line)
        assert "1 task(s) were force-aborted" in last and "left_undone" not in last


def test_exit_handlers_run_and_printed_text_is_not_lost(tmp_path):
    write_jobs(
        tmp_path,
        """
        import atexit
        atexit.register(pathlib.Path("closed").touch)
        specs = [lambda: print("no newline", end="")]
        """,
    )
    with taskglass(*QUICKLY, "--log-level", "error", cwd=tmp_path) as run:
        assert (run.wait(30), run.out) == (0, "no newline")
    assert (tmp_path / "closed").exists()


def test_a_log_pipe_that_nobody_reads_does_not_hold_up_the_exit(tmp_path):
    write_jobs(
        tmp_path,
        """
        def flood():
            pathlib.Path("ready").touch()
            log.info("x" * 10_000_000)

        specs = [flood]
        """,
    )
    unread, pipe = os.pipe()
    with (
        open(unread, "rb"),
        open(pipe, "wb"),
        taskglass(*QUICKLY, "--drain-timeout", "0.2", cwd=tmp_path, stdout=pipe) as run,
    ):
        eventually((tmp_path / "ready").exists)
        assert run.stop(IN_TIME) == 1


@pytest.mark.parametrize("receiver", ["hung", "dead"])
def test_a_broken_otlp_receiver_does_not_hold_up_the_exit(tmp_path, receiver):
    write_jobs(tmp_path, "specs = [TaskSpec.periodic(lambda: log.info('ran'), every=0.05)]")
    with Receiver(hung=True) as hung, dead_endpoint() as dead:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": hung.endpoint if receiver == "hung" else dead,
            "OTEL_EXPORTER_OTLP_TIMEOUT": 600,
            "OTEL_BSP_SCHEDULE_DELAY": 10,
        }
        with taskglass("run", "jobs:specs", "--drain-timeout", 0.5, cwd=tmp_path, **env) as run:
            eventually(lambda: hung.requests or '"opentelemetry.' in run.out)
            run.await_output('"ran"', times=run.out.count('"ran"') + 5)
            assert run.stop(IN_TIME) == 0


def test_a_signal_during_the_import_ends_it_cleanly(tmp_path):
    write_jobs(
        tmp_path,
        """
        while True:
            try:
                log.info("importing")
                time.sleep(60)
            except BaseException:
                pass
        """,
    )
    with taskglass(*QUICKLY, cwd=tmp_path) as run:
        run.await_output("importing")
        assert (run.stop(IN_TIME), run.err) == (0, "")


def test_a_signal_while_a_subscriber_hangs_in_its_start_ends_it_in_time(tmp_path):
    write_jobs(
        tmp_path,
        """
        class Stuck(Subscriber):
            def start(self, supervisor):
                log.info("starting")
                threading.Event().wait()

        specs = Supervisor(
            specs=[lambda: log.info("ran")], subscribers=Stuck(), grace=0.2, drain_timeout=0.2
        )
        """,
    )
    with taskglass("run", "jobs:specs", cwd=tmp_path) as run:
        run.await_output("starting")
        assert run.stop(IN_TIME) == 1
        assert not run.records("ran")


def test_a_forked_child_of_a_task_can_be_terminated(tmp_path):
    write_jobs(
        tmp_path,
        """
        import multiprocessing

        def child(ready):
            ready.set()
            time.sleep(600)

        def parent():
            forking = multiprocessing.get_context("fork")
            process = forking.Process(target=child, args=[ready := forking.Event()])
            process.start()
            ready.wait()
            process.terminate()
            process.join()
            log.info("joined", exit_code=process.exitcode)

        specs = [parent]
        """,
    )
    with taskglass(*QUICKLY, cwd=tmp_path) as run:
        assert run.wait(30) == 0
        assert run.records("joined")[0]["exit_code"] == -signal.SIGTERM


def test_sys_exit_in_a_child_of_a_task_ends_that_task_only(tmp_path):
    write_jobs(
        tmp_path,
        """
        async def leave():
            sys.exit(3)

        async def parent():
            await asyncio.gather(leave())

        async def bystander():
            outcome = await sup.add(parent)
            log.info("survived", kind=outcome.kind, exit_code=outcome.exit_code)

        sup = Supervisor(specs=[bystander])
        """,
    )
    with taskglass("run", "jobs:sup", cwd=tmp_path) as run:
        assert run.wait(30) == 0
        assert [(r["kind"], r["exit_code"]) for r in run.records("survived")] == [("fatal", 3)]


def test_a_module_that_patches_with_gevent_is_refused(tmp_path):
    write_jobs(tmp_path, "import gevent.monkey\ngevent.monkey.patch_all()\nspecs = [print]")
    with taskglass("run", "jobs:specs", cwd=tmp_path) as run:
        assert run.wait(30) == 2
        assert "Error: Taskglass needs real threads" in run.err

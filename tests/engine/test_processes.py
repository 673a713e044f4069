"""Signals, exits and forks, in real processes."""

import random
import signal
import time

import pytest

from support.bodies import output_of, process

SERVICE = """
    import asyncio, contextlib, signal, sys, time
    from taskglass import Supervisor, TaskSpec

    signalled = False

    def note(event):
        global signalled
        if event.kind == "shutdown_requested":
            signalled = True
            print("signalled")

    async def job():
        print("running")
        while not signalled:
            await asyncio.sleep(0.01)

    async def worker():
        await asyncio.Event().wait()

    async def stubborn():
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(1000)

    def hung_thread():
        time.sleep(1000)

    async def main():
        mine = lambda *_: None
        signal.signal(signal.SIGTERM, mine)
        sup = Supervisor(grace=float(sys.argv[1]), subscribers=[note])
        outcomes = await sup.run([hung_thread, TaskSpec.worker(worker), stubborn, job])
        print(*(outcome.kind for outcome in outcomes), signal.getsignal(signal.SIGTERM) is mine)

    asyncio.run(main())
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_the_job_stops_the_worker_and_aborts_the_rest(number):
    with process(SERVICE, "2") as child:
        assert child.stdout.readline() == "running\n"
        child.send_signal(number)
        out, err = child.communicate(timeout=2 + 1 + 5)
    assert out.split() == [
        "signalled",
        "force_aborted",
        "canceled",
        "force_aborted",
        "completed",
        "True",
    ]
    assert (child.returncode, "in stubborn" in err, "in hung_thread" in err) == (0, True, True)


def test_a_second_signal_skips_the_grace():
    with process(SERVICE, "1000") as child:
        for line in ("running\n", "signalled\n"):
            assert child.stdout.readline() == line
            child.terminate()
        out, _ = child.communicate(timeout=30)
    assert (child.returncode, out.split()[2]) == (0, "force_aborted")


BUSY = """
    import asyncio, signal, sys, time
    from taskglass import Subscriber, Supervisor, TaskSpec, current

    class Books(Subscriber):
        added = finished = 0

        def start(self, supervisor):
            print("starting")
            time.sleep(0.03)

        def on_event(self, event):
            self.added += event.kind == "task_added"
            self.finished += event.kind == "task_finished"

    async def produce():
        while not current().stopping:
            await sup.submit(time.sleep, 0, slot="s")

    sys.setswitchinterval(1e-5)
    books = Books()
    sup = Supervisor(subscribers=[books], log_failures=False)
    specs = [TaskSpec.worker(produce), *[TaskSpec.periodic(time.time, every=0.01)] * 50]
    outcomes = asyncio.run(sup.run(specs))
    print(books.added == books.finished >= 51, *{outcome.kind for outcome in outcomes})
"""


@pytest.mark.parametrize("seed", range(8))
def test_sigterm_at_any_moment_also_during_start_up_ends_cleanly(seed):
    with process(BUSY) as child:
        assert child.stdout.readline() == "starting\n"
        time.sleep(random.Random(seed).uniform(0, 0.015 * seed))
        child.terminate()
        assert child.communicate(timeout=30) == ("True canceled\n", "")
    assert child.returncode == 0


@pytest.mark.parametrize("stuck", ["time.sleep(1000)", "await survive()"])
def test_with_sup_exits_past_a_coroutine_that_blocks_the_loop_or_survives(stuck):
    assert "force_aborted" in output_of(f"""
        import asyncio, threading, time
        from taskglass import Supervisor

        async def survive():
            await asyncio.wait([asyncio.create_task(deaf())])

        async def deaf():
            while True:
                try:
                    await asyncio.sleep(1000)
                except asyncio.CancelledError:
                    pass

        async def job():
            started.set()
            while True:
                try:
                    {stuck}
                except asyncio.CancelledError:
                    pass

        started = threading.Event()
        with Supervisor(grace=0.1) as sup:
            handle = sup.add(job)
            started.wait()
            sup.request_shutdown()
        print(handle.outcome.kind)
    """)


def test_keyboard_interrupt_in_a_task_propagates():
    assert output_of("""
        import asyncio
        from taskglass import Supervisor, TaskSpec

        async def job():
            raise KeyboardInterrupt

        async def main():
            global handle
            async with Supervisor(log_failures=False) as sup:
                handle = sup.add(TaskSpec.restartable(job))
                await asyncio.sleep(1000)

        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print(handle.outcome.kind, handle.outcome.attempts)
    """).split() == ["canceled", "1"]


def test_across_a_fork_it_raises_and_can_start_afresh():
    lines = output_of("""
        import os, warnings
        from taskglass import NotRunningError, Supervisor

        warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads, on purpose.
        with Supervisor() as sup:
            handle = sup.add(print, delay=1000)
            if os.fork() == 0:
                for call in (lambda: sup.add(print), handle.wait, sup.join_blocking):
                    try:
                        call()
                    except NotRunningError as error:
                        print(error)
                with sup:
                    print(sup.add(abs, -1).wait().value)
                os._exit(0)
            os.wait()
            print(sup.add(abs, -2).wait().value)
    """).splitlines()
    assert ["Start it after the fork" in line for line in lines[:3]] == [True] * 3
    assert lines[3:] == ["1", "2"]


def test_importing_and_building_start_no_thread_and_load_no_telemetry():
    assert output_of("""
        import sys, threading, taskglass
        taskglass.Supervisor(subscribers=[print])
        heavy = {"opentelemetry", "prometheus_client", "structlog", "cronsim", "click", "filelock"}
        print(threading.active_count(), heavy & sys.modules.keys())
    """).split() == ["1", "set()"]


def test_it_imports_and_runs_without_the_calls_that_only_unix_has():
    assert output_of("""
        import asyncio, os, signal, sys
        import random, logging, threading, concurrent.futures.thread  # These know their platform.
        for module, names in (
            (os, "fork register_at_fork getuid geteuid killpg fchmod"),
            (signal, "SIGHUP SIGKILL SIGALRM pthread_kill pthread_sigmask setitimer"),
        ):
            for name in names.split():
                delattr(module, name)
        del asyncio.SelectorEventLoop.add_signal_handler
        sys.modules["fcntl"] = sys.modules["resource"] = None
        import taskglass, taskglass.serving, taskglass.testing
        print(asyncio.run(taskglass.Supervisor().run([lambda: 1]))[0].kind)
    """).split() == ["completed"]


def test_a_child_that_a_task_forks_under_run_can_be_terminated():
    assert output_of("""
        import asyncio, multiprocessing, time, warnings
        from taskglass import Supervisor

        def child(ready):
            ready.set()
            while True:
                time.sleep(0.01)

        def job():
            context = multiprocessing.get_context("fork")
            process = context.Process(target=child, args=[ready := context.Event()])
            process.start()
            ready.wait()
            process.terminate()
            process.join()
            return process.exitcode

        warnings.simplefilter("ignore", DeprecationWarning)
        print(asyncio.run(Supervisor().run([job]))[0].unwrap())
    """).split() == ["-15"]

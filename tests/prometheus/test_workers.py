"""Four workers under real uvicorn and gunicorn, scraped by a real Prometheus."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from support import eventually
from support.dashboards import panel_query, true_alerts
from support.prometheus import Prometheus, fetch, samples

pytestmark = pytest.mark.service

WORKERS = 4
JOBS_AT_START = 5
SERVERS = {
    "uvicorn": "uvicorn workers_app:asgi --host 127.0.0.1 --port {port} --workers {workers}"
    " --timeout-worker-healthcheck 15",  # Spares slow starters; a kill can cost it all.
    "gunicorn": "gunicorn workers_app:wsgi --bind 127.0.0.1:{port} --workers {workers}"
    " --config python:workers_app",
}
CASES = [f"{server}-{mode}" for server in SERVERS for mode in ("range", "multiprocess")]


def free_ports(count):
    """Consecutive ports, below those that the system hands out to the other tests."""
    while True:
        first = random.SystemRandom().randrange(20_000, 30_000)
        ports = range(first, first + count)
        with suppress(OSError), ExitStack() as stack:
            for port in ports:
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return ports


@contextmanager
def serving(server, port, directory, *options, workers=WORKERS, **environment):
    arguments = SERVERS[server].format(port=port, workers=workers).split()
    environment |= {"PYTHONPATH": str(Path(__file__).parent), "HOME": str(directory)}
    process = subprocess.Popen(
        [sys.executable, "-m", *arguments, *options],
        env=os.environ | environment,
        cwd=directory,
        start_new_session=True,
    )
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Prometheus with a job for each case, and the ports of each: the application's comes first."""
    free = free_ports(len(CASES) * (WORKERS + 1))
    size = WORKERS + 1
    ports = {case: free[index * size :][:size] for index, case in enumerate(CASES)}
    scraped = {
        "uvicorn-range": slice(1, None),
        "gunicorn-range": slice(1, None),
        "uvicorn-multiprocess": slice(0, 1),  # The application's own route.
        "gunicorn-multiprocess": slice(1, 2),  # The exporter's port, which one worker holds.
    }
    jobs = {case: [f"http://127.0.0.1:{p}" for p in ports[case][scraped[case]]] for case in CASES}
    with Prometheus(tmp_path_factory.mktemp("workers"), jobs, interval="500ms") as prometheus:
        yield prometheus, ports


def count_before_reset(prometheus, counter, since):
    """What rate() and increase() add back for a restarted target, without their extrapolation."""
    last = prometheus.value(f"min(timestamp({counter}))", since)

    def lost():
        now = time.time()
        window = f"{1000 * (now - last) + 2:.0f}ms"
        return prometheus.value(
            f"sum({counter} @ {since} and resets({counter}[{window}]) > 0)", now
        )

    return eventually(lost, every=0.1)


@pytest.mark.parametrize("case", CASES)
def test_totals_and_gauges_are_exact_while_workers_are_replaced(world, case, tmp_path):
    (server, mode) = case.split("-")
    prometheus = world[0]
    ports = world[1][case]
    if mode == "range":
        environment = {"EXPORTER_PORTS": f"{ports[1]} {ports.stop}"}
    else:
        environment = {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
        environment |= {"EXPORTER_PORTS": str(ports[1])} if server == "gunicorn" else {}
    options = ["--preload"] if server == "gunicorn" else []
    completed = f'taskglass_tasks_finished_total{{job="{case}", task="work", outcome="completed"}}'
    timed = f'taskglass_attempt_duration_seconds_count{{job="{case}", task="work"}}'
    done = WORKERS * JOBS_AT_START
    before_resets = 0

    def shows(dashboard, title, value, **variables):
        prometheus.wait_for(panel_query(dashboard, title, job=case, **variables), value)

    def all_is_well_and_exact():
        for counter in (completed, timed):
            prometheus.wait_for(f"sum({counter}) + {before_resets}", done)
        shows("runtime", "Supervisors", WORKERS)
        shows("overview", "Running", WORKERS)
        shows("overview", "Health", 0)
        shows("overview", "Failing", 0)
        of_gauges = ("TaskglassCrashLoop", "TaskglassSupervisorDown", "TaskglassSupervisorAbsent")
        assert not [name for name, _ in true_alerts(prometheus, case) if name in of_gauges]

    with serving(server, ports[0], tmp_path, *options, **environment) as url:
        all_is_well_and_exact()
        for ending in (signal.SIGKILL, signal.SIGTERM):
            for _ in range(40):
                fetch(f"{url}/work")
            victim = int(fetch(f"{url}/crash"))
            done += 41
            prometheus.wait_for(f"sum({completed}) + {before_resets}", done)
            shows("overview", "Health", 1)
            shows("overview", "Failing", 1)
            eventually(lambda: ("TaskglassCrashLoop", "crash") in true_alerts(prometheus, case))

            last_seen = time.time()
            os.kill(victim, ending)
            done += JOBS_AT_START
            if mode == "range":
                before_resets += count_before_reset(prometheus, completed, last_seen)
            all_is_well_and_exact()


@pytest.mark.parametrize(
    ("server", "options"), [("uvicorn", []), ("gunicorn", []), ("gunicorn", ["--preload"])]
)
def test_with_no_set_up_a_workers_numbers_are_labelled_as_its_own(server, options, tmp_path):
    with serving(server, free_ports(1)[0], tmp_path, *options, workers=2) as url:

        def scrape():
            with suppress(OSError):
                return fetch(f"{url}/metrics")

        lines = [line for line in eventually(scrape).splitlines() if line.startswith("taskglass_")]
        (pid,) = {sample.labels["pid"] for sample in samples("\n".join(lines), "taskglass_health")}
        assert all(f'pid="{pid}"' in line for line in lines)
        os.kill(int(pid), 0)

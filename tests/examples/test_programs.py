"""The examples that are plain programs, run as a user would run them."""

import asyncio
import os
import re
import runpy
import signal

import pytest

from support import ROOT
from support.processes import python
from taskglass import Supervisor, TaskSpec

EXAMPLES = ROOT / "examples"

service = pytest.mark.service


def load(name):
    return runpy.run_path(str(EXAMPLES / name))


def test_the_index_lists_every_example():
    listed = re.findall(r"^\| \[(\S+\.py)\]", (EXAMPLES / "README.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(path.name for path in EXAMPLES.glob("*.py"))


@service
def test_retries():
    with python(EXAMPLES / "retries.py") as program:
        assert program.wait(30) == 0
        assert program.output.count("retrying in") == 2
        assert program.output.endswith("completed after 3 attempts: 1.08\n")


async def test_tenant_sync(capsys):
    await load("tenant_sync.py")["main"]()
    assert capsys.readouterr().out.splitlines() == [
        "start acme r1",
        "start globex r1",
        "end acme r1",
        "start acme r3",
        "end globex r1",
        "end acme r3",
        "acme: canceled",
        "globex: completed",
        "acme: superseded",
        "acme: completed",
    ]


async def test_the_webhook_sender(capsys):
    await load("webhook_sender.py")["main"]()
    lines = capsys.readouterr().out.splitlines()
    delivered = [line.split()[1::2] for line in lines if line.startswith("delivered")]
    assert (len(delivered), delivered.index(["999", "acme"])) == (41, 5)
    states = [line.split()[-1] for line in lines if line.startswith("the breaker for globex")]
    assert states == ["open", "probing", "closed"]
    assert lines[-1] == "calls: {'acme': 21, 'globex': 25}"


@service
def test_the_shared_connection_outlasts_its_consumer():
    with python(EXAMPLES / "shared_connection.py") as program:
        program.await_output("consuming from connection 2")
        assert program.stop() == 0
        lines = program.output.splitlines()
    story = [line for line in lines if line.startswith(("con", "the con"))]
    assert story[2:] == [
        "connection 1 is closed",
        "the consumer has stopped",
        "connection 2 is open",
        "consuming from connection 2",
        "the consumer has stopped",
        "connection 2 is closed",
    ]


@service
def test_the_queue_consumer_loses_no_message_to_sigterm():
    with python(EXAMPLES / "queue_consumer.py") as program:
        program.await_output("handled", times=5)
        assert program.stop() == 0
        handled = sorted(map(int, re.findall(r"handled (\d+)", program.output)))
        assert handled == list(range(len(handled)))
        assert program.output.endswith(f"still queued: {10_000 - len(handled)}\n")


@pytest.mark.parametrize("stop_at", [0, 0.02, 0.05, 0.1, 0.17, 5])
async def test_the_queue_consumer_loses_no_message_whenever_it_stops(stop_at, capsys):
    queue = asyncio.Queue()
    for message in range(4):
        queue.put_nowait(message)
    async with Supervisor() as sup:
        sup.add(TaskSpec.worker(load("queue_consumer.py")["consume"]), queue)
        await asyncio.sleep(stop_at)
        queue.put_nowait(4)
    assert capsys.readouterr().out.count("handled") + queue.qsize() == 5
    assert (await sup.shutdown()).clean


@service
def test_the_cpu_job_stops_on_ctrl_c():
    with python(EXAMPLES / "cpu_job.py") as program:
        program.await_output("counting", times=min(2, len(os.sched_getaffinity(0))))
        program.send_signal(signal.SIGINT)
        assert program.wait(30) == 0
        assert int(re.search(r"canceled with (\d+) primes", program.output)[1]) >= 1229


@service
def test_the_child_process_is_killed_twice_and_crashes_once():
    with python(EXAMPLES / "child_process.py") as program:
        assert program.wait(30) == 0
        assert program.output.count("timed out") == 2
        assert "killed by SIGSEGV" in program.output
        assert "completed on attempt 4: invoice.pdf" in program.output

"""Follows docs/tutorial.md, and checks that the reader sees what it says."""

import json
import re
import signal

import httpx
import pytest

from support import eventually
from support.command import taskglass
from support.docs import blocks, text, write_files
from support.processes import python

pytestmark = pytest.mark.service

PAGE = "docs/tutorial.md"
BANK, FIRST_JOB, SHOP, TRACED_BANK, BUG, FIX, TIMEOUT, TEST, WAREHOUSE, ORDER = blocks(PAGE)


def shows(output, *phrases):
    for phrase in phrases:
        assert phrase in text(PAGE)
        assert phrase in output


def run_shop(folder, **env):
    assert "taskglass run shop:sup\n" in text(PAGE)
    return taskglass("run", "shop:sup", cwd=folder, **env)


def run_warehouse(folder):
    assert "$ taskglass run warehouse:sup\n" in text(PAGE)
    return taskglass("run", "warehouse:sup", cwd=folder, PYTHONUNBUFFERED="1")  # As on a terminal.


def get(service, path):
    return httpx.get(service.url + path, timeout=30, trust_env=False)


def ask(service, *arguments):
    assert f"$ taskglass {' '.join(arguments)}\n" in text(PAGE)
    with taskglass(*arguments, service.url) as command:
        assert command.wait(30) == 0
        return command.out


def with_charge(version):
    return TRACED_BANK.partition("async def charge")[0] + version


def test_a_first_job(tmp_path):
    write_files([BANK, FIRST_JOB], tmp_path)
    with python("first_job.py", cwd=tmp_path) as program:
        assert program.wait(30) == 0
        shows(program.output, "failed on attempt 1, retrying in", "completed receipt-42 after 2")


def test_a_service_with_metrics_and_a_trace(tmp_path):
    # A later failure could meet the shutdown, which would deny it its retry and exit with 1.
    write_files([SHOP, TRACED_BANK.replace("next(calls) % 3 == 0", "next(calls) == 0")], tmp_path)
    with run_shop(tmp_path, OTEL_TRACES_EXPORTER="console") as service:
        series = 'taskglass_attempts_total{result="succeeded",supervisor="shop",task="charge"} '
        eventually(lambda: re.search(f"{series}[2-9]", get(service, "/metrics").text), every=0.1)
        shows(get(service, "/metrics").text, series)
        shows(ask(service, "status"), "shop: ok", "OK/5MIN", "ConnectionError: the bank hung up")
        assert service.stop() == 0
        spans = list(map(json.loads, re.findall(r"^\{\n.*?^\}", service.out, re.M | re.S)))
    by_id = {span["context"]["span_id"]: span for span in spans}
    first, retry = min(
        (by_id[link["context"]["span_id"]]["start_time"], link["context"]["span_id"], span)
        for span in spans
        for link in span["links"]
        if link["attributes"]["taskglass.link"] == "retry_of"
    )[1:]
    assert by_id[first]["status"]["status_code"] == "ERROR"
    linked = {by_id[link["context"]["span_id"]]["name"] for link in retry["links"]}
    assert linked == {"take_order", "charge"}
    assert [span["name"] for span in spans if span["parent_id"] == first] == ["POST /charges"]


def test_the_hang_is_found_on_its_line(tmp_path):
    write_files([SHOP, with_charge(BUG)], tmp_path)
    with run_shop(tmp_path) as service:

        def hangs():  # Until both connections have leaked, a wait for one can still end.
            failures = 'result="failed",supervisor="shop",task="charge"} 2'
            leaked = failures in get(service, "/metrics").text
            return leaked and "acquire()" in get(service, "/tasks.json?task=charge&limit=1").text

        eventually(hangs, every=0.2)
        stack = ask(service, "stack", "charge", "-n", "1")
        shows(stack, 'bank.py", line 23, in charge', "await connections.acquire()")
        service.send_signal(signal.SIGINT)
        service.await_output("shutdown_requested")
        service.send_signal(signal.SIGINT)
        assert service.wait(15) == 1


@pytest.mark.parametrize(
    ("charge", "status"), [(BUG, 1), (BUG + "\n\n" + FIX, 0)], ids=["bug", "fix"]
)
def test_the_test_fails_until_the_fix(tmp_path, charge, status):
    shop = re.sub(r"^charge = .*\n", TIMEOUT, SHOP, flags=re.MULTILINE)
    write_files([shop, with_charge(charge), TEST], tmp_path)
    call = "import test_shop; test_shop.test_orders_are_charged_and_none_hangs()"
    with python("-c", call, cwd=tmp_path) as program:
        assert program.wait(60) == status
        assert ("TimeoutError: Gave up" in program.output) == bool(status)


def test_a_stored_job_survives_a_crash(tmp_path):
    write_files([WAREHOUSE, ORDER], tmp_path)
    with python("order.py", cwd=tmp_path) as program:
        assert program.wait(30) == 0
        shows(program.output, "stored job 1-")
    with run_warehouse(tmp_path) as crashed:
        crashed.await_output("packing order 42 in process")
        crashed.send_signal(signal.SIGKILL)
        crashed.wait(15)
        assert "shipped" not in crashed.out
    write_files([WAREHOUSE.replace("asyncio.sleep(10)", "asyncio.sleep(0)")], tmp_path)
    with run_warehouse(tmp_path) as restarted:
        restarted.await_output("shipped order 42")
        shows(restarted.out, "packing order 42 in process", "shipped order 42")
        assert restarted.stop() == 0
    assert "`taskglass queue list jobs.db`" in text(PAGE)
    with taskglass("queue", "list", "jobs.db", cwd=tmp_path) as command:
        assert command.wait(30) == 0
        shows(command.out, "completed")

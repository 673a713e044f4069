import os
import re
from contextlib import closing

import pytest

from support import eventually
from support.command import taskglass
from support.otlp import Receiver
from support.prometheus import fetch
from taskglass import JobQueue
from taskglass_cli._demo.trouble import STAGED

pytestmark = pytest.mark.service

PLACES = {
    "follow_ledger": ("attempt_failed", "raise ConnectionRefusedError"),
    "export_invoices": ("attempt_aborted", "invoices.acquire()"),
    "watch_inbox": ("attempt_timed_out", "await inbox.readline()"),
    "refresh_prices": ("attempt_timed_out", "await pool.acquire()"),
    "resize_images": ("loop_blocked", "time.sleep(1.5)"),
    "parse_receipts": ("attempt_timed_out", "re.match("),
    "settle_payouts": ("attempt_slow", "await approval.wait()"),
    "notify_partner": ("attempt_failed", "raise PermissionError"),
    "rebuild_index": ("attempt_slow", "await documents.get()"),
}


def summary_of(output):
    header, *rows = re.findall(r"^  (\w+(?: +\w+){7})$", output.split("Summary")[1], re.M)
    columns = header.split()[1:]
    return {
        name: dict(zip(columns, map(int, counts), strict=True))
        for name, *counts in map(str.split, rows)
    }


def test_the_summary_agrees_with_the_logs_and_with_the_spans_that_were_sent():
    with (
        Receiver() as receiver,
        taskglass("demo", "--forever", OTEL_EXPORTER_OTLP_ENDPOINT=receiver.endpoint) as demo,
    ):
        assert "<html" in fetch(demo.url)
        demo.await_output("attempt_failed")
        demo.await_output("report written")
        demo.await_output("receipt sent")
        assert "taskglass_attempts_total" in fetch(f"{demo.url}/metrics")
        assert (demo.stop(), demo.err) == (0, "")
        output = demo.out
    summary = summary_of(output)
    assert summary["charge_card"]["succeeded"] == output.count("card charged") > 0
    assert summary["charge_card"]["failed"] == output.count("attempt_failed")
    assert summary["send_receipt"]["succeeded"] == output.count("receipt sent")
    for task, row in summary.items():
        assert row["spans"] == len(receiver.named(task))
    assert summary["fetch_orders"]["spans"] > 0 < summary["write_report"]["spans"]
    assert receiver.named("sync_stock")[0].attributes["taskglass.slot"].startswith("warehouse-")
    assert receiver.spans[0].resource["service.name"] == "taskglass-demo"
    first_failure = re.search(r"is trace (\w+)", output)[1]
    assert {span.name for span in receiver.spans if span.trace_id == first_failure} == {
        "charge_card",
        "POST /payments",
    }


def test_each_staged_trouble_is_logged_with_its_task_and_place():
    assert PLACES.keys() == STAGED.keys()

    def unseen():
        records = re.split(r"^(?=\d\d:\d\d:\d\d \[)", demo.out, flags=re.M)
        return [
            task
            for task, (kind, place) in PLACES.items()
            if not any(kind in r and f"task={task} " in r and place in r for r in records)
        ]

    with taskglass("demo", "--trouble", "--forever") as demo:
        eventually(lambda: not unseen(), timeout=60, every=0.2)
        assert "degraded" in fetch(f"{demo.url}/healthz")
        queue_file = re.search(r"taskglass queue list (\S+)", demo.out)[1]
        with closing(JobQueue(queue_file)) as queue:
            eventually(lambda: len(queue.jobs_blocking(state="failed")) == 6, every=0.1)
            assert len(queue.jobs_blocking(name="rebuild_index", state="running")) == 1
        assert (demo.stop(), demo.err) == (0, "")
        summary = summary_of(demo.out)
        assert summary["export_invoices"]["aborted"] == 1
        assert "rebuild_index" not in summary  # The second process ran it, and gave it back.
        assert re.search(r"task_released +task=rebuild_index", demo.out)
        assert not os.path.exists(queue_file)


def test_it_stops_quietly_when_its_reader_has_had_enough():
    ours, theirs = os.pipe()
    with open(theirs, "wb"), taskglass("demo", "--forever", stdout=theirs) as demo:
        with open(ours, "rb") as head:
            head.readline()
        assert (demo.wait(30), demo.err) == (0, "")

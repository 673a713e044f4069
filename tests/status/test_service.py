"""The whole service: the processes on the other ports of a range, and their summaries."""

import json
import os
import re
import signal
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from support import eventually, free_port
from support.command import taskglass
from support.status import (
    FITS,
    MARKUP,
    TOKEN,
    controlled,
    fail,
    free_range,
    get,
    hang,
    refresh,
    serving,
    settled,
)
from taskglass import Supervisor, TaskSpec
from taskglass.exporting import process_id, summarize
from taskglass.serving import HttpServer
from taskglass_cli import main
from taskglass_status import Sighting, StatusServer, service_view

pytestmark = pytest.mark.service

BEARER = {"Authorization": f"Bearer {TOKEN}"}
NAME_ROW = {"name": "a", "trouble": None, "states": {}, "attempts": None, "last_success": None}


def service(url):
    return get(f"{url}/service.json").json()


def presences(url):
    return [process["presence"] for process in service(url)["processes"]]


@contextmanager
def four_workers():
    """The page that is mounted on the port which they share, and their own ports."""
    ports = free_range(4)
    shared = free_port()
    command = ["-m", "uvicorn", "workers_app:app", "--workers", 4, "--port", shared]
    command += ["--timeout-worker-healthcheck", 600]  # Or it would kill a frozen worker.
    variables = {"FIRST_PORT": ports[0], "TASKGLASS_CONTROL_TOKEN": TOKEN}
    with taskglass(*command, program=sys.executable, cwd=Path(__file__).parent, **variables) as run:
        eventually(lambda: run.err.count("startup complete") == 4, timeout=60)
        yield f"http://127.0.0.1:{shared}/taskglass", ports


def test_under_uvicorn_any_worker_shows_the_worst_and_leads_to_a_hung_line_in_another(page):
    with four_workers() as (mounted, ports):
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        for url in [*urls, mounted]:
            page.goto(url)
            expect(page.locator("#verdict")).to_have_text("Degraded")
            expect(page.locator("#processes tbody tr")).to_have_count(4)
            expect(page.locator("#reasons")).to_contain_text(f"{ports[2]}: Task charge is crash")
            page.get_by_role("link", name="See where it is").click()
            expect(page.locator("#stack mark")).to_contain_text("in settle_payouts")

        page.goto(f"{urls[0]}/")
        page.locator("#slow summary").click()
        expect(page.locator("#slow mark")).to_contain_text("await asyncio.Event().wait()")
        expect(page.locator("#work tr", has_text="refresh")).to_contain_text("4 scheduled")
        page.get_by_role("link", name="See where it is").click()
        page.get_by_label("Control token").fill(TOKEN)
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Cancel task").click()
        expect(page.locator("#facts .chip")).to_have_text(["canceled"])
        page.get_by_role("link", name="Service").click()

        pids = [process["pid"] for process in service(urls[0])["processes"]]
        os.kill(pids[3], signal.SIGSTOP)
        frozen = page.locator("#processes tr", has_text=f"pid {pids[3]}")
        expect(frozen).to_contain_text(re.compile("Silentlast heard"))
        expect(page.locator("#tiles")).to_contain_text("Runningat least")
        expect(page.locator("#work h2")).to_contain_text("lower bounds")
        page.set_viewport_size({"width": 320, "height": 700})
        assert page.evaluate(FITS)
        result = CliRunner().invoke(main, ["status", urls[0]])
        assert (result.exit_code, f"{ports[3]}: shop: silent" in result.stdout) == (1, True)
        frozen.get_by_role("link").click()
        expect(page.locator("#notice")).to_contain_text("This is its last summary")
        page.go_back()

        os.kill(pids[3], signal.SIGKILL)
        expect(frozen).to_contain_text("Died")
        expect(page.locator("#reasons")).to_contain_text(f"{ports[3]}: The process died")


@contextmanager
def stranger(port, reply):
    """Another program, on a port of the range. Yields the requests that it gets."""
    requests = []

    def app(environ, start_response):
        requests.append(environ)
        body = reply(environ)
        start_response("200 OK", [("Content-Type", "application/json")])
        return [body.encode()]

    with closing(HttpServer(app, "127.0.0.1", port)):
        yield requests


def some_summary(name="shop"):
    with Supervisor(name=name, grace=0) as sup:
        handle = sup.add(TaskSpec.once(hang, name=MARKUP, slow_after=0.01))
        eventually(lambda: handle.info().slow)
        summary = summarize(sup) | {"process": "abc123"}
        sup.request_shutdown()
    return summary


@pytest.mark.parametrize(
    "change",
    [
        {"supervisor": "another"},
        {"format": 2},
        {"process": "../x"},
        {"loop_lag": float("nan")},
        {"names": [{"name": 1}]},
        {"names": [NAME_ROW | {"durations": [[]]}]},
        {"health": {"status": "fine", "reasons": []}},
        None,
    ],
)
def test_what_is_not_this_service_is_ignored(change):
    ports = free_range(2)
    body = json.dumps(some_summary() | change) if change else "<html>"
    with stranger(ports[1], lambda _: body) as requests, controlled(port=ports) as (_, server):
        assert presences(server.url) == ["live"]
        assert eventually(lambda: requests)[0]["PATH_INFO"] == "/summary.json"


def test_it_asks_no_port_outside_its_range_and_none_at_all_with_one_port():
    ports = free_range(3)
    body = json.dumps(some_summary())
    with stranger(ports[2], lambda _: body) as requests:
        for own in (ports[:2], ports[0]):
            with controlled(port=own) as (_, server):
                assert get(f"{server.url}/summary.json?from={ports[2]}").status == 200
                assert presences(server.url) == ["live"]
                assert get(f"{server.url}/processes/abc123/status.json").status == 404
    assert requests == []


def test_the_token_goes_to_another_process_only_with_an_action_on_that_very_one():
    ports = free_range(2)
    summary = some_summary()
    with (
        stranger(ports[1], lambda _: json.dumps(summary)) as requests,
        controlled(port=ports) as (_, server),
    ):
        eventually(lambda: presences(server.url) == ["live", "live"])
        theirs = f"{server.url}/processes/abc123"

        def with_token():
            return [each["PATH_INFO"] for each in requests if "HTTP_AUTHORIZATION" in each]

        assert get(f"{theirs}/status.json", **BEARER).status == 200
        assert get(f"{theirs}/tasks/1/pause", "POST").status == 401
        assert get(f"{theirs}/tasks/1/pause", "POST", Authorization="Bearer wrong").status == 401
        assert get(f"{theirs}/healthz").status == 404
        assert with_token() == []
        assert get(f"{theirs}/tasks/1/pause", "POST", **BEARER).status == 200
        summary["process"] = "successor"
        assert "nothing was sent" in get(f"{theirs}/tasks/1/cancel", "POST", **BEARER).text
        assert with_token() == ["/tasks/1/pause"]


def test_a_process_that_does_not_answer_is_waited_for_once():
    ports = free_range(2)
    body = json.dumps(some_summary())
    may_answer = threading.Event()
    may_answer.set()
    with (
        stranger(ports[1], lambda _: may_answer.wait() and body) as requests,
        controlled(port=ports) as (_, server),
    ):
        eventually(lambda: presences(server.url) == ["live", "live"])
        may_answer.clear()
        before = len(requests)
        eventually(lambda: presences(server.url) == ["live", "silent"])
        assert len(requests) - before <= 2  # Hundreds of views have shared them.
        assert service(server.url)["health"]["status"] == "degraded"
        may_answer.set()
        eventually(lambda: presences(server.url) == ["live", "live"])


def test_a_process_is_not_silent_just_because_nobody_had_asked_it(monkeypatch):
    monkeypatch.setattr("taskglass_status._peers._TOO_OLD", 0.1)
    ports = free_range(2)
    body = json.dumps(some_summary())
    may_answer = threading.Event()
    may_answer.set()
    with (
        stranger(ports[1], lambda _: may_answer.wait() and body),
        controlled(port=ports) as (_, server),
    ):
        assert get(f"{server.url}/summary.json?from={ports[1]}").status == 200
        may_answer.clear()
        view = service(server.url)
        may_answer.set()
    assert [process["presence"] for process in view["processes"]] == ["live", "awaited"]
    assert (view["health"]["status"], view["complete"]) == ("ok", False)


def test_text_from_another_process_stays_text(page):
    ports = free_range(2)
    error = {"type": MARKUP, "message": MARKUP, "traceback": MARKUP}
    event = {"kind": MARKUP, "task": MARKUP, "error": error, "labels": {MARKUP: MARKUP}}
    summary = some_summary() | {
        "host": MARKUP,
        "health": {"status": "down", "reasons": [MARKUP]},
        "failures": [{"count": 2, "complete": False, "gave_up": 0, "event": event}],
    }
    with stranger(ports[1], lambda _: json.dumps(summary)), controlled(port=ports) as (_, server):
        page.goto(server.url)
        expect(page.locator("#verdict")).to_have_text("Down")
        for place in ("#reasons", "#processes", "#slow", "#failures", "#work"):
            expect(page.locator(place)).to_contain_text(MARKUP)
        assert (page.locator("img, main script").count(), page.evaluate("window.ran")) == (0, None)


def test_a_summary_alone_shows_a_hung_line(page):
    elsewhere = Sighting(some_summary(), label="replica-2", age=4)

    def from_summaries(route):
        own = [] if "process=" in route.request.url else [Sighting(summarize(sup), "replica-1")]
        route.fulfill(json={"format": 1} | service_view([*own, elsewhere], time.time()))

    with serving() as (sup, server):
        page.route("**/service.json*", from_summaries)
        page.goto(server.url)
        page.get_by_role("link", name="See where it is").click()
        expect(page.locator("#notice")).to_contain_text("cannot be reached")
        expect(page.locator("#slow mark")).to_be_visible()
        expect(page.locator("#slow mark")).to_contain_text("in hang")
        page.unroute_all(behavior="ignoreErrors")


def test_times_are_brought_to_one_clock():
    summary = some_summary()
    [slow] = service_view([Sighting(summary, "a", age=4)], now=1_000)["slow"]
    ran = summary["now"] - summary["slow"][0]["started_at"]
    assert slow["started_at"] == pytest.approx(1_000 - 4 - ran)


def test_one_that_shuts_down_has_not_died_and_a_link_to_it_still_leads_somewhere(page):
    ports = free_range(2)
    with controlled(port=ports) as (_, server):
        with controlled(port=ports) as (second, _):
            page.goto(f"{server.url}/#process={process_id(second)}")
            expect(page.locator("#scope")).to_have_text(f"process {ports[1]}")
        assert presences(server.url) == ["live"]
        refresh(page)
        expect(page.locator("#notice")).to_contain_text("no longer part of the service")
        expect(page.locator("#verdict")).to_have_text("Healthy")


def test_processes_are_added_up_alike_for_the_page_and_the_command(page):
    ports = free_range(3)
    with ExitStack() as stack:
        for _ in ports:
            sup, server = stack.enter_context(serving(server=StatusServer(port=ports)))
            sup.add(fail).wait()
            settled(server, 1)
        page.goto(server.url)
        expect(page.locator("#failures summary")).to_have_text([re.compile("failed .33 gave up")])
        expect(page.locator("#work tbody")).to_contain_text("0 succeeded · 3 failed")
        output = " ".join(CliRunner().invoke(main, ["status", server.url]).stdout.split())
    assert output.startswith("shop: ok, in 3 processes")
    assert "NOW fail 0 3 " in output
    assert "fail 3 ConnectionError: no route to host" in output


def test_among_fifty_processes_the_one_in_trouble_comes_first(page):
    ports = free_range(50)
    well = some_summary() | {"slow": [], "slow_total": 0}
    with ExitStack() as stack:
        for port in ports[1:]:
            health = {"status": "down" if port == ports[-1] else "ok", "reasons": []}
            body = json.dumps(well | {"process": str(port), "health": health})
            stack.enter_context(stranger(port, lambda _, body=body: body))
        _, server = stack.enter_context(controlled(port=ports))
        page.goto(server.url)
        expect(page.locator("#tiles")).to_contain_text("Live processes50Running49")
        expect(page.locator("#verdict")).to_have_text("Down")
        expect(page.locator("#processes tbody tr").first).to_contain_text(str(ports[-1]))

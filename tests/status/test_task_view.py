"""The view of one task and its actions, in a real browser."""

import re
import socket
import threading
from contextlib import closing, contextmanager
from http import HTTPStatus

import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from playwright.sync_api import expect

from support import eventually
from support.command import taskglass
from support.status import TOKEN, controlled, fail, get, hang, serving, settled
from taskglass import Backoff, Limit, Subscriber, TaskSpec, Trace, current
from taskglass._util.gil import has_gil
from taskglass.serving import HttpServer

pytestmark = pytest.mark.service


def press(page, text):
    page.get_by_role("button", name=text).click()


def cancel_it(page):
    page.get_by_label("Control token").fill(TOKEN)
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Cancel task")
    expect(page.get_by_role("status")).to_contain_text("Told to stop")
    expect(page.locator("#facts .chip")).to_have_text(["canceled"])


def test_from_the_demos_first_screen_to_a_hung_jobs_line_and_its_cancel(page):
    arguments = "demo", "--trouble", "--forever", "--log-format", "json"
    with taskglass(*arguments, TASKGLASS_CONTROL_TOKEN=TOKEN) as demo:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(demo.url)
        reason = page.locator("#reasons li", has_text="settle_payouts is slow")
        reason.get_by_role("link", name="See where it is").click()
        line = re.compile(r'trouble\.py", line \d+, in settle_payouts\s+await ')
        expect(page.locator("#stack mark")).to_contain_text(line)
        cancel_it(page)
        if has_gil():  # Otherwise a cancel from another thread has no stack.
            expect(page.locator("#attempts mark")).to_contain_text(line)
        demo.await_output('"operator"')
        stored = page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
        served = get(f"{demo.url}/status.json").text
        assert TOKEN not in " ".join([*asked, page.url, stored, served, demo.out, demo.err])


@contextmanager
def proxy_to(url, prefix):
    """A reverse proxy that takes off the prefix, and names the upstream as the Host."""

    def app(environ, start_response):
        path = environ["PATH_INFO"].removeprefix(prefix)
        headers = {
            key[5:].replace("_", "-"): value
            for key, value in environ.items()
            if key.startswith("HTTP_") and key != "HTTP_HOST"
        }
        answer = get(f"{url}{path}?{environ['QUERY_STRING']}", environ["REQUEST_METHOD"], **headers)
        start_response(
            f"{answer.status} {HTTPStatus(answer.status).phrase}", [*answer.headers.items()]
        )
        return [answer.text.encode()]

    with closing(HttpServer(app, "127.0.0.1", 0)) as server:
        yield server.url + prefix


@contextmanager
def mounted(status, prefix):
    """In FastAPI under uvicorn, with the most careless CORS that there is."""
    app = FastAPI()
    app.add_middleware(CORSMiddleware, allow_origins="*", allow_methods="*", allow_headers="*")
    app.mount(prefix, status.asgi_app)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("way", ["proxy", "mount"])
def test_it_all_works_behind_a_proxy_and_in_a_mount(page, way):
    with controlled(grace=60) as (sup, status):
        handle = sup.add(hang)
        ways = {"proxy": proxy_to(status.url, "/ops/tasks"), "mount": mounted(status, "/ops/tasks")}
        with ways[way] as url:
            page.goto(url)
            page.locator("#names").get_by_role("link").click()
            expect(page.locator("#stack mark")).to_contain_text("in hang")
            cancel_it(page)
        assert handle.outcome.kind == "canceled"


def test_another_site_cannot_act_even_with_the_token_and_cors(page):
    def other_site(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/html")])
        return [b""]

    send = """([url, token]) => fetch(url, {method: "POST", headers: {Authorization: token}})
        .then((response) => response.status, () => "refused by the browser")"""
    with (
        controlled() as (sup, status),
        mounted(status, "/ops") as url,
        closing(HttpServer(other_site, "127.0.0.1", 0)) as site,
    ):
        handle = sup.add(hang)
        page.goto(site.url)
        urls = [f"{each}/tasks/hang/cancel" for each in (status.url, url)]
        results = [page.evaluate(send, [each, f"Bearer {TOKEN}"]) for each in urls]
        assert (results, handle.info().requested) == (["refused by the browser", 403], None)


def test_actions_need_the_token_a_cancel_asks_and_each_shows_its_result(page):
    with controlled(grace=60) as (sup, server):
        handle = sup.add(TaskSpec.periodic(hang, every=3_600, delay=3_600))
        page.goto(f"{server.url}/#task={handle.id}")
        token = page.get_by_label("Control token")
        result = page.get_by_role("status")
        expect(token).to_be_visible()
        expect(page.locator("#actions button")).to_have_count(0)
        for wrong, said in [("guess", "missing or wrong"), ("\N{SNOWMAN}", "not a control token")]:
            token.fill(wrong)
            press(page, "Pause task")
            expect(result).to_contain_text(said)
        token.fill(TOKEN)
        press(page, "Cancel task")  # With no listener the question is dismissed.
        assert handle.info().requested is None

        page.on("dialog", lambda dialog: dialog.accept())
        for button, said, state in [
            ("Pause task", "Paused.", "paused"),
            ("Resume task", "Resumed.", "scheduled"),
            ("Run now", "Started.", "running"),
            ("Pause task", "Paused. Its running attempt goes on.", "running"),
            ("Cancel attempt", "Its attempt was told to stop.", "paused"),
            ("Cancel task", "Canceled.", "finished"),
        ]:
            press(page, button)
            expect(result).to_have_text(said)
            eventually(lambda: handle.state == state)  # noqa: B023


def test_a_cancel_says_before_and_after_what_else_it_ends(page):
    with controlled(grace=60) as (sup, server):
        sup.add(TaskSpec.worker(hang, name="consume", needs=[TaskSpec.worker(hang, name="db")]))
        page.goto(f"{server.url}/#task={sup.tasks(name='db')[0].id}")
        page.get_by_label("Control token").fill(TOKEN)
        asked = []
        page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
        press(page, "Cancel task")
        expect(page.get_by_role("status")).to_contain_text("What needs it fails too: consume.")
        assert asked[0].endswith("What needs it fails too: consume.")


def test_a_login_that_refuses_an_action_is_named(page):
    with controlled() as (sup, server):
        page.goto(f"{server.url}/#task={sup.add(hang).id}")
        page.route("**/pause", lambda route: route.fulfill(status=401, content_type="text/html"))
        page.get_by_label("Control token").fill(TOKEN)
        press(page, "Pause task")
        expect(page.get_by_role("status")).to_contain_text("must let POST through")


class Traces(Subscriber):
    def on_attempt(self, attempt):
        attempt.trace = Trace(f"{attempt.number:032x}", "1" * 16, True)


def test_a_task_shows_its_family_its_attempts_and_what_holds_it(page):
    partner = Limit("partner", rate=5, trip_after=1, cool_off=3_600, by="tenant")
    database = TaskSpec.worker(hang, name="database")

    async def parent():
        if current().attempt == 1:
            await fail()
        current().progress(1, 4)
        async with current().children() as group:
            group.add(TaskSpec.once(hang, name="child", needs=[database]))

    with serving(Traces()) as (sup, server):
        hook = TaskSpec.restartable(fail, limits=[partner], backoff=Backoff.constant(0))
        held = sup.add(hook, labels={"tenant": "acme"})
        sup.add(TaskSpec.restartable(parent, backoff=Backoff.constant(0)), labels={"team": "mail"})
        settled(server, 2)
        eventually(lambda: held.info().held_by and sup.stats().needs)
        page.goto(server.url)
        expect(page.locator("#limits tbody")).to_contain_text(
            re.compile(r"partner5 in 1\ss · trips after 1 · for each tenant1 openfor .* · acme01")
        )
        expect(page.locator("#needs tbody")).to_contain_text("databasefor childnot ready")
        expect(page.locator("#failures")).to_contain_text("partner breaker opened")
        expect(page.locator("#tasks")).to_contain_text("Held by the open breaker of limit partner")

        page.get_by_label("The last attempts of parent").locator("rect.busy").click()
        expect(page.locator("#facts")).to_contain_text(re.compile("1 of 4.*team=mail"))
        expect(page.locator("#no-control")).to_be_visible()
        expect(page.locator("#attempts tbody tr")).to_have_text(
            re.compile(r"#1\d{4}-\d\d-\d\d .*sfailedConnectionError: no route.*0{31}1", re.DOTALL)
        )
        page.locator("#children").get_by_role("link").click()
        expect(page.locator("#facts")).to_contain_text("Waits for database, which it needs")
        page.locator("#facts").get_by_role("link", name="parent").click()
        expect(page.locator("#stack")).to_contain_text("in parent")
        page.goto(f"{server.url}/#task=nobody")
        expect(page.locator("#facts")).to_contain_text("does not know that task")
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("#verdict")).to_be_visible()

"""The actions over HTTP, who may send them, the JSON of one task, and the readiness probe."""

import asyncio
import threading
from urllib.parse import quote

import httpx
import pytest
from fastapi import FastAPI
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from support import eventually
from support.status import TOKEN, controlled, fail, get, hang, report, serving, settled, succeed
from taskglass import Backoff, ConfigError, TaskSpec, current
from taskglass.testing import Recorder
from taskglass_history import HistoryExporter
from taskglass_status import StatusServer

ACTIONS = ("cancel", "cancel-attempt", "pause", "resume", "run-now")
BEARER = {"Authorization": f"Bearer {TOKEN}"}
ODD_NAME = "a/b é?#%.json"


@pytest.fixture(autouse=True)
def no_token_of_the_testers(monkeypatch):
    monkeypatch.delenv("TASKGLASS_CONTROL_TOKEN", raising=False)


def post(server, task, action):
    return get(f"{server.url}/tasks/{quote(task, safe='')}/{action}", "POST", **BEARER)


@pytest.fixture(params=["port", "wsgi", "asgi"])
def connect(request):
    """For a server, a function that sends it a request and returns the status."""

    def through_port(server):
        return lambda method, path, headers: get(server.url + path, method, **headers).status

    def through_wsgi(server):
        app = DispatcherMiddleware(NotFound(), {"/ops": server.wsgi_app})

        def send(method, path, headers):
            def as_a_server_would(environ, start_response):  # httpx leaves the path decoded.
                path = environ["PATH_INFO"].encode().decode("latin-1")
                return app(environ | {"PATH_INFO": path}, start_response)

            request = httpx.Request(method, f"http://127.0.0.1/ops{path}", headers=headers)
            return httpx.WSGITransport(as_a_server_would).handle_request(request).status_code

        return send

    def through_asgi(server):
        app = FastAPI()
        app.mount("/ops", server.asgi_app)

        def send(method, path, headers):
            request = httpx.Request(method, f"http://127.0.0.1/ops{path}", headers=headers)
            return asyncio.run(httpx.ASGITransport(app).handle_async_request(request)).status_code

        return send

    return {"port": through_port, "wsgi": through_wsgi, "asgi": through_asgi}[request.param]


REFUSED = [
    ("POST", "", {}, 401),
    ("POST", "", {"Authorization": "Bearer"}, 401),
    ("POST", "", {"Authorization": f"Bearer {TOKEN[:-1]}"}, 401),
    ("POST", "", {"Authorization": f"Bearer {TOKEN}x"}, 401),
    ("POST", "", {"Authorization": f"Basic {TOKEN}"}, 401),
    ("POST", f"?token={TOKEN}", {"Cookie": f"token={TOKEN}"}, 401),
    ("POST", "", BEARER | {"Sec-Fetch-Site": "cross-site"}, 403),
    ("POST", "", BEARER | {"Sec-Fetch-Site": "same-site"}, 403),
    ("POST", "", BEARER | {"Origin": "https://other.example"}, 403),
    ("POST", "", BEARER | {"Origin": "null"}, 403),
    *((each, "", BEARER, 405) for each in ("GET", "HEAD", "PUT", "PATCH", "DELETE", "OPTIONS")),
]


@pytest.mark.parametrize("token", [TOKEN, None])
def test_nothing_changes_without_the_token_or_with_control_off(connect, token):
    events = Recorder()
    server = StatusServer(port=0, control_token=token)
    with serving(events, server=server) as (sup, _):
        send = connect(server)
        handle = sup.add(TaskSpec.worker(hang, name=ODD_NAME))
        eventually(handle.stack)
        path = f"/tasks/{quote(ODD_NAME, safe='')}"
        for action in ACTIONS:
            for method, query, headers, status in REFUSED:
                expected = status if token or status == 405 else 403
                assert send(method, f"{path}/{action}{query}", headers) == expected, headers
            assert send("POST", f"/tasks/{action}?task={handle.id}", {}) == (401 if token else 403)
        assert (handle.state, handle.info().requested) == ("running", None)
        own_page = BEARER | {"Origin": "http://127.0.0.1"}
        assert send("POST", f"{path}/pause", own_page) == (200 if token else 403)
    assert [e.kind for e in events.events if e.requested_by] == ["task_paused"] * bool(token)


def test_each_action_is_an_operators_event_and_says_what_it_did():
    events = Recorder()
    with controlled(events, grace=60) as (sup, server):
        handle = sup.add(TaskSpec.periodic(hang, every=3_600, delay=3_600))
        results = []
        for action in ("resume", "pause", "pause", "resume", "run-now", "cancel-attempt", "cancel"):
            if action == "cancel-attempt":
                eventually(handle.stack)
            answer = post(server, handle.id, action)
            results.append(answer.json()["changed"])
            assert TOKEN not in answer.text
        handle.wait()
        assert post(server, handle.id, "cancel").status == 404
    assert results == [0, 1, 0, 1, 1, 1, 1]
    assert [e.kind for e in events.events if e.requested_by == "operator"] == [
        "task_paused",
        "task_resumed",
        "run_requested",
        "cancel_requested",
        "cancel_requested",
    ]


def test_several_tasks_are_canceled_only_on_demand_and_none_in_line_starts():
    with controlled(grace=60) as (sup, server):
        handles = [sup.submit(hang, slot="s") for _ in range(3)]
        eventually(handles[0].stack)
        assert [post(server, "hang", each).status for each in ACTIONS[:2]] == [409, 409]
        [job] = post(server, handles[0].id, "cancel-attempt").json()["tasks"]
        assert (job["changed"], "it is a job" in job["result"]) == (False, True)
        assert post(server, "hang", "cancel?all=true").json()["changed"] == 3
        assert [handle.wait().attempts for handle in handles] == [1, 0, 0]


def test_an_action_and_a_stack_get_through_while_the_loop_is_blocked():
    release = threading.Event()

    async def blocks():
        release.wait()

    with controlled(loop_block_threshold=None) as (sup, server):
        try:
            url = f"{server.url}/tasks/{sup.add(blocks).id}.json"
            eventually(lambda: "release.wait()" in (get(url).json()["stack"] or ""))
            assert get(url).json()["place"].endswith("in blocks")
            assert post(server, "blocks", "cancel").json()["tasks"][0]["state"] == "stopping"
        finally:
            release.set()


@pytest.mark.parametrize("token", ["", "s3cret", "s3cret " * 5, "s3creté" * 5, b"s3cret" * 5])
def test_a_weak_token_is_refused_and_not_shown(token):
    with pytest.raises(ConfigError, match=r"^control_token must be .* 16") as error:
        StatusServer(control_token=token)
    assert "s3cret" not in str(error.value)


def test_the_token_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("TASKGLASS_CONTROL_TOKEN", "short")
    with pytest.raises(ConfigError, match=r"^TASKGLASS_CONTROL_TOKEN must"):
        StatusServer()
    for value, status in [(f"{TOKEN}\n", 404), ("", 403)]:
        monkeypatch.setenv("TASKGLASS_CONTROL_TOKEN", value)
        with serving() as (_, server):
            assert post(server, "nobody", "pause").status == status
            assert report(server)["control"] == bool(value)


@pytest.mark.parametrize("options", [{}, {"run_in": "process"}])
def test_an_error_that_quotes_the_token_does_not_give_it_away(options):
    events = Recorder()
    with controlled(events) as (sup, server):
        handle = sup.add(TaskSpec.once(int, **options), TOKEN)
        handle.wait()
        settled(server, 1)
        served = [get(f"{server.url}/{at}.json").text for at in ("status", f"tasks/{handle.id}")]
    for text in [*served, repr(events.events)]:
        assert ("base 10: '***'" in text.replace("\\'", "'"), TOKEN in text) == (True, False)


def test_nor_does_one_that_a_process_without_the_token_wrote_to_the_history(tmp_path):
    with serving(HistoryExporter(tmp_path / "h.db")) as (sup, _):
        handle = sup.add(fail, f"refused {TOKEN}")
        handle.wait()
    with controlled(HistoryExporter(tmp_path / "h.db")) as (_, server):
        for at in ("status", f"tasks/{handle.id}"):
            text = get(f"{server.url}/{at}.json").text
            assert ("refused ***" in text, TOKEN in text) == (True, False)


def said(server, handle, action):
    return post(server, handle.id, action).json()["tasks"][0]["result"]


def test_an_action_with_no_effect_says_the_one_reason():
    events = Recorder()
    with controlled(events) as (sup, server):
        owner = sup.submit(hang, slot="s")
        queued = sup.submit(hang, slot="s")
        held = sup.add(TaskSpec.worker(hang, needs=[TaskSpec.worker(hang, name="database")]))
        paused = sup.add(TaskSpec.periodic(hang, every=60, delay=3_600))
        paused.pause()
        eventually(lambda: owner.stack() and held.info().held_by)
        for handle, action, reason in [
            (owner, "run-now", "its running attempt is its last"),
            (queued, "run-now", "it cannot start here now. Waits for slot s"),
            (held, "run-now", "it cannot start here now. Waits for database, which it needs"),
            (paused, "run-now", "it is paused, so resume it first"),
            (paused, "pause", "it is paused already"),
            (paused, "cancel-attempt", "no attempt of it runs here"),
            (owner, "resume", "it is not paused"),
        ]:
            assert said(server, handle, action).startswith(f"Nothing changed: {reason}")
        sup.request_shutdown()
    assert not [event for event in events.events if event.requested_by]


def test_an_action_reaches_the_tasks_that_it_does_not_list():
    with controlled(grace=60) as (sup, server):
        handles = [sup.submit(hang, slot=str(number % 2)) for number in range(150)]
        eventually(lambda: handles[0].stack() and handles[1].stack())
        answer = post(server, "hang", "cancel?all=true").json()
        assert (answer["matched"], answer["changed"]) == (150, 150)
        assert [task["id"] for task in answer["tasks"]] == [each.id for each in handles[:100]]
        assert sum(handle.wait().attempts for handle in handles) == 2


def attempts_of(server, task_id):
    data = get(f"{server.url}/tasks/{task_id}.json").json()
    return [
        (each["attempt"], each["result"], bool(each["error"] and each["error"]["traceback"]))
        for each in data["attempts"]
    ]


async def fails_twice():
    if current().attempt < 3:
        await fail()


RETRIED = TaskSpec.restartable(fails_twice, backoff=Backoff.constant(0))


def test_a_tasks_attempts_outlast_a_flood_of_its_name():
    with serving() as (sup, server):
        handle = sup.add(RETRIED)
        handle.wait()
        flood = [sup.add(TaskSpec.once(succeed, name="fails_twice")) for _ in range(1_500)]
        settled(server, 1_503)
        assert [each[1] for each in attempts_of(server, handle.id)] == [
            "succeeded",
            *["failed"] * 2,
        ]
        assert attempts_of(server, flood[-1].id) == [(1, "succeeded", False)]
        assert get(f"{server.url}/tasks/{flood[0].id}.json").status == 404


def test_the_history_has_the_attempts_of_an_earlier_process_and_may_be_missing(tmp_path):
    with serving(HistoryExporter(tmp_path / "h.db")) as (sup, _):
        handle = sup.add(RETRIED)
        handle.wait()
    history = HistoryExporter(tmp_path / "h.db")
    with serving(history) as (sup, server):
        expected = [(3, "succeeded", False), (2, "failed", True), (1, "failed", True)]
        assert attempts_of(server, handle.id) == expected
        history.path = tmp_path / "gone.db"
        data = get(f"{server.url}/tasks/{sup.add(hang).id}.json").json()
        assert (data["name"], "gone.db" in data["history_trouble"]) == ("hang", True)
        sup.request_shutdown()


def test_a_task_that_fails_by_its_need_is_among_the_failures():
    with serving() as (sup, server):
        database = TaskSpec.worker(hang, name="database")
        dependent = sup.add(TaskSpec.worker(hang, name="consume", needs=[database]))
        sup.tasks(name="database")[0].cancel()
        dependent.wait()
        [failure] = eventually(lambda: report(server, name="consume")["failures"])
    assert (failure["count"], failure["event"]["error"]["type"]) == (1, "DependencyError")


def test_readyz_follows_the_needs():
    connected = threading.Event()

    def database():
        connected.wait()
        current().ready()
        current().wait(3_600)

    def probe():
        response = get(f"{server.url}/readyz")
        return response.status, response.json()["reasons"]

    with serving(grace=60) as (sup, server):
        assert probe() == (200, [])
        sup.add(TaskSpec.worker(hang, needs=[TaskSpec.worker(database)]))
        assert probe() == (503, ["Task database is not ready."])
        connected.set()
        eventually(lambda: probe() == (200, []))
        release = threading.Event()
        eventually(sup.add(release.wait).stack)
        sup.request_shutdown()
        assert probe() == (503, ["The supervisor is not running."])
        release.set()

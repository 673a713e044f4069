"""The examples that are services, under their real servers."""

import json
import os
import re
import shutil
import signal

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from support import ROOT, eventually, free_port
from support.processes import serving

pytestmark = pytest.mark.service

EXAMPLES = ROOT / "examples"


def uvicorn():
    return serving("-m", "uvicorn", "--app-dir", EXAMPLES, "fastapi_service:app", "--port", 0)


def watch(client, task_id):
    return connect(f"ws://127.0.0.1:{client.base_url.port}/tasks/{task_id}/events", proxy=None)


def await_outcome(client, task_id):
    return eventually(lambda: client.get(f"/tasks/{task_id}").json()["outcome"], every=0.1)


@pytest.fixture(scope="module")
def api():
    with uvicorn() as (program, client):
        yield client
        assert "Traceback" not in program.output


@pytest.mark.parametrize("path", ["/reports?pages=2", "/thumbnails/7"])
def test_a_request_starts_a_job(api, path):
    response = api.post(path)
    assert response.status_code == 202
    assert await_outcome(api, response.json()["id"]) == "completed"


def test_a_websocket_shows_progress_until_a_cancel(api):
    task_id = api.post("/reports?pages=9999").json()["id"]
    with watch(api, task_id) as socket:
        events = map(json.loads, socket)
        progress = (event["done"] for event in events if event["kind"] == "progress")
        assert next(progress) < next(progress)
        assert api.delete(f"/tasks/{task_id}").json() == {"outcome": "canceled"}
        assert list(events)[-1] == {"kind": "task_finished", "done": None, "outcome": "canceled"}


def test_an_unknown_task_is_not_found(api):
    assert api.get("/tasks/nobody").status_code == api.delete("/tasks/nobody").status_code == 404
    with pytest.raises(InvalidStatus), watch(api, "nobody"):
        pass


def test_sigterm_lets_jobs_end_even_with_a_websocket_open():
    with uvicorn() as (program, client):
        with watch(client, client.post("/reports?pages=9999").json()["id"]) as socket:
            socket.recv(30)
            client.post("/thumbnails/1")
            program.stop()
            with pytest.raises(ConnectionClosed):
                list(socket)
        for text in ("report stopped at page", "made thumbnail 1", "shutdown complete"):
            assert text in program.output
        assert "Traceback" not in program.output


def test_flask_runs_jobs_and_finishes_them_on_sigterm():
    with serving(EXAMPLES / "flask_app.py", 0, STATUS_PORT=0) as (program, client):
        assert await_outcome(client, client.post("/welcome/ada").json()["id"]) == "completed"
        assert client.get("/tasks/nobody").status_code == 404
        client.post("/welcome/bob")
        assert program.stop() == 0
        assert "refreshed the cache" in program.output
        assert "welcomed bob" in program.output


def test_under_flasks_reloader_one_process_at_a_time_supervises(tmp_path):
    source, status_port = shutil.copy(EXAMPLES / "flask_app.py", tmp_path), free_port()
    # The last job outlasts the reloader's wait for a change, and its patience after Ctrl-C.
    with open(source, "r+") as file:
        text = file.read().replace("time.sleep(0.5)", "current().wait(60), time.sleep(0.4)")
        file.seek(0)
        file.write(text.replace("import Supervisor,", "import current, Supervisor,"))

    def start_job(user):
        task_id = client.post(f"/welcome/{user}").json()["id"]
        eventually(lambda: client.get(f"/tasks/{task_id}").json()["state"] == "running")

    def reloaded():
        if not (detected := "Detected change" in program.output):
            os.utime(source)  # Again and again, in case the reloader had not yet looked.
        return detected

    with serving(source, 0, FLASK_DEBUG=1, STATUS_PORT=status_port) as (program, client):
        start_job("ada")
        eventually(reloaded, every=0.1)
        program.await_output("refreshed the cache", times=2)
        start_job("bob")
        assert httpx.get(f"http://127.0.0.1:{status_port}/healthz", trust_env=False).is_success
        os.killpg(program.pid, signal.SIGINT)  # As a terminal sends Ctrl-C.
        assert program.wait(30) == 0
        steps = re.findall(r"refreshed|welcomed \w+", program.output)
        assert steps == ["refreshed", "welcomed ada", "refreshed", "welcomed bob"]
        assert str(program.pid) not in re.findall(r"in process (\d+)", program.output)
        assert "Traceback" not in program.output

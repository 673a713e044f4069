"""`taskglass status`."""

import json
import os
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from click.testing import CliRunner

from support import free_port
from support.status import CONTROLS, MARKUP, report, troubled_shop
from taskglass.serving import HttpServer
from taskglass_cli import main


@pytest.fixture(scope="module")
def shop():
    with troubled_shop() as (_, server):
        yield server


def status(*arguments, **options):
    return CliRunner().invoke(main, ["status", *map(str, arguments)], **options)


@contextmanager
def answering(body, http_status="200 OK", seen=None):
    def app(environ, start_response):
        if seen is not None:
            seen.update(environ)
        start_response(http_status, [("Content-Type", "text/plain")])
        return [body.encode()]

    with closing(HttpServer(app, "127.0.0.1", 0)) as server:
        yield server.url


def test_it_prints_health_tasks_and_failures(shop):
    result = status(shop.url)
    text = " ".join(result.output.split())
    assert result.exit_code == 0
    assert text.startswith("shop: degraded (")
    assert "- Task charge is crash-looping: 3 failures in a row." in text
    assert "charge - backoff Failed 3 times in a row; next start in " in text
    assert "sync tenant-42 queued Waits for slot tenant-42" in text
    assert "1,500 of 6,000 done" in text
    assert "charge 3 ConnectionError: card network is down" in text
    assert "Traceback" not in text
    assert "    Traceback (most recent call last):" in status(shop.url, "--stacks").output


@pytest.mark.parametrize(
    "spelling",
    [
        "{}",
        ":{}",
        "localhost:{}",
        "http://127.0.0.1:{}/",
        "http://127.0.0.1:{}/metrics",
        "127.0.0.1:{}/status.json",
        "http://localhost:{}/#name=x",
    ],
)
def test_ordinary_spellings_of_the_address(shop, spelling):
    env = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    assert status(spelling.format(shop.port), env=env).output.startswith("shop: degraded")


def test_filters_and_json(shop):
    def names(*filters):
        tasks = json.loads(status(shop.url, "--json", *filters).output)["tasks"]
        return [task["name"] for task in tasks]

    assert names("--state", "BACKOFF") == names("-n", 1) == ["charge"]
    assert names("--slot", "tenant-42", "--state", "queued") == ["sync"] * 2
    assert names("--name", MARKUP) == [MARKUP]
    assert "No active task matches." in status(shop.url, "--name", "nobody").output
    assert "2 of 8 active tasks" in status(shop.url, "-n", 2).output


def test_text_stays_text_even_if_the_server_did_not_clean_it(shop):
    raw = json.dumps(report(shop)).replace("card network", json.dumps(CONTROLS)[1:-1])
    with answering(raw.replace('"shop"', json.dumps(CONTROLS))) as url:
        output = status(url, "--stacks", color=True).output
    assert "\\x1b[2J\\x1b]0;title\\x07\\nFAKE ROW\\r\\u202e" in output
    assert not [each for each in ("\x1b[2J", "\x1b]", "\nFAKE", "\r", "\u202e") if each in output]


def test_a_service_that_is_down_has_its_own_exit_status(shop):
    data = report(shop) | {"health": {"status": "down", "reasons": []}}
    with answering(json.dumps(data)) as url:
        assert (status(url).exit_code, status(url, "--json").exit_code) == (3, 3)


def test_a_login_in_the_address_is_sent_and_not_printed():
    seen = {}
    with answering("", "401 Unauthorized", seen) as url:
        result = status(url.replace("//", "//ann:s%40cret@") + "/ops/")
    assert seen["HTTP_AUTHORIZATION"] == "Basic YW5uOnNAY3JldA=="
    assert seen["PATH_INFO"] == "/ops/status.json"
    assert "401" in result.output
    assert "cret" not in result.output


@pytest.mark.parametrize(
    ("body", "http_status", "expected"),
    [
        ("<html>", "200 OK", "not as a Taskglass status page"),
        ("[1]", "200 OK", "not as a Taskglass status page"),
        ('{"format": 1}', "200 OK", "not as a Taskglass status page"),
        ('{"format": 2}', "200 OK", "reports in format 2"),
        ("", "404 Not Found", "404 Not Found. Check the port"),
    ],
)
def test_another_server_gets_one_line(body, http_status, expected):
    with answering(body, http_status) as url:
        result = status(url)
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert expected in result.output


def test_no_server_and_a_silent_one_get_one_line():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        results = [status(port, "--timeout", 0.05)]
    for result in [*results, status(port)]:
        assert (result.exit_code, result.output.count("\n")) == (1, 1)
        assert "Is the service running" in result.output


@pytest.mark.parametrize(
    "address", ["file:///status", "http://", "localhost:port", "99999", "9-1", "65535-65536", "0-1"]
)
def test_what_is_no_address_is_a_usage_error(address):
    result = status(address)
    assert (result.exit_code, "such as http://" in result.output) == (2, True)


@pytest.mark.service
def test_a_terminal_that_knows_only_latin_1(shop):
    data = json.dumps(report(shop) | {"supervisor": "店"})
    with answering(data) as url:
        command = [sys.executable, "-m", "taskglass_cli", "status", url]
        output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert output.startswith(b"\\u5e97: degraded")

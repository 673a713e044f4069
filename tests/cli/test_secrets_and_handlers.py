"""No line of the command shows a secret, and failures reach the application's own handlers."""

import json
from contextlib import closing

import pytest

from support import eventually
from support.command import taskglass, write_jobs
from support.prometheus import fetch
from taskglass.serving import HttpServer

pytestmark = pytest.mark.service

SECRET = "Zq7xW9"
LEAKY = """
import logging, os, subprocess, warnings, httpx
SECRET = os.environ["LEAK"]

def broken():
    raise subprocess.CalledProcessError(1, ["psql", f"postgres://me:{SECRET}@db/shop"])

def call():
    url = f"{os.environ['UPSTREAM']}/?key={SECRET}"
    response = httpx.get(url, trust_env=False)
    log.info("called", request=response.request, password=SECRET, body={"api_key": [SECRET]})
    logging.getLogger("library").warning('sent "password": "%s"', SECRET)
    warnings.warn(f"token={SECRET}")
    try:
        broken()
    except Exception:
        log.exception("caught")
        logging.exception("caught")
    thread = threading.Thread(target=broken)
    thread.start()
    thread.join()

specs = [call, broken]
"""
JSON_HANDLER = """
import json
class Json(logging.Formatter):
    def format(self, record):
        return json.dumps({"event": super().format(record), "token": 7})
handler = logging.StreamHandler(sys.stdout)
handler.setFormatter(Json())
logging.basicConfig(handlers=[handler], level="INFO")
"""


@pytest.fixture
def leaks():
    def app(_environ, start_response):
        start_response("200 OK", [])
        return []

    with closing(HttpServer(app, "127.0.0.1", 0)) as server:
        yield {"LEAK": SECRET, "UPSTREAM": server.url}


@pytest.mark.parametrize(
    ("log_format", "set_up"),
    [
        ("json", ""),
        ("console", ""),
        ("json", "logging.basicConfig(level='INFO')"),
        ("json", JSON_HANDLER),
    ],
    ids=["json", "console", "basicConfig", "own_json"],
)
def test_no_log_line_shows_a_secret(tmp_path, leaks, log_format, set_up):
    write_jobs(tmp_path, LEAKY + set_up)
    with taskglass("run", "jobs:specs", "--log-format", log_format, cwd=tmp_path, **leaks) as run:
        assert run.wait(30) == 1
        printed = run.out + run.err
        assert SECRET not in printed
        assert f"HTTP Request: GET {leaks['UPSTREAM']}/?key=*** " in printed
        assert "postgres://me:***@db/shop" in run.err
        if log_format == "json":
            assert run.records("called")[0]["body"] == {"api_key": ["***"]}


def test_a_secret_that_is_printed_in_pieces_is_masked_and_the_last_words_are_kept(tmp_path, leaks):
    source = """
        import atexit, os

        def prints():
            print("password:", os.environ["LEAK"], file=sys.stderr)
            print("Authorization: Bearer", os.environ["LEAK"], file=sys.stderr)

        def at_exit():
            print("token:", os.environ["LEAK"], end="", file=sys.stderr)

        atexit.register(at_exit)
        specs = [prints]
        """
    write_jobs(tmp_path, source)
    with taskglass("run", "jobs:specs", cwd=tmp_path, **leaks) as run:
        assert run.wait(30) == 0
        assert run.err.splitlines() == ["password: ***", "Authorization: Bearer ***", "token: ***"]


def test_no_span_on_the_console_shows_a_secret(tmp_path, leaks):
    write_jobs(
        tmp_path,
        """
        import os
        from opentelemetry import trace

        def call():
            trace.get_current_span().set_attribute("url.full", "/a?key=" + os.environ["LEAK"])

        specs = [call]
        """,
    )
    env = {"OTEL_TRACES_EXPORTER": "console", "TASKGLASS_LOG_LEVEL": "error", **leaks}
    with taskglass("run", "jobs:specs", cwd=tmp_path, **env) as run:
        assert run.wait(30) == 0
        assert json.loads(run.out)["attributes"]["url.full"] == "/a?key=***"


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize(
    ("ending", "arguments"),
    [
        ("broken()", ["run", "jobs:specs"]),
        ("specs = (broken() for _ in 'a')", ["run", "jobs:specs"]),
        (
            "class Down(Subscriber):\n    def start(self, sup): broken()\n"
            "sup = Supervisor(specs=specs, subscribers=[Down()])",
            ["run", "jobs:sup"],
        ),
        ("", ["run", "jobs:specs", "--port", f"redis://:{SECRET}@cache"]),
        ("", ["status", "--state", f"token={SECRET}"]),
    ],
)
def test_no_error_at_the_start_shows_a_secret(tmp_path, leaks, ending, arguments, encoding):
    write_jobs(tmp_path, LEAKY + ending)
    with taskglass(*arguments, cwd=tmp_path, PYTHONIOENCODING=encoding, **leaks) as run:
        assert run.wait(30) == 2
        assert "***" in run.err
        assert SECRET not in run.out + run.err


def test_status_and_history_show_no_secret(tmp_path, leaks):
    # The slot stands for text that was stored unmasked, as by an earlier release.
    source = """
def add_jobs():
    sup.submit(broken, slot=f"/a?key={SECRET}")
    sup.submit(asyncio.Event().wait, slot=f"/b?key={SECRET}")

sup = Supervisor(specs=[add_jobs, TaskSpec.worker(asyncio.Event().wait)], grace=0.1)
"""
    write_jobs(tmp_path, LEAKY + source)

    def check(*arguments):
        for option in "--stacks", "--json":
            with taskglass(*arguments, option, cwd=tmp_path) as command:
                assert command.wait(30) == 0
                assert SECRET not in command.out + command.err
                assert "me:***@db" in command.out and "?key=***" in command.out
                assert option != "--json" or json.loads(command.out)

    with taskglass("run", "jobs:sup", "--history", "h.db", cwd=tmp_path, **leaks) as run:
        report = f"{run.url}/status.json"
        eventually(lambda: all(text in fetch(report) for text in ("CalledProcessError", "/b?key")))
        check("status", run.url)
        run.stop()
    check("history", "h.db")


FAILING = """
import logging, logging.config

def broken():
    raise ValueError("no good")

specs = [TaskSpec.restartable(broken, max_retries=1, backoff=Backoff.constant(0.01))]
FORMAT = "mine %(levelname)s %(name)s %(message)s"
"""
DICT_CONFIG = """
logging.config.dictConfig({
    "version": 1,
    "formatters": {"mine": {"format": FORMAT}},
    "handlers": {
        "file": {"class": "logging.FileHandler", "filename": "app.log", "formatter": "mine"}
    },
    "root": {"handlers": ["file"]},
})
"""
OWN_LOGGER = """
handler = logging.FileHandler("app.log")
handler.setFormatter(logging.Formatter(FORMAT))
logging.getLogger("taskglass").addHandler(handler)
"""


@pytest.mark.parametrize(
    "set_up",
    ["logging.basicConfig(format=FORMAT, filename='app.log')", DICT_CONFIG, OWN_LOGGER],
    ids=["basicConfig", "dictConfig", "addHandler"],
)
def test_failures_reach_the_modules_log_file_and_standard_output(tmp_path, set_up):
    write_jobs(tmp_path, FAILING + set_up)
    with taskglass("run", "jobs:specs", cwd=tmp_path) as run:
        assert run.wait(30) == 1
        assert (len(run.records("attempt_failed")), run.out.count("attempt_failed")) == (2, 2)
    logged = (tmp_path / "app.log").read_text()
    for level in "WARNING", "ERROR":
        assert logged.count(f"mine {level} taskglass attempt_failed ") == 1
    assert "task='broken'" in logged
    assert logged.count("ValueError: no good") == 2


def test_a_failure_that_the_modules_handler_prints_is_printed_once(tmp_path):
    write_jobs(tmp_path, FAILING + "logging.basicConfig(format=FORMAT)")
    with taskglass("run", "jobs:specs", cwd=tmp_path) as run:
        assert run.wait(30) == 1
        assert run.err.count("mine ERROR taskglass attempt_failed ") == 1
        assert not run.records("attempt_failed")
        assert run.records("serving")  # Below the module's level, so it stays where it was.


def test_the_targets_own_patterns_apply_to_every_line(tmp_path):
    write_jobs(
        tmp_path,
        """
        specs = Supervisor(specs=[lambda: log.info("paid with pin-1234")], redact=r"pin-\\d+")
        """,
    )
    with taskglass("run", "jobs:specs", cwd=tmp_path) as run:
        assert (run.wait(30), "paid with ***" in run.out) == (0, True)

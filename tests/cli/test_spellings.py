"""Durations, log levels and history paths, as people write them."""

import logging
from pathlib import Path

import pytest
from click.testing import CliRunner
from structlog.testing import capture_logs

from support.bodies import boom
from support.command import taskglass, write_jobs
from taskglass import ConfigError, Supervisor
from taskglass_cli import main
from taskglass_history import History, HistoryExporter
from taskglass_structlog import StructlogExporter


def parsed(command, *arguments):
    return main.commands[command].make_context(command, list(arguments)).params


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30", 30), ("30s", 30), ("2m", 120), ("500ms", 0.5), ("1m 30S", 90), (".5 hours", 1800)],
)
def test_every_duration_takes_units(monkeypatch, text, seconds):
    given = parsed("run", "a:b", "--grace", text, "--drain-timeout", text)
    assert (given["grace"], given["drain_timeout"]) == (seconds, seconds)
    assert parsed("demo", "--seconds", text)["seconds"] == seconds
    assert parsed("status", "--timeout", text)["timeout"] == seconds
    monkeypatch.setenv("TASKGLASS_GRACE", text)
    monkeypatch.setenv("TASKGLASS_DRAIN_TIMEOUT", text)
    assert parsed("run", "a:b") == given


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        *((["run", "a:b", "--grace", bad], "Try 30, 30s") for bad in ("s", "1m30", "-5s", "2mo")),
        *((["status", "--timeout", bad], "at most an hour") for bad in ("0s", "2h", "nan")),
        (["demo", "--log-level", "loud"], "Try debug"),
    ],
)
def test_a_wrong_value_gets_examples(arguments, advice):
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, advice in result.output) == (2, True), result.output


def test_a_long_run_of_digits_is_refused_without_a_hang():
    result = CliRunner().invoke(main, ["status", "--timeout", "1" * 100_000 + "x"])
    assert "is not a duration" in result.output


@pytest.mark.parametrize(
    ("level", "name"),
    [
        ("WARN", "WARNING"),
        ("Critical", "CRITICAL"),
        ("fatal", "CRITICAL"),
        ("err", "ERROR"),
        ("trace", "DEBUG"),
        ("NOTSET", "DEBUG"),
        (logging.NOTSET, "DEBUG"),
        (logging.CRITICAL, "CRITICAL"),
        ("20", "INFO"),
    ],
)
async def test_spellings_of_a_level(level, name):
    assert parsed("demo", "--log-level", str(level))["log_level"] == name
    with capture_logs() as records:
        async with Supervisor(subscribers=[StructlogExporter(level=level)]) as sup:
            await sup.add(boom)
    logged = {record["event"] for record in records}
    assert "attempt_failed" in logged
    assert ("supervisor_started" in logged) == (name in ("DEBUG", "INFO"))
    assert ("attempt_started" in logged) == (name == "DEBUG")


@pytest.mark.parametrize("level", ["loud", "", None, False, 25])
def test_what_is_no_level_is_refused(level):
    with pytest.raises(ConfigError, match='"warning"'):
        StructlogExporter(level=level)


@pytest.mark.service
@pytest.mark.parametrize(
    ("level", "lines"), [("WARN", ["warning", "critical"]), ("FATAL", ["critical"])]
)
def test_a_service_runs_with_them(tmp_path, level, lines):
    write_jobs(tmp_path, "specs = [lambda: [log.info('a'), log.warning('a'), log.critical('a')]]")
    with taskglass(
        "run", "jobs:specs", "--grace", "30s", cwd=tmp_path, TASKGLASS_LOG_LEVEL=level
    ) as run:
        assert run.wait(30) == 0
        assert [record["level"] for record in run.records("a")] == lines


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("sqlite:///h.db", '"h.db"'),
        ("sqlite://h.db", '"h.db"'),
        ("SQLite+aiosqlite:////var/h.db", '"/var/h.db"'),
        ("file:///var/h.db", '"/var/h.db"'),
        ("file:h.db?mode=rwc", '"h.db"'),
        ("sqlite:///:memory:", '"history.db"'),
        ("postgresql://me:Zq7xW9@db/shop", '"history.db"'),
    ],
)
def test_a_url_is_no_history_path(tmp_path, monkeypatch, url, fix):
    monkeypatch.chdir(tmp_path)
    messages = []
    for build in History, HistoryExporter:
        with pytest.raises(ConfigError, match="not a URL"):
            build(Path(url))
        with pytest.raises(ConfigError, match="not a URL") as raised:
            build(url)
        messages.append(str(raised.value))
    for arguments, env in [
        (["run", "a:b", "--history", url], {}),
        (["demo"], {"TASKGLASS_HISTORY": url}),
        (["history", url], {}),
    ]:
        result = CliRunner().invoke(main, arguments, env=env)
        assert result.exit_code == 2
        messages.append(result.output)
    assert all(fix in message and "Zq7xW9" not in message for message in messages), messages
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["C:/h.db", "runs-12:30.db", "sqlite/h.db", "/tmp/sqlite:/h.db"])
def test_a_colon_alone_makes_no_url(path):
    assert History(path).path == Path(path).resolve()

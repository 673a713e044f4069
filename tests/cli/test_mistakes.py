"""A wrong target, variable or option gets one line that says what to do."""

import os
import sys

import pytest
from click.testing import CliRunner

from support.command import write_jobs
from taskglass_cli import _tracing, main
from taskglass_cli._exits import StartError
from taskglass_cli._otel_variables import exporter_names
from taskglass_cli._target import load


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.delitem(sys.modules, "jobs", raising=False)
    yield tmp_path
    sys.modules.pop("jobs", None)


@pytest.mark.parametrize(
    ("target", "advice"),
    [
        ("jobs", "Write it as jobs:specs."),
        ("jobs:", "Write it as jobs:specs."),
        (":specs", "is not MODULE:NAME"),
        (".jobs:specs", "Write it in full"),
        ("job:specs", "There is no module 'job'"),
        ("app.jobs_of_ours:specs", "There is no module 'app.jobs_of_ours'"),
        ("job.py:specs", "There is no Python file job.py"),
        ("jobs:spec", "Did you mean jobs:specs?"),
        ("json:specs", "defines no specs and no Supervisor"),
        ("jobs:tick", "specs = [TaskSpec.periodic(tick, every=60)]"),
        ("jobs:LIMIT", "must be a TaskSpec, a list of them, a JobQueue or a Supervisor"),
    ],
)
def test_a_wrong_target(folder, capsys, target, advice):
    write_jobs(folder, "LIMIT = 3\ndef tick(): pass\nspecs = [TaskSpec.once(tick)]")
    with pytest.raises(StartError) as refusal:
        load(target)
    assert advice in refusal.value.message and "\n" not in refusal.value.message
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("line", ["import no_such_library", "sys.exit(0)", "def ("])
def test_a_fault_in_the_module_shows_its_line_and_none_of_ours(folder, capsys, line):
    write_jobs(folder, line)
    with pytest.raises(StartError, match="Importing jobs raised"):
        load("jobs:specs")
    shown = capsys.readouterr().err
    assert line in shown and "taskglass_cli" not in shown and "importlib" not in shown


def test_a_file_named_like_a_loaded_module_is_not_mistaken_for_it(folder):
    (folder / "queue.py").write_text("specs = []")
    with pytest.raises(StartError, match="Rename"):
        load("queue.py:specs")


@pytest.fixture
def otel(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)

    def set_variables(**given):
        for name, value in given.items():
            monkeypatch.setenv(f"OTEL_{name}", value)

    return set_variables


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ({}, []),
        ({"EXPORTER_OTLP_ENDPOINT": ""}, []),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "set"}, ["otlp"]),
        ({"EXPORTER_OTLP_ENDPOINT": "set", "TRACES_EXPORTER": "none"}, []),
        ({"EXPORTER_OTLP_ENDPOINT": "set", "SDK_DISABLED": "TRUE"}, []),
        ({"TRACES_EXPORTER": "otlp, Console"}, ["otlp", "console"]),
        ({"TRACES_EXPORTER": "oltp,console"}, ["console"]),
        ({"TRACES_EXPORTER": "oltp"}, []),
        ({"TRACES_EXPORTER": "oltp", "EXPORTER_OTLP_ENDPOINT": "set"}, ["otlp"]),
    ],
)
def test_the_variables_choose_the_span_exporters(otel, given, names):
    otel(**given)
    assert exporter_names() == names


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"EXPORTER_OTLP_ENDPOINT": "collector"}, "must be a URL"),
        ({"TRACES_EXPORTER": "console", "BSP_MAX_EXPORT_BATCH_SIZE": "99999"}, "max_queue_size"),
    ],
)
def test_a_wrong_variable(otel, given, advice):
    otel(**given)
    with pytest.raises(StartError, match=advice):
        _tracing.install_provider("jobs")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["demo", "--seconds", "5", "--forever"], "not both"),
        (["demo", "--seconds", "nan"], "above 0"),
        (["run", "jobs:specs", "--port", "70000"], "65535"),
        (["dashboards"], "--out"),
    ],
)
def test_a_wrong_option(arguments, advice):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2 and advice in result.output

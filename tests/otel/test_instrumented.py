"""Under the real `opentelemetry-instrument` and Logfire, which send only to a receiver of ours.

They get an environment of their own: both pin OpenTelemetry's version, and Logfire brings plugins
for pytest and pydantic. It is kept between runs.
"""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

import taskglass
import taskglass_metrics
import taskglass_otel
from support import ROOT
from support.command import environment
from support.otlp import Receiver

pytestmark = [pytest.mark.service, pytest.mark.timeout(300)]

# Or pip may go back years for a distro that allows the newest SDK.
PACKAGES = ["logfire", "opentelemetry-distro>=0.60b0", "opentelemetry-instrumentation-threading"]
APP = Path(__file__).with_name("instrumented_app.py")


@pytest.fixture(scope="module")
def programs():
    folder = ROOT / ".venv-instrumented-{}.{}".format(*sys.version_info)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = PACKAGES + project["dependencies"]
    stamp = folder / "installed.txt"
    if not stamp.exists() or stamp.read_text().splitlines() != wanted:
        venv.create(folder, symlinks=True, clear=True)
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "-q", "--python", folder]
        subprocess.run([*pip, "install", "--no-compile", *wanted], env=environment(), check=True)
        stamp.write_text("\n".join(wanted))
    return folder / "bin"


@pytest.fixture(scope="module", params=["opentelemetry-instrument", "logfire"])
def receiver(request, programs, tmp_path_factory):
    command = [programs / "python", APP, request.param]
    if request.param != "logfire":
        command.insert(0, programs / request.param)
    packages = taskglass, taskglass_metrics, taskglass_otel
    sources = [str(Path(each.__file__).parents[1]) for each in packages]
    with Receiver(latency=0.05) as receiver:
        variables = environment(
            PYTHONPATH=os.pathsep.join(sources),
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{receiver.endpoint}/v1/traces",
            OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
            OTEL_METRICS_EXPORTER="none",
            OTEL_LOGS_EXPORTER="none",
        )
        variables = {k: v for k, v in variables.items() if not k.startswith("LOGFIRE_")}
        folder = tmp_path_factory.mktemp("instrumented")
        done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return receiver


def test_the_command_sends_metrics_under_opentelemetry_instrument(programs, tmp_path):
    """That sets OTEL_METRICS_EXPORTER and OTEL_LOGS_EXPORTER itself, and has its own providers."""
    (tmp_path / "jobs.py").write_text("def job(): pass\nspecs = [job]")
    command = [programs / "opentelemetry-instrument", programs / "python", "-m", "taskglass_cli"]
    sources = [ROOT / "src", *ROOT.glob("exporters/*")]
    with Receiver() as receiver:
        variables = environment(
            PYTHONPATH=os.pathsep.join(map(str, sources)),
            OTEL_EXPORTER_OTLP_ENDPOINT=receiver.endpoint,
            OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
        )
        subprocess.run([*command, "run", "jobs:specs"], env=variables, cwd=tmp_path, check=True)
    assert receiver.total("taskglass.attempts", task="job", result="succeeded") == 1
    assert receiver.total("taskglass.attempt_duration", task="job") == 1


def test_a_burst_arrives_whole_and_in_batches(receiver):
    assert len(receiver.named("nothing")) == 4_000
    assert receiver.named("GET /")
    assert len(receiver.requests) < 20  # Eight full ones, and one each time the SDK's timer fires.


def test_spans_made_on_the_exporters_thread_have_no_parent(receiver):
    [start_up] = receiver.named("start-up")
    for name in "consume", "taskglass.task_canceled":
        [span] = receiver.named(name)
        assert (span.parent_id, span.trace_id == start_up.trace_id) == ("", False)


def test_an_attempt_on_a_thread_has_its_own_submitter_and_children(receiver):
    requests = receiver.named("request")
    attempts = receiver.named("on_thread")
    assert [(s.parent_id, s.linked_ids) for s in attempts] == [("", [s.span_id]) for s in requests]
    assert [s.parent_id for s in receiver.named("query")] == [s.span_id for s in attempts]
    assert len(attempts) == 2

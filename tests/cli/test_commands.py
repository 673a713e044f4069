import json
import socket
import subprocess
import sys
from importlib.metadata import version

import click
import pytest
from click.testing import CliRunner

from support import ROOT
from support.command import taskglass, write_jobs
from support.status import TOKEN, get
from taskglass import ConfigError, Supervisor
from taskglass_cli import main
from taskglass_cli._tables import span
from taskglass_cli._telemetry import Options, add_exporters
from taskglass_prometheus import PrometheusExporter
from taskglass_status import StatusServer

DEFAULT_OPTIONS = Options(
    port=None, host="127.0.0.1", history=None, log_level="info", log_format="json"
)


def test_the_version_is_the_packages():
    output = CliRunner().invoke(main, ["--version"]).output
    assert output == f"taskglass {version('taskglass')} (not compiled)\n"


@pytest.mark.service
def test_help_lists_every_command_and_loads_no_telemetry_library():
    command = [sys.executable, "-X", "importtime", "-m", "taskglass_cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    listed = [line.split()[0] for line in result.stdout.split("Commands:\n")[1].splitlines()]
    assert (
        " ".join(listed)
        == "cancel dashboards demo history pause queue resume run run-now stack status"
    )
    assert "..." not in result.stdout.split("Commands:")[1]
    assert "click" in result.stderr
    for library in ("opentelemetry", "prometheus_client", "structlog"):
        assert library not in result.stderr


@pytest.mark.parametrize(("own_port", "expected"), [(None, 9464), (9464, range(9465, 9467))])
def test_the_page_leaves_its_port_only_to_an_exporter_that_listens(own_port, expected, monkeypatch):
    ports = []

    class NotingServer(StatusServer):
        def __init__(self, port, **options):
            super().__init__(port, **options)
            ports.append(port)

    monkeypatch.setattr("taskglass_cli._telemetry.StatusServer", NotingServer)
    supervisor = Supervisor(subscribers=PrometheusExporter(port=own_port))  # It never starts.
    add_exporters(supervisor, DEFAULT_OPTIONS)
    assert ports == [expected]


def test_a_duration_keeps_two_figures():
    assert [span(s) for s in (0.25, 90, 150, 6_000, 9_000, 86_400 * 400)] == [
        "250 ms",
        "90 s",
        "2.5 min",
        "100 min",
        "2.5 h",
        "400 d",
    ]


def test_dashboards_are_written_and_listed(tmp_path):
    result = CliRunner().invoke(main, ["dashboards", "--out", str(tmp_path / "new" / "folder")])
    files = {str(path) for path in tmp_path.rglob("*") if path.is_file()}
    assert result.exit_code == 0 and set(result.output.splitlines()) == files
    boards = [json.loads(path.read_text()) for path in tmp_path.rglob("*.json")]
    assert sum("panels" in board for board in boards) == 3


def test_dashboards_that_cannot_be_written_get_one_line(tmp_path):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(main, ["dashboards", "--out", str(tmp_path / "file" / "below")])
    assert result.exit_code == 1 and result.output.count("\n") == 1


@pytest.mark.parametrize("name", ["run", "demo", "dashboards"])
def test_the_manual_has_every_option_and_variable(name):
    manual = (ROOT / "docs/command.md").read_text()
    for parameter in main.commands[name].params:
        assert not isinstance(parameter, click.Option) or parameter.opts[0] in manual
        assert parameter.envvar is None or parameter.envvar in manual


@pytest.mark.parametrize("name", ["status", "stack", "cancel", "pause"])
def test_the_status_page_has_every_option_of_its_commands(name):
    manual = (ROOT / "docs/status.md").read_text()
    for parameter in main.commands[name].params:
        assert not isinstance(parameter, click.Option) or f"`{parameter.opts[-1]}`" in manual


@pytest.mark.parametrize(
    ("own", "label", "said"),
    [([], "job", "KEY=NAME"), ([PrometheusExporter()], "team", "Leave out --metric-label")],
)
def test_a_metric_label_that_cannot_be_used_is_refused(own, label, said):
    options = DEFAULT_OPTIONS._replace(metric_label=(label,))
    with pytest.raises(ConfigError, match=said):
        add_exporters(Supervisor(subscribers=own), options)


@pytest.mark.service
def test_run_masks_the_control_token_in_the_applications_own_lines(tmp_path):
    source = """
        import os
        log.info("read", text=os.environ["TASKGLASS_CONTROL_TOKEN"])
        specs = TaskSpec.once(int)
    """
    write_jobs(tmp_path, source)
    with taskglass("run", "jobs:specs", cwd=tmp_path, TASKGLASS_CONTROL_TOKEN=TOKEN) as run:
        assert (run.wait(60), run.records("read")[0]["text"]) == (0, "***")


@pytest.mark.service
def test_run_takes_a_range_of_ports_and_the_names_of_proxies(tmp_path):
    write_jobs(tmp_path, "specs = TaskSpec.periodic(int, every=3600)")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        first = taken.getsockname()[1]
        arguments = "run", "jobs:specs", "--port", f"{first}-{first + 20}"
        with taskglass(*arguments, cwd=tmp_path, TASKGLASS_ALLOWED_HOST="a.test, b.test") as run:
            assert first < int(run.url.rpartition(":")[2]) <= first + 20
            statuses = [get(run.url, Host=f"{name}.test").status for name in "abc"]
    assert statuses == [200, 200, 403]


@pytest.mark.parametrize("port", ["9467-9464", "9464-70000", "-1", "http"])
def test_a_port_that_cannot_be_meant_is_refused(port):
    result = CliRunner().invoke(main, ["run", "jobs:specs", "--port", port])
    assert (result.exit_code, "is not a port" in result.stderr) == (2, True)


def test_an_allowed_host_is_refused_beside_a_server_of_the_supervisors_own():
    options = DEFAULT_OPTIONS._replace(allowed_host=("a.test",))
    with pytest.raises(ConfigError, match="Leave out --allowed-host"):
        add_exporters(Supervisor(subscribers=StatusServer(port=0)), options)

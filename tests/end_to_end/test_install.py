"""A plain install in a fresh environment, used from outside the checkout."""

import os
import subprocess
import sys
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

from support import ROOT, missing, program
from support.command import environment, taskglass
from support.otlp import dead_endpoint
from support.prometheus import fetch

pytestmark = [pytest.mark.service, pytest.mark.timeout(600)]


def pip(*arguments, **variables):
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "-q", *arguments]
    done = subprocess.run(command, env=environment(**variables), stderr=subprocess.PIPE, text=True)
    print(done.stderr)  # For pytest to show with a failure.
    done.check_returncode()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` of an environment with the compiled wheel and only what that requires."""
    program("gcc")
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder / "env", symlinks=True)
    if not (built := os.environ.get("TASKGLASS_TEST_WHEEL")):  # `make test` has one.
        pip("wheel", "--no-deps", "--wheel-dir", built := folder, ROOT)
    (wheel,) = Path(built).glob("*.whl")
    assert not wheel.name.endswith("none-any.whl")
    pip("--python", folder / "env", "install", "--no-compile", wheel)
    return folder / "env" / "bin"


def check_demo_and_dashboards(script, build="compiled"):
    assert subprocess.check_output([script, "--version"], text=True).endswith(f" ({build})\n")
    with taskglass("demo", "--seconds", "2", program=script) as demo:
        assert "<html" in fetch(demo.url)
        assert (demo.wait(60), demo.err) == (0, "")
        assert "card charged" in demo.out and "Summary" in demo.out
    with taskglass("dashboards", "--out", "dashboards", program=script) as written:
        assert written.wait(60) == 0
        assert written.out.count(".json") == 3


def test_the_wheel_runs_the_demo(installed):
    check_demo_and_dashboards(installed / "taskglass")


@pytest.mark.parametrize(("protocol", "extra"), [("http/protobuf", "otlp"), ("grpc", "otlp-grpc")])
def test_a_missing_otlp_extra_is_a_clear_error_at_the_start(installed, tmp_path, protocol, extra):
    (tmp_path / "jobs.py").write_text("specs = [lambda: print('ran')]")
    with dead_endpoint() as endpoint:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
        script = installed / "taskglass"
        with taskglass("run", "jobs:specs", program=script, cwd=tmp_path, **env) as run:
            assert (run.wait(60), run.out, run.err.count("\n")) == (2, "", 1)
            assert f"pip install '.[{extra}]'" in run.err


def test_an_install_from_a_git_url_runs_the_demo(installed):
    """Told not to compile, which is most of a build's time. The wheel has shown that that works."""
    program("git")
    if not (ROOT / ".git").exists():
        missing("the git repository")
    inside = ("--python", installed.parent)
    pip(*inside, "uninstall", "--yes", "taskglass")
    pip(*inside, "install", "--no-compile", f"git+{ROOT.as_uri()}", TASKGLASS_PURE="1")
    check_demo_and_dashboards(installed / "taskglass", "not compiled")


def test_with_no_compiler_the_same_source_installs_as_plain_python(installed, tmp_path):
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, CC="no-such-compiler")
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    assert not [name for name in ZipFile(wheel).namelist() if name.endswith(".so")]
    pip("--python", installed.parent, "install", "--no-deps", "--force-reinstall", wheel)
    check_demo_and_dashboards(installed / "taskglass", "not compiled")


def test_an_install_that_cannot_get_the_compiler_names_the_way_out(tmp_path):
    pip("download", "--dest", tmp_path / "only", "hatchling")
    build = ("wheel", "--no-deps", "--no-index", "--wheel-dir", tmp_path, ROOT)
    offline = {"PIP_FIND_LINKS": tmp_path / "only", "PIP_CONFIG_FILE": os.devnull}
    with pytest.raises(subprocess.CalledProcessError) as failure:
        pip(*build, **offline)
    assert "set-TASKGLASS_PURE-to-1" in failure.value.stderr
    pip(*build, **offline, TASKGLASS_PURE=1)
    assert list(tmp_path.glob("taskglass-*-py3-none-any.whl"))

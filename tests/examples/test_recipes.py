"""Runs the code and the commands of docs/deployment.md and docs/singletons.md."""

import asyncio
import re
import runpy
import shlex
import threading

import httpx
import pytest
import yaml

from support import ROOT
from support.processes import python
from taskglass import FileLeader, Supervisor, TaskSpec

service = pytest.mark.service


def blocks(language, page="deployment.md"):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def project(tmp_path, monkeypatch):
    for code in blocks("python"):
        if named := re.match(r"# (\S+\.py)\n", code):
            (tmp_path / named[1]).write_text(code)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@service
@pytest.mark.parametrize(
    ("server", "started", "stopped"),
    [
        ("uvicorn", "Application startup complete", "Application shutdown complete"),
        ("gunicorn", "Supervisor started", "Supervisor stopped: clean=True"),
    ],
)
def test_four_workers_run_the_singleton_once_and_shut_down(project, server, started, stopped):
    [command] = [line for line in blocks("sh") if line.startswith(server)]
    arguments = shlex.split(command.replace("8000", "0"))
    with python("-m", *arguments, cwd=project, HOME=project) as program:
        program.await_output(started, times=4)
        program.await_output("purging")
        url = re.search(r"http://127\.0\.0\.1:\d+", program.output)[0]
        assert httpx.get(f"{url}/healthz", timeout=30, trust_env=False).json() == {"status": "ok"}
        assert program.stop() == 0
        assert program.output.count("purging") == 1
        assert program.output.count(stopped) == 4


@pytest.mark.real_time
async def test_the_pod_spec_fits_the_application(project):
    pod, module = yaml.safe_load(blocks("yaml")[0]), runpy.run_path("app.py")
    [container], sup = pod["containers"], module["sup"]
    options = dict(zip(container["command"][::2], container["command"][1::2], strict=True))
    pre_stop = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    needed = pre_stop + int(options["--timeout-graceful-shutdown"]) + sup.shutdown_limit
    assert needed < pod["terminationGracePeriodSeconds"]
    assert sup.shutdown_limit == 26 < runpy.run_path("gunicorn.conf.py")["graceful_timeout"]

    transport = httpx.ASGITransport(module["app"])
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        for kind in ("startup", "readiness", "liveness"):
            probe = container[f"{kind}Probe"]["httpGet"]
            assert probe["port"] == int(options["--port"])
            async with sup:
                assert (await client.get(probe["path"])).status_code == 200
            assert (await client.get(probe["path"])).status_code == 503


def test_the_queue_recipe_is_the_example():
    example = (ROOT / "examples" / "stored_jobs.py").read_text()
    for part in blocks("python")[-1].split("\n\n\n"):
        assert part in example


async def test_the_nightly_singleton_runs_once_a_night_through_deploys(project, capsys):
    exec(blocks("python", "singletons.md")[0], names := {})
    for _ in range(3):  # Each process is up from midnight to 01:00 UTC, before the tick.
        async with Supervisor(specs=names["specs"], leader=FileLeader("state/leader.lock")):
            await asyncio.sleep(3_600)
        await asyncio.sleep(23 * 3_600)
    assert capsys.readouterr().out == "invoices for 2030-01-01\ninvoices for 2030-01-02\n"


async def test_a_leader_of_ones_own():
    names = {"lock": threading.Lock()}
    exec(blocks("python", "singletons.md")[-1], names)
    async with Supervisor(leader=names["MyLeader"]()) as sup:
        handle = sup.add(TaskSpec.periodic(names["lock"].locked, every=1, singleton=True))
        assert (await handle.next_attempt()).kind == "attempt_succeeded"
        assert names["lock"].locked()
    assert not names["lock"].locked()

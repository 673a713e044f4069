"""`taskglass stack`, the actions, and `taskglass status`, on four workers with a range of ports."""

import json
import posixpath
import threading
import time
from contextlib import ExitStack, closing

import pytest
from click.testing import CliRunner

from support import eventually
from support.bodies import process
from support.status import CONTROLS, TOKEN, controlled, get, hang, reserve, serving
from taskglass import FileLeader, TaskSpec
from taskglass.serving import HttpServer
from taskglass_cli import main

WORKER = """
    import asyncio, sys, time
    from taskglass import Supervisor, TaskSpec
    from taskglass_status import StatusServer

    async def export():
        await asyncio.Event().wait()  # The hung line.

    first, token = int(sys.argv[1]), sys.argv[2]
    server = StatusServer(port=range(first, first + 4), control_token=token)
    with Supervisor(name="shop", subscribers=[server], grace=60) as sup:
        sup.add(TaskSpec.periodic(export, name="refresh", every=3600, delay=3600))
        for name in [["export", "lone"], [], ["export"], []][server.port - first]:
            handle = sup.add(TaskSpec.once(export, name=name))
            while not handle.stack():
                time.sleep(0.01)
        print(server.port)
        time.sleep(600)
"""


@pytest.fixture(scope="module")
def ports():
    """Six ports: four workers, and then two on which nothing listens."""
    with ExitStack() as stack:
        first, sockets = reserve(stack, 6)
        for each in sockets[:4]:
            each.close()
        workers = [stack.enter_context(process(WORKER, str(first), TOKEN)) for _ in range(4)]
        assert sorted(int(each.stdout.readline()) for each in workers) == [*range(first, first + 4)]
        yield range(first, first + 6)


def taskglass(*arguments, token=TOKEN, **options):
    env = {"TASKGLASS_CONTROL_TOKEN": token}
    return CliRunner().invoke(main, list(map(str, arguments)), env=env, **options)


def span(ports):
    return f"{ports[0]}-{ports[-1]}"


def states(ports, name):
    reports = json.loads(taskglass("status", span(ports), "--name", name, "--json").stdout)
    return [task["state"] for report in reports for task in report["tasks"]]


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.mark.service
class TestFourWorkers:
    @pytest.mark.parametrize("address", [span, max])
    def test_one_status_shows_them_all(self, ports, address):
        result = taskglass("status", address(ports[:4]))
        assert result.exit_code == 0
        assert lines(result)[0] == "shop: ok, in 4 processes"
        assert [line.split(" (")[0] for line in lines(result)[1:5]] == [
            f"{port}: shop: ok" for port in ports[:4]
        ]
        assert "refresh 0 0 - - 4 scheduled" in lines(result)
        holders = [line.split()[0] for line in lines(result) if " refresh - scheduled" in line]
        assert sorted(holders) == [str(port) for port in ports[:4]]

    @pytest.mark.parametrize(
        "spelling",
        [
            "{0} {1} {2} {3}",
            "{0},{1},{2}-{3}",
            ":{0}..{3}",
            "localhost:{0}-{3}",
            "http://127.0.0.1:{0}-{3}/",
            "{0}-{3} localhost:{0} {1}",
        ],
    )
    def test_spellings_of_several_addresses(self, ports, spelling):
        reports = json.loads(taskglass("status", "--json", *spelling.format(*ports).split()).stdout)
        assert len({each["pid"] for each in reports}) == len(reports) == 4

    def test_a_named_process_that_is_missing_is_an_error_and_the_rest_are_shown(self, ports):
        result = taskglass("status", ports[0], ports[4])
        assert (result.exit_code, lines(result)[1][:15]) == (1, f"{ports[0]}: shop: ok")
        assert f"No answer from http://127.0.0.1:{ports[4]}" in result.stderr
        result = taskglass("status", span(ports[4:]))
        assert (result.exit_code, "Nothing listens from" in result.stderr) == (1, True)

    def test_stack_reaches_those_that_have_the_name(self, ports):
        result = taskglass("stack", "export", span(ports), token=None)
        headings = [line for line in lines(result) if line.endswith("): running")]
        assert [line.split("(")[1][:5] for line in headings] == [str(ports[0]), str(ports[2])]
        assert result.stdout.count(", in export\n") == 2
        result = taskglass("stack", "nobody", span(ports))
        assert (result.exit_code, "No active task" in result.stderr) == (1, True)

    def test_one_address_leads_to_a_task_elsewhere_but_acts_on_it_only_by_id(self, ports):
        [answer] = json.loads(taskglass("stack", "lone", ports[3], "--json").stdout)
        [task] = answer["tasks"]
        assert ", in export\n" in task["stack"]
        assert taskglass("pause", "lone", ports[3]).exit_code == 1
        for action in ("pause", "resume"):
            result = taskglass(action, task["id"], ports[3])
            assert lines(result)[1].startswith(f"{ports[0]} {task['id']} lone")
            assert lines(result)[-1] == "1 of 1 task(s) changed, in 1 process(es)."

    def test_pause_and_resume_say_what_each_did(self, ports):
        assert taskglass("pause", "refresh", ports[1]).exit_code == 0
        result = taskglass("pause", "refresh", span(ports))
        results = [line.split(" refresh - ")[1].split(":")[0] for line in lines(result)[1:-1]]
        assert results == ["Paused", "Nothing changed", "Paused", "Paused"]
        assert lines(result)[-1] == "3 of 4 task(s) changed, in 4 process(es)."
        assert states(ports, "refresh") == ["paused"] * 4
        assert taskglass("resume", "refresh", span(ports)).exit_code == 0
        assert states(ports, "refresh") == ["scheduled"] * 4

    def test_a_cancel_needs_to_be_sure_of_one_task_or_be_told_all(self, ports):
        result = taskglass("cancel", "export", span(ports))
        assert (result.exit_code, "2 tasks have the name" in result.stderr) == (1, True)
        result = taskglass("cancel", "export", span(ports), "--json")
        assert (result.exit_code, len(json.loads(result.stdout))) == (1, 2)
        result = taskglass("cancel", "export", ports[0], ports[4])
        assert (result.exit_code, "Nothing was canceled" in result.stderr) == (1, True)
        assert states(ports, "export") == ["running"] * 2
        assert taskglass("cancel", "lone", span(ports)).exit_code == 0
        assert taskglass("cancel", "export", span(ports), "--all").exit_code == 0
        eventually(lambda: not states(ports, "export") + states(ports, "lone"))


def test_the_token_is_needed_and_never_printed(tmp_path):
    with controlled(grace=60) as (sup, server):
        handle = sup.add(TaskSpec.periodic(hang, name=f"a/{CONTROLS}", every=60, delay=3_600))
        for token, code, said in [(None, 2, "--token-file"), ("x" * 20, 1, "missing or wrong")]:
            result = taskglass("run-now", handle.name, server.url, token=token)
            assert (result.exit_code, said in result.stderr) == (code, True)
            assert "x" * 20 not in result.output
        assert handle.state == "scheduled"
        (tmp_path / "token").write_text(f"{TOKEN}\n")
        result = taskglass("run-now", handle.name, server.url, "--token-file", tmp_path / "token")
        assert (result.exit_code, "\x1b" in result.output) == (0, False)
        eventually(handle.stack)
        [answer] = json.loads(
            taskglass("cancel", handle.id, server.url, "--attempt", "--json").stdout
        )
        assert (answer["action"], answer["changed"]) == ("cancel-attempt", 1)
        eventually(lambda: handle.state == "scheduled")


def test_abandoned_code_has_a_stack_and_cannot_be_canceled():
    release = threading.Event()

    def stuck():
        release.wait()

    with controlled() as (sup, server):
        handle = sup.add(stuck)
        eventually(handle.stack)
        assert handle.cancel() and handle.wait().kind == "force_aborted"
        eventually(lambda: "release.wait()" in taskglass("stack", "stuck", server.url).stdout)
        assert "in stuck" in get(f"{server.url}/tasks/{handle.id}.json").json()["place"]
        result = taskglass("cancel", "stuck", server.url)
        assert (result.exit_code, "was abandoned" in result.stderr) == (1, True)
        release.set()


def test_with_control_off_it_says_how_to_turn_it_on(monkeypatch):
    monkeypatch.delenv("TASKGLASS_CONTROL_TOKEN", raising=False)
    with serving() as (sup, server):
        handle = sup.add(hang)
        result = taskglass("cancel", "hang", server.url)
        assert (result.exit_code, "Control is off" in result.stderr) == (1, True)
        assert get(f"{server.url}/tasks/{handle.id}.json").json()["task"]["requested"] is None


@pytest.fixture
def replicas(tmp_path):
    """The handle of a singleton worker and its page's address: the leader's, then a standby's."""
    with ExitStack() as stack:
        found = []
        for _ in range(2):
            options = {"leader": FileLeader(tmp_path / "lock"), "grace": 60}
            sup, server = stack.enter_context(controlled(**options))
            found.append((sup.add(TaskSpec.worker(hang, singleton=True)), server.url))
            eventually(found[0][0].stack)
        eventually(lambda: found[1][0].state == "standby")
        yield found


def test_a_singletons_one_running_attempt_is_not_ambiguous(replicas):
    (leading, _) = replicas[0]
    urls = [url for _, url in reversed(replicas)]
    assert taskglass("cancel", "hang", *urls).exit_code == 1
    result = taskglass("cancel", "hang", *urls, "--attempt")
    assert lines(result)[1].endswith(f"{leading.id} hang - Its attempt was told to stop")
    assert (result.exit_code, len(lines(result))) == (0, 3)
    assert "Runs in another process" in taskglass("run-now", "hang", urls[0]).stdout


def test_an_action_on_a_singleton_says_how_far_it_reaches(replicas):
    (leading, leader), (_, standby) = replicas
    for action, url, said, requested in [
        ("pause", standby, "to stop it, cancel that", "pause"),
        ("resume", standby, "resumes it in the other processes within seconds", None),
        ("cancel", leader, "To stop it everywhere, pause it", "cancel"),
    ]:
        assert lines(taskglass(action, "hang", url))[1].endswith(said)
        eventually(lambda: leading.info().requested == requested)  # noqa: B023


def test_several_running_attempts_are():
    with controlled(grace=60) as (sup, server):
        sup.add(TaskSpec.worker(hang, delay=3_600))
        handles = [sup.add(TaskSpec.worker(hang)) for _ in range(2)]
        eventually(lambda: all(handle.stack() for handle in handles))
        result = taskglass("cancel", "hang", server.url, "--attempt")
        assert (result.exit_code, "2 tasks have the name" in result.stderr) == (1, True)
        assert [handle.state for handle in handles] == ["running"] * 2


@pytest.mark.parametrize("open_to", [(), ("POST",)])
def test_behind_basic_authentication_actions_work_once_post_is_let_through(open_to):
    def proxy(environ, start_response):
        logged_in = environ.get("HTTP_AUTHORIZATION") == "Basic YW5uOnB3"
        if logged_in or environ["REQUEST_METHOD"] in open_to:
            return server.wsgi_app(environ, start_response)
        start_response("401 Unauthorized", [("WWW-Authenticate", 'Basic realm="ops"')])
        return [b""]

    with controlled() as (sup, server), closing(HttpServer(proxy, "127.0.0.1", 0)) as front:
        handle = sup.add(hang)
        result = taskglass("pause", "hang", f"ann:pw@127.0.0.1:{front.port}")
        assert handle.info().requested == ("pause" if open_to else None)
        assert ("must let POST through" in result.stderr) == (not open_to)


def test_a_proxy_that_tidies_paths_cannot_turn_one_name_into_another():
    def proxy(environ, start_response):
        path = posixpath.normpath(environ["PATH_INFO"])
        return server.wsgi_app(environ | {"PATH_INFO": path}, start_response)

    with controlled() as (sup, server), closing(HttpServer(proxy, "127.0.0.1", 0)) as front:
        handles = [sup.add(TaskSpec.once(hang, name=name)) for name in ("a//b", "a/b")]
        assert taskglass("pause", "a//b", front.url).exit_code == 0
        assert [handle.info().requested for handle in handles] == ["pause", None]


def test_an_action_on_many_tasks_is_given_more_time():
    def slow_to_act(environ, start_response):
        if environ["REQUEST_METHOD"] == "POST":
            time.sleep(1.1)
        return server.wsgi_app(environ, start_response)

    with controlled() as (sup, server), closing(HttpServer(slow_to_act, "127.0.0.1", 0)) as front:
        for _ in range(5_000):
            sup.add(hang, delay=3_600)
        result = taskglass("pause", "hang", front.url, "--timeout", "1s")
        assert (result.exit_code, "5,000 of 5,000 task(s) changed" in result.stdout) == (0, True)


def test_one_long_name_does_not_widen_the_other_rows():
    with serving() as (sup, server):
        sup.add(hang), sup.add(TaskSpec.once(hang, name="x" * 200))
        printed = taskglass("status", server.url).stdout.splitlines()
    assert [len(line) > 120 for line in printed] == ["x" * 200 in line for line in printed]

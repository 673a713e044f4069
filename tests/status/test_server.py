"""The port, the probe, the guards, and mounting."""

import asyncio
import threading

import httpx
import pytest
from fastapi import FastAPI
from flask import Flask
from prometheus_client import CollectorRegistry
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from support import eventually
from support.status import get, report, serving, succeed, troubled_shop
from taskglass import ConfigError, Supervisor
from taskglass_prometheus import PrometheusExporter
from taskglass_status import StatusServer


def prometheus():
    return PrometheusExporter(registry=CollectorRegistry())


@pytest.fixture(scope="module")
def shop():
    with troubled_shop(prometheus()) as (sup, server):
        yield server
        sup.request_shutdown()


def test_one_port_on_loopback_serves_everything(shop):
    assert shop.url == f"http://127.0.0.1:{shop.port}"
    assert "<title>Taskglass</title>" in get(shop.url).text
    assert 'task="charge"' in get(f"{shop.url}/metrics").text
    probe = get(f"{shop.url}/healthz")
    assert (probe.status, probe.json()["status"]) == (200, "degraded")
    assert get(f"{shop.url}/../page.js").status == 404


def test_its_pages_take_only_get_and_head(shop):
    assert {get(shop.url + path, "POST").status for path in ("/", "/metrics", "/healthz")} == {405}
    assert get(f"{shop.url}/healthz", "HEAD").status == 200


def test_the_policy_allows_nothing_but_the_page_itself(shop):
    headers = get(shop.url).headers
    policy = dict(each.split(" ", 1) for each in headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert policy["script-src"].startswith("'sha256-")
    assert "unsafe" not in headers["content-security-policy"]
    assert get(f"{shop.url}/status.json").headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.:80", "127.0.0.1:9", "[::1]:9"])
def test_loopback_hosts_are_served(shop, host):
    assert get(shop.url, Host=host).status == 200


@pytest.mark.parametrize("host", ["a.example", "localhost.example", "127.0.0.1.example", "[", ""])
def test_foreign_hosts_are_refused(shop, host):
    for path in ("/", "/status.json", "/metrics", "/healthz"):
        response = get(shop.url + path, Host=host)
        assert (response.status, "allowed_hosts" in response.text) == (403, True)


def test_a_proxy_can_be_allowed():
    server = StatusServer(port=0, host="localhost", allowed_hosts="Ops.example:443")
    with serving(server=server):
        assert get(server.url, Host="ops.example").status == 200
        assert get(server.url, Host="other.example").status == 403


def test_beyond_loopback_any_host_is_served():
    with serving(server=StatusServer(port=0, host="0.0.0.0")) as (_, server):
        assert get(f"http://127.0.0.1:{server.port}/healthz", Host="pod.example").status == 200


def test_allowed_hosts_do_not_lock_out_probes_and_scrapes_that_come_by_address(shop):
    server = StatusServer(port=0, host="0.0.0.0", allowed_hosts="ops.example")
    with serving(server=server):
        url = f"http://127.0.0.1:{server.port}/healthz"
        hosts = ("192.0.2.7:9464", "[2001:db8::7]:9464", "ops.example", "other.example")
        assert [get(url, Host=host).status for host in hosts] == [200, 200, 200, 403]
    assert get(shop.url, Host="192.0.2.7").status == 403


@pytest.mark.parametrize(
    "bad", [{"port": "80"}, {"port": 70_000}, {"host": ""}, {"allowed_hosts": ["http://a.example"]}]
)
def test_a_bad_option_is_named(bad):
    with pytest.raises(ConfigError, match=f"^{next(iter(bad))}"):
        StatusServer(**bad)


def test_it_answers_while_the_loop_is_blocked_and_names_the_culprit():
    release = threading.Event()

    async def blocker():
        release.wait()

    with serving(prometheus(), loop_block_threshold=0.05) as (sup, server):
        sup.add(blocker)
        try:
            eventually(lambda: report(server)["loop_lag"] > 0.5, every=0.1)
            sup.add(succeed)
            assert report(server, name="succeed")["tasks"][0]["why"].endswith("loop is slow")
            assert {get(server.url + path).status for path in ("/", "/healthz", "/metrics")} == {
                200
            }
            # A short block could be mostly a pause of the process, for which no task is blamed.
            [failure] = eventually(lambda: report(server, name="blocker")["failures"], every=0.1)
        finally:
            release.set()
        assert "release.wait()" in failure["event"]["stack"]


def test_the_probe_is_503_once_down_and_the_port_is_freed():
    release = threading.Event()
    with serving(grace=60) as (sup, server):
        assert get(f"{server.url}/healthz").json() == {"status": "ok", "reasons": []}
        assert "PrometheusExporter" in get(f"{server.url}/metrics").text
        sup.add(release.wait)
        sup.request_shutdown()
        eventually(lambda: get(f"{server.url}/healthz").status == 503)
        release.set()
    with pytest.raises(ConnectionRefusedError):
        get(server.url)


def test_it_starts_again_but_shows_one_supervisor_at_a_time():
    server = StatusServer(port=0)
    sup = Supervisor(name="first", subscribers=[server])
    for _ in range(2):
        with sup:
            with pytest.raises(ConfigError, match="its own"):
                Supervisor(subscribers=[server]).start_in_thread()
            assert report(server)["supervisor"] == "first"


def test_a_port_in_use_fails_the_start(shop):
    with pytest.raises(OSError, match="in use"):
        Supervisor(subscribers=[StatusServer(port=shop.port)]).start_in_thread()


def test_mounted_in_flask():
    server = StatusServer(port=None)
    app = Flask(__name__)
    app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/ops/tasks": server.wsgi_app})
    client = app.test_client()
    assert client.get("/ops/tasks/healthz").status_code == 503
    with serving(prometheus(), server=server):
        assert server.url is None
        assert client.get("/ops/tasks").text == client.get("/ops/tasks/").text != ""
        assert client.get("/ops/tasks/status.json").json["supervisor"] == "shop"
        assert "taskglass_health" in client.get("/ops/tasks/metrics").text
    assert client.get("/ops/tasks/healthz").status_code == 503


@pytest.mark.real_time
@pytest.mark.parametrize("prefix", ["/status", "/ops/tasks"])
async def test_mounted_in_fastapi(prefix):
    server = StatusServer(port=None)
    app = FastAPI()
    app.mount(prefix, server.asgi_app)
    client = httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://shop.example", follow_redirects=True
    )
    async with client, Supervisor(subscribers=[server, prometheus()]) as sup:
        sup.add(asyncio.sleep, 1, delay=3_600)
        assert "<title>Taskglass</title>" in (await client.get(prefix)).text
        data = (await client.get(f"{prefix}/status.json?state=scheduled")).json()
        assert [task["why"] for task in data["tasks"]] == ["Delayed"]
        accept = {"Accept": "application/openmetrics-text; version=1.0.0"}
        assert (await client.get(f"{prefix}/metrics", headers=accept)).text.endswith("# EOF\n")

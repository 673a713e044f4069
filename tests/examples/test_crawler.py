"""The crawler, run as a user would run it, against a real server."""

import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import ROOT
from support.processes import python

pytestmark = pytest.mark.service


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests[self.path] += 1
        statuses = {"/missing": 404, "/broken": 500}
        if self.server.requests[self.path] == 1:
            statuses["/busy"] = 429
        self.send_response(statuses.get(self.path, 200))
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(b"0123456789")


class Site(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Pages)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = Counter()


@pytest.fixture
def site():
    with Site() as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def crawl(site, paths, folder):
    (folder / "urls.txt").write_text("".join(f"{site.url}{path}\n" for path in paths))
    with python(ROOT / "examples/crawler.py", "urls.txt", cwd=folder, no_proxy="*") as program:
        return program.wait(60), program.output


def test_it_fetches_every_page_and_exits_with_0(site, tmp_path):
    paths = [f"/{number}" for number in range(50)]
    status, output = crawl(site, paths, tmp_path)
    assert status == 0
    assert site.requests == Counter(paths)
    assert "50/50" in output
    assert output.endswith("Fetched 50 of 50 pages, 500 bytes.\n")


def test_it_retries_what_may_pass_and_sums_up_the_failures(site, tmp_path):
    status, output = crawl(site, ["/fine", "/busy", "/missing", "/broken"], tmp_path)
    assert status == 1
    assert site.requests == {"/fine": 1, "/busy": 2, "/missing": 1, "/broken": 3}
    assert output.splitlines()[-3:] == [
        "Fetched 2 of 4 pages, 20 bytes.",
        f"1 failed with HTTP 404, such as {site.url}/missing",
        f"1 failed with HTTP 500, such as {site.url}/broken",
    ]

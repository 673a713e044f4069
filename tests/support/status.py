"""A service in every kind of trouble, for the tests of the status page and its command."""

import asyncio
import json
import os
import socket
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from support import eventually
from taskglass import Backoff, Supervisor, TaskSpec, current
from taskglass_status import StatusServer

MARKUP = '<img src=x onerror="window.ran=1"></pre><script>window.ran=1</script>'
CONTROLS = "\x1b[2J\x1b]0;title\x07\nFAKE ROW\r\u202e"
TOKEN = "correct-horse-battery-staple"
FITS = """[document.documentElement, ...document.querySelectorAll("pre, section")].every(
  (node) => node.scrollWidth <= node.clientWidth)"""


class Response(NamedTuple):
    status: int
    headers: dict
    text: str

    def json(self):
        return json.loads(self.text)


def get(url, method="GET", **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request(method, f"{parts.path or '/'}?{parts.query}", headers=headers)
        response = connection.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Response(response.status, headers, response.read().decode())


def reserve(stack, count):
    """Sockets on free ports in a row, below those that the system hands out."""
    for first in range(20_000 + os.getpid() % 100 * 100, 32_000, 100):
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        with suppress(OSError):
            for offset, each in enumerate(sockets):
                each.bind(("127.0.0.1", first + offset))
            return first, sockets
    raise AssertionError("No ports are free.")


def free_range(count):
    with ExitStack() as stack:
        first, _ = reserve(stack, count)
    return range(first, first + count)


def report(server, **filters):
    return get(f"{server.url}/status.json?{urlencode(filters)}").json()


def settled(server, attempts):
    """Wait until the page has heard of so many ended attempts."""
    eventually(lambda: sum(report(server, limit=1)["attempts"].values()) == attempts)


def refresh(page):
    """Have the page in a browser refresh now, as it does every two seconds."""
    page.evaluate("refresh()")


async def hang():
    await asyncio.Event().wait()


async def succeed():
    pass


async def fail(message="no route to host"):
    raise ConnectionError(message)


async def charge():
    raise ConnectionError("card network is down")


async def export():
    current().progress(1_500, 6_000, file=MARKUP)
    await hang()


@contextmanager
def serving(*subscribers, server=None, **options):
    server = server or StatusServer(port=0)
    # On a busy machine the watchdog would add failures of its own.
    usual = {"name": "shop", "grace": 0, "log_failures": False, "loop_block_threshold": None}
    options = usual | options
    with Supervisor(subscribers=[server, *subscribers], **options) as sup:
        yield sup, server
        sup.request_shutdown()  # Leaving the block would wait for the jobs that hang.


def controlled(*subscribers, port=0, **options):
    return serving(*subscribers, server=StatusServer(port=port, control_token=TOKEN), **options)


@contextmanager
def troubled_shop(*subscribers):
    """Once this has started nothing in it changes for an hour."""
    with serving(*subscribers) as (sup, server):
        crashing = sup.add(TaskSpec.worker(charge, backoff=Backoff.constant(3_600)))
        for streak in (1, 2, 3):
            eventually(lambda: crashing.info().streak == streak)  # noqa: B023
            if streak < 3:
                crashing.run_now()
        exporting = sup.add(export)
        sup.add(TaskSpec.periodic(succeed, name="refresh", every=3_600))
        sup.add(TaskSpec.periodic(succeed, name="digest", every=60, delay=3_600)).pause()
        for _ in range(3):
            sup.submit(TaskSpec.once(hang, name="sync"), slot="tenant-42")
        sup.submit(TaskSpec.once(hang, name=MARKUP), slot=MARKUP + CONTROLS)
        sup.add(TaskSpec.once(fail, name=MARKUP), MARKUP + CONTROLS).wait()
        sup.add(TaskSpec.once(hang, name="slow", timeout=0.01)).wait()
        eventually(lambda: exporting.info().progress)
        settled(server, 6)
        yield sup, server

"""A real HTTP server that notes each call, for tests of limits. It can be down, and it can ban."""

import gc
import http.client
import os
import socket
import struct
import threading
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf
from typing import NamedTuple

from taskglass import TaskError

_SO_TIMESTAMPNS = 35  # Linux's; the socket module has no name for it.
_TIMESPEC = struct.Struct("ll")


class Call(NamedTuple):
    arrived: float
    tokens: int
    pid: int
    status: int


class Partner(ThreadingHTTPServer):
    """Its times are on `time.monotonic`."""

    request_queue_size = 200

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._clock_offset = time.monotonic() - time.time()
        self.lock = threading.Lock()
        self.calls = defaultdict(list)  # By tenant, as are the rest.
        self.at_once = defaultdict(int)
        self.most_at_once = defaultdict(int)
        self.down = set()
        self.banned_until = defaultdict(lambda: -inf)

    def arrival_on(self, connection):
        """When the kernel got the request. This process may be slow to read it."""
        _, stamps, _, _ = connection.recvmsg(1, socket.CMSG_SPACE(_TIMESPEC.size), socket.MSG_PEEK)
        for _, _, stamp in stamps:
            seconds, nanoseconds = _TIMESPEC.unpack(stamp)
            return seconds + nanoseconds / 1e9 + self._clock_offset
        return time.monotonic()  # The kernel takes a moment to start stamping.

    def ban(self, tenant, seconds):
        with self.lock:
            self.banned_until[tenant] = time.monotonic() + seconds
            return self.banned_until[tenant]

    def answered(self, tenant, status):
        return [call for call in self.calls[tenant].copy() if call.status == status]

    def most_tokens_in_any(self, seconds, tenant):
        calls = self.calls[tenant]
        return max(
            sum(call.tokens for call in calls if 0 <= call.arrived - first.arrived < seconds)
            for first in calls
        )


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        self.arrived = self.server.arrival_on(self.connection)
        super().handle()

    def do_GET(self):
        _, tenant, tokens, pid, takes = self.path.split("/")
        partner = self.server
        with partner.lock:
            ban_left = partner.banned_until[tenant] - time.monotonic()
            status = 429 if ban_left > 0 else 503 if tenant in partner.down else 200
            partner.calls[tenant].append(Call(self.arrived, int(tokens), int(pid), status))
            partner.at_once[tenant] += 1
            most = max(partner.most_at_once[tenant], partner.at_once[tenant])
            partner.most_at_once[tenant] = most
        time.sleep(float(takes) if status == 200 else 0)
        with partner.lock:
            partner.at_once[tenant] -= 1
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", f"{ban_left + 0.001:.3f}")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def running_partner():
    with Partner() as partner:
        threading.Thread(target=partner.serve_forever, args=[0.02]).start()
        gc.disable()  # A pass over pytest's heap would stall the server's answers.
        try:
            yield partner
        finally:
            gc.enable()
            partner.shutdown()


def call_partner(port: int, tenant: str, tokens: int = 1, takes: float = 0):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", f"/{tenant}/{tokens}/{os.getpid()}/{takes}")
        answer = connection.getresponse()
    if answer.status != 200:
        raise TaskError(answer.reason, retry_after=answer.getheader("Retry-After"))

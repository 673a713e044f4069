"""The HTTP server while the process is short of threads or descriptors, and afterwards."""

import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress

import pytest

from support import eventually, free_port, killed_at_exit
from taskglass.serving import MAX_CONNECTIONS, HttpServer

pytestmark = pytest.mark.service

SERVICE = """
import os, resource, socket, sys, threading, time
from taskglass import Supervisor
from taskglass_status import StatusServer

def pause(news):
    print(news, flush=True)
    sys.stdin.readline()

with Supervisor(subscribers=[StatusServer(port=int(sys.argv[1]))]):
    pause("serving")
"""

NO_THREADS = """
    threading.stack_size(2**30)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, limits[1]))
    pause("short")
    resource.setrlimit(resource.RLIMIT_AS, limits)
    threading.stack_size(0)
    pause("over")
"""

NO_DESCRIPTORS = """
    tries, accept = [], socket.socket.accept
    socket.socket.accept = lambda self: tries.append(time.monotonic()) or accept(self)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    pause("short")
    while len(tries) < 6:
        time.sleep(0.01)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    pause((tries[5] - tries[0]) / 5)
"""


def ask(port):
    client = socket.create_connection(("127.0.0.1", port), timeout=30)
    with suppress(ConnectionError):
        client.sendall(b"GET /healthz HTTP/1.0\r\nHost: localhost\r\n\r\n")
    return client


def answer(client):
    with client, suppress(ConnectionError):
        return client.recv(12)
    return b""


def service(shortage, port):
    command = [sys.executable, "-c", SERVICE + shortage, str(port)]
    return killed_at_exit(command, stdin=subprocess.PIPE)


def next_stage(child):
    print(file=child.stdin, flush=True)
    return child.stdout.readline().strip()


def test_it_answers_again_after_a_thread_shortage():
    port = free_port()
    with service(NO_THREADS, port) as child:
        assert (child.stdout.readline(), next_stage(child)) == ("serving\n", "short")
        assert {answer(ask(port)) for _ in range(2 * MAX_CONNECTIONS)} == {b""}
        assert next_stage(child) == "over"
        assert answer(ask(port)) == b"HTTP/1.0 200"


def test_with_no_descriptors_it_pauses_and_then_answers_whoever_waited():
    port = free_port()
    with service(NO_DESCRIPTORS, port) as child:
        assert (child.stdout.readline(), next_stage(child)) == ("serving\n", "short")
        with ask(port) as waiting:
            seconds_between_tries = float(next_stage(child))
            assert answer(waiting) == b"HTTP/1.0 200"
        assert seconds_between_tries > 0.04


def test_a_server_that_gets_no_thread_frees_its_port(monkeypatch):
    def refuse(_thread):
        raise RuntimeError("can't start new thread")

    def app(_environ, start_response):
        start_response("200 OK", [])
        return []

    port = free_port()
    with monkeypatch.context() as patch, pytest.raises(RuntimeError) as raised:
        patch.setattr(threading.Thread, "start", refuse)
        HttpServer(app, "127.0.0.1", port)
    with closing(HttpServer(app, "127.0.0.1", port)):
        eventually(lambda: answer(ask(port)) == b"HTTP/1.0 200")
    assert raised.traceback  # Kept until now, so that no collection can have closed the socket.

"""Breaks the exporters' targets for a while, and mends them."""

import re
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support import free_port

HOLD_LOCK = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None)
connection.execute("BEGIN IMMEDIATE")
sys.stdin.read()
"""


class Receiver:
    def __init__(self, folder):
        self.port = free_port()
        self._folder = folder
        (folder / "spans").touch()
        (folder / "owed_spans").touch()
        self._start()

    def _start(self):
        command = [sys.executable, "-m", "soak.receiver", str(self.port), self._folder]
        self._process = subprocess.Popen(command)

    @property
    def spans(self):
        return (self._folder / "spans").stat().st_size

    @property
    def owed_spans(self):
        """How many of the application's spans that must arrive have done so."""
        return (self._folder / "owed_spans").stat().st_size

    def state(self):
        """How it ended, or else whether it runs, sleeps or is stopped."""
        if (code := self._process.poll()) is not None:
            return f"exit status {code}"
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return re.findall(r"(?:State|Threads):.*", status)

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def dead(self):
        self.stop()
        try:
            yield
        finally:
            self._start()

    @contextmanager
    def hung(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)


def locked(path):
    """Another process holds the write lock until the block ends and closes its input."""
    return subprocess.Popen([sys.executable, "-c", HOLD_LOCK, path], stdin=subprocess.PIPE)


@contextmanager
def unwritable():
    """Every write past the first 64 kB of a file fails."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (65_536, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)

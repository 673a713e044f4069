"""Runs a Python program for the length of a test, and ends all that it started."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from support import eventually


class Program(subprocess.Popen):
    def __init__(self, arguments, log, cwd, env):
        self._log = log
        with log.open("wb") as output:
            super().__init__(
                [sys.executable, "-u", *map(str, arguments)],
                cwd=cwd,
                env=os.environ | {name: str(value) for name, value in env.items()},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def await_output(self, text, times=1):
        eventually(lambda: self.poll() is not None or self.output.count(text) >= times)
        assert self.output.count(text) >= times

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.terminate()
        return self.wait(30)


@contextmanager
def python(*arguments, cwd=None, **env):
    with tempfile.TemporaryDirectory() as folder:
        program = Program(arguments, Path(folder, "output"), cwd or folder, env)
        try:
            yield program
        finally:
            with suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)  # Its own group: it and its children.
            program.wait()
            print(program.output)  # pytest shows it if the test fails.


@contextmanager
def serving(*arguments, **env):
    """Run a web server that prints its loopback address once it listens. Gives a client too."""
    with python(*arguments, **env) as program:
        program.await_output("http://127.0.0.1:")
        url = re.search(r"http://127\.0\.0\.1:\d+", program.output)[0]
        with httpx.Client(base_url=url, timeout=30, trust_env=False) as client:
            yield program, client

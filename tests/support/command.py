"""Runs the installed `taskglass` script as a user would."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager, suppress
from pathlib import Path

from support import eventually

SCRIPT = Path(sys.executable).with_name("taskglass")

_PRELUDE = """\
import asyncio, pathlib, sys, threading, time
import structlog
from taskglass import *
log = structlog.get_logger()
"""


def environment(**given):
    """Ours, without the settings of whoever runs the tests, and with any free port."""
    theirs = ("OTEL_", "TASKGLASS_", "PROMETHEUS_", "PYTHONUNBUFFERED", "PYTHONPATH")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    return kept | {"TASKGLASS_PORT": "0"} | {name: str(value) for name, value in given.items()}


def write_jobs(folder, source):
    """Write the module `jobs`, with the usual imports."""
    (folder / "jobs.py").write_text(_PRELUDE + textwrap.dedent(source))


class Command(subprocess.Popen):
    def __init__(self, arguments, files, cwd, env, stdout):
        self._out = files / "out"
        self._err = files / "err"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            super().__init__(
                list(map(str, arguments)),
                cwd=cwd or files,
                env=environment(**env),
                stdout=stdout or out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def url(self):
        """The status page's, once it has been printed."""
        self.await_output("/metrics")
        return re.search(r"(http://[\w.:]+)/metrics", self.out)[1]

    def records(self, text=None):
        """The JSON log records; a line that is not one fails the test."""
        records = map(json.loads, self.out.split("\n")[:-1])
        return [record for record in records if text in (None, record["event"])]

    def await_output(self, text, times=1):
        eventually(lambda: self.poll() is not None or self.out.count(text) >= times, timeout=60)
        assert self.out.count(text) >= times

    def stop(self, within=30):
        """Send SIGTERM, and return the exit status."""
        self.terminate()
        return self.wait(within)


@contextmanager
def taskglass(*arguments, cwd=None, program=SCRIPT, stdout=None, **env):
    with tempfile.TemporaryDirectory() as files:
        command = Command([program, *arguments], files=Path(files), cwd=cwd, env=env, stdout=stdout)
        try:
            yield command
        finally:
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)  # Its own group: it and its children.
            command.wait()
            print(command.out, command.err)  # pytest shows it if the test fails.

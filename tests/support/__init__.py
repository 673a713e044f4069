"""What tests in several folders share."""

import asyncio
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from taskglass._util.gil import has_gil

ROOT = Path(__file__).parents[2]


def needs_gil(reason):
    """For what docs/diagnosis.md says is different on a free-threaded build."""
    return pytest.mark.skipif(not has_gil(), reason=f"With no GIL, {reason}.")


def missing(what):
    """Skip for want of a service; in CI, where .ci/run installs them all, fail."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def program(name):
    """The path of a program that the test needs."""
    return shutil.which(name) or missing(name)


@contextmanager
def killed_at_exit(command, **pipes):
    """Run a command whose output is text, and kill it at the end if it still runs."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, timeout=30, every=0.01):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still false after {timeout} s: {condition}"
        time.sleep(every)
    return result


async def eventually_async(condition, timeout=30, every=0.01):
    """`eventually`, with the loop kept running."""
    return await asyncio.to_thread(eventually, condition, timeout, every)

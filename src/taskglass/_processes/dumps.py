"""Reads a child's stacks as `faulthandler` writes them, which needs no interpreter lock."""

import os
import re
import signal
import time

from taskglass._model.report.stacks import Place
from taskglass._model.report.threads import unescape
from taskglass._processes.places import users_places
from taskglass._util.sockets import readable

# One that applications leave alone. The upper real-time signals are not reserved by the C library.
DUMP_SIGNAL = signal.SIGRTMAX - 3 if hasattr(signal, "SIGRTMAX") else signal.SIGUSR2

_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?\?\?) in (.*)$', re.MULTILINE)
_OUTERMOST = re.compile(r'^  (?:File "<string>", line \d+ in <module>|\.\.\..*)\n', re.MULTILINE)


def read_waiting(pipe: int) -> str:
    """What is in the pipe now."""
    return os.read(pipe, 1 << 20).decode("ascii", "replace") if readable([pipe], 0) else ""


def read_thread(pipe: int, thread: int, timeout: float) -> list[Place]:
    """One thread's frames, from a dump of all threads that is about to arrive."""
    heading = re.compile(rf"hread 0x0*{thread:x} .*\n")
    deadline = time.monotonic() + timeout
    text = ""
    section = ""
    while not _OUTERMOST.search(section) and readable([pipe], deadline - time.monotonic()):
        if not (more := read_waiting(pipe)):
            break
        text += more
        section = text[found.end() :] if (found := heading.search(text)) else ""
    return _places(section)


def read_crash(pipe: int) -> list[Place]:
    """Where a child that has died of a fatal signal was, if it could tell."""
    return _places(read_waiting(pipe).partition("Fatal Python error")[2].partition("first):\n")[2])


def _places(section: str) -> list[Place]:
    frames = _FRAME.findall(section.partition("\n\n")[0])
    return users_places(
        [
            (unescape(file), int(line) if line.isdigit() else 0, unescape(function))
            for file, line, function in reversed(frames)
        ]
    )

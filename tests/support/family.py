"""Which processes exist, as Linux tells it."""

import re
import time
from contextlib import suppress
from pathlib import Path


def _stat(pid):
    """Its state and its parent."""
    with suppress(OSError, ValueError):
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return state, int(parent)
    return "", 0


def descendants(pid):
    """Zombies too."""
    parents = {int(each.name): _stat(each.name)[1] for each in Path("/proc").glob("[0-9]*")}
    found = [pid]
    for each in found:
        found += [child for child, parent in parents.items() if parent == each]
    return found[1:]


def is_running(pid):
    """An orphan stays a zombie where the first process of a container reaps none."""
    return _stat(pid)[0] not in ("", "Z")


def is_blocked(pid):
    """Whether its main thread is in a blocking call. A wait for the GIL wakes every 5 ms."""

    def state_and_switches():
        status = Path(f"/proc/{pid}/status").read_text()
        return re.findall(r"(?:State|ctxt_switches):\s*(\w+)", status)

    before = state_and_switches()
    time.sleep(0.02)
    return before[0] == "S" and state_and_switches() == before

"""How many processors this process may use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

_OWN_GROUPS = "/proc/self/cgroup"
_GROUPS = "/sys/fs/cgroup"


def usable_cores() -> int:
    """What Python has been told, or else the cores that it may run on, within its CPU quota."""
    told = str(sys._xoptions.get("cpu_count") or os.environ.get("PYTHON_CPU_COUNT", ""))
    if told.isdecimal() and int(told) > 0:
        return int(told)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *(math.ceil(quota) for quota in _quotas())])


def _quotas() -> Iterator[float]:
    """In cores: those of this process's control groups on Linux, and of the groups above them."""
    for line in _read(_OWN_GROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # Version 2.
            for folder in _with_parents(_GROUPS, group):
                yield from _quota(_read(f"{folder}/cpu.max"))
        elif "cpu" in controllers.split(","):
            for folder in _with_parents(f"{_GROUPS}/cpu", group):
                quota = _read(f"{folder}/cpu.cfs_quota_us")
                period = _read(f"{folder}/cpu.cfs_period_us")
                yield from _quota(f"{quota} {period}")


def _with_parents(root: str, group: str) -> list[str]:
    """Up to the root, where a container may find its own group mounted."""
    names = [name for name in group.split("/") if name]
    return [os.path.join(root, *names[:depth]) for depth in range(len(names) + 1)]


def _quota(text: str) -> Iterator[float]:
    """Nothing for no limit, which is written "max" or "-1"."""
    match text.split():
        case [quota, period] if quota.isdecimal() and period.isdecimal():
            yield int(quota) / int(period)


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="surrogateescape") as file:
        return file.read()
    return ""

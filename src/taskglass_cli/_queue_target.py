"""Finds the queue that a path, a DSN or `module:name` stands for."""

from __future__ import annotations

import re
from pathlib import Path

import click

from taskglass import JobQueue, Supervisor
from taskglass_cli._secrets import masker
from taskglass_cli._target import look_up

_IN_A_MODULE = re.compile(r"(\w+(\.\w+)*|[^=]+\.py):\w+(\.\w+)*")


def queue_at(target: str, name: str | None = None) -> JobQueue:
    """The queue's settings. It does not touch the database."""
    if not _IN_A_MODULE.fullmatch(target) or Path(target).exists():
        return JobQueue(target) if name is None else JobQueue(target, name)
    if name is not None:
        raise click.UsageError(f"{target} has its own name, so leave out --queue-name.")
    _, found = look_up(target)
    if isinstance(found, Supervisor):
        masker.include(found.masker)
        found = found.queue
    if not isinstance(found, JobQueue):
        raise click.UsageError(f"{target} is neither a JobQueue nor a Supervisor that has one.")
    return found

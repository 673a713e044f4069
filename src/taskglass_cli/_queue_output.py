"""Prints stored jobs. Their arguments, values and keys stay out, since they may be personal."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click

from taskglass import JobInfo
from taskglass_cli._history import local_time
from taskglass_cli._tables import Colored, plain, print_block, print_table

_COLORS = {"running": "cyan", "completed": "green", "failed": "red"}
_TIMES = {
    "enqueued_at": "Enqueued",
    "scheduled_at": "Tick",
    "due_at": "Due",
    "started_at": "Started",
    "finished_at": "Finished",
}
_PLAIN_FIELDS = ("id", "name", "attempts", "slot", "priority", *_TIMES)


def job_data(job: JobInfo) -> dict[str, Any]:
    """The fields that may be shown, ready for JSON."""
    progress = job.progress
    return {field: getattr(job, field) for field in _PLAIN_FIELDS} | {
        "state": str(job.state),
        "labels": dict(job.labels),
        "progress": progress and progress._asdict() | {"fields": dict(progress.fields)},
        "error": job.error and job.error._asdict(),
    }


def print_jobs(jobs: Sequence[JobInfo]) -> None:
    """A row for each."""
    zone = datetime.now().astimezone().tzname()
    rows = [
        [
            local_time(job.enqueued_at),
            job.id,
            job.name,
            Colored(job.state, _COLORS.get(job.state)),
            job.attempts,
            _error_line(job),
        ]
        for job in jobs
    ]
    headings = [f"ENQUEUED ({zone})", "ID", "NAME", "STATE", "ATTEMPTS", "ERROR"]
    print_table(headings, rows, labels=[job.labels for job in jobs])


def print_job(job: JobInfo) -> None:
    """A line for each field that applies, and the traceback of its latest failure."""
    fields: dict[str, object] = {
        "Id": job.id,
        "Name": job.name,
        "State": job.state,
        "Attempts": job.attempts,
        "Labels": " ".join(map("=".join, job.labels.items())) or None,
        "Slot": job.slot,
        "Priority": job.priority or None,
    }
    for field, heading in _TIMES.items():
        if (seconds := getattr(job, field)) is not None:
            fields[heading] = local_time(seconds)
    if (progress := job.progress) is not None:
        of_total = "" if progress.total is None else f" of {progress.total}"
        fields["Progress"] = f"{progress.done}{of_total}"
    fields["Error"] = _error_line(job) or None
    for heading, value in fields.items():
        if value is not None:
            click.echo(f"{heading:<10}{plain(value)}")
    if job.error is not None and job.error.traceback:
        print_block(job.error.traceback)


def print_error_groups(groups: Sequence[dict[str, Any]]) -> None:
    """A row for each of the `groups` of `QueueView.jobs`."""
    headings = ["JOBS", "NAME", "ERROR", "NEWEST", "ITS MESSAGE"]
    print_table(headings, [list(group.values()) for group in groups])


def _error_line(job: JobInfo) -> str:
    return f"{job.error.type}: {job.error.message}" if job.error else ""

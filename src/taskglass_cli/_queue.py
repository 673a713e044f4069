"""`taskglass queue`: looks at stored jobs and steers them, straight on their database."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import click

from taskglass import DuplicateTaskError, JobQueue, JobState, TaskglassError
from taskglass.exporting import QueueView
from taskglass_cli import _queue_output as output
from taskglass_cli._history import moment
from taskglass_cli._queue_target import queue_at
from taskglass_cli._tables import plain, print_masked_json
from taskglass_cli._values import label_filter, together

_MOST_LISTED = 10_000  # As `JobQueue.jobs` allows.
_EXAMPLES = {"postgresql": "postgresql://", "postgres": "postgresql://", "sqlite": "jobs.db"}


class _Change(NamedTuple):
    """`retry` or `cancel`."""

    verb: str
    done: str
    states: tuple[JobState, ...]
    """Those of the jobs that it can change."""
    by_id: Callable[[JobQueue, str], bool]
    by_filters: Callable[..., tuple[int, int]]


_RETRY = _Change(
    verb="retry",
    done="Retried",
    states=(JobState.FAILED, JobState.CANCELED),
    by_id=JobQueue.retry_blocking,
    by_filters=QueueView.retry,
)
_CANCEL = _Change(
    verb="cancel",
    done="Canceled",
    states=(JobState.WAITING, JobState.RUNNING),
    by_id=JobQueue.cancel_blocking,
    by_filters=QueueView.cancel,
)


def _state(context: click.Context, option: click.Parameter, text: str | None) -> JobState | None:
    if text is None:
        return None
    spelled = text.strip().lower().replace("cancelled", "canceled")
    return JobState(click.Choice(list(map(str, JobState))).convert(spelled, option, context))


_target = together(
    click.argument("target", metavar="QUEUE"),
    click.option(
        "--queue-name", metavar="NAME", help="With a path or a DSN: the queue, if not `default`."
    ),
)
_filters = together(
    click.option("--name", help="Only jobs of this name."),
    click.option("--state", callback=_state, help=f"One of {', '.join(JobState)}."),
    label_filter,
    click.option(
        "--since",
        callback=moment,
        metavar="TIME",
        help="Only jobs that finished, or else were enqueued, since: 30m, yesterday, 14:30.",
    ),
)
_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_job_ids = click.argument("job_ids", metavar="[ID]...", nargs=-1)
_error = click.option(
    "--error", metavar="CLASS", help="Only jobs with this class of error, as in list --by-error."
)
_yes = click.option("-y", "--yes", is_flag=True, help="Do not ask before a change by filters.")


@contextmanager
def _errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except TaskglassError as error:
        raise click.ClickException(plain(error)) from None


@contextmanager
def _opened(target: str, queue_name: str | None) -> Iterator[JobQueue]:
    with _errors_in_one_line(), closing(queue_at(target, queue_name)) as found:
        QueueView(found).require_tables()
        yield found


@click.group(short_help="List, show, retry and cancel stored jobs.")
def queue() -> None:
    """Work on a JobQueue's database. No service need be running.

    QUEUE is the path of a SQLite file, a PostgreSQL DSN, or MODULE:NAME as for `taskglass run`.
    """


@queue.command(short_help="Print the SQL that makes the tables.")
@click.argument("target", metavar="[postgresql|sqlite|QUEUE]", default="postgresql")
def schema(target: str) -> None:
    """Print the SQL that makes the tables, by default for PostgreSQL. It opens no database."""
    with _errors_in_one_line():
        click.echo(queue_at(_EXAMPLES.get(target.lower(), target)).schema(), nl=False)


@queue.command("list", short_help="List jobs, or group the failed ones by their error.")
@_target
@_filters
@click.option("--by-error", is_flag=True, help="Count the jobs by name and class of error.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, _MOST_LISTED),
    default=50,
    show_default=True,
    help="The most rows.",
)
@_as_json
def list_jobs(
    target: str,
    queue_name: str | None,
    by_error: bool,
    limit: int,
    as_json: bool,
    **filters: Any,
) -> None:
    """List the jobs that match, newest first. With --by-error, --state is `failed` unless given."""
    with _opened(target, queue_name) as found:
        if by_error:
            _list_error_groups(found, filters, limit=limit, as_json=as_json)
        else:
            _list_newest(found, filters, limit=limit, as_json=as_json)


def _list_error_groups(
    found: JobQueue, filters: dict[str, Any], *, limit: int, as_json: bool
) -> None:
    narrowed: dict[str, Any] = filters | {"state": filters["state"] or JobState.FAILED}
    matching = QueueView(found).jobs(limit=0, thorough=True, **narrowed)
    groups = matching["groups"][:limit]
    if as_json:
        print_masked_json(groups)
    elif groups:
        output.print_error_groups(groups)
    else:
        _say_that_none_matches(found)
    if rest := matching["total"] - sum(group["jobs"] for group in groups):
        click.echo(f"Smaller groups have {rest:,} more job(s).", err=True)


def _say_that_none_matches(found: JobQueue) -> None:
    click.echo(f"No job of the queue {plain(found.name)} matches.", err=True)


def _list_newest(found: JobQueue, filters: dict[str, Any], *, limit: int, as_json: bool) -> None:
    jobs = found.jobs_blocking(limit=limit, **filters)
    if as_json:
        print_masked_json([*map(output.job_data, jobs)])
    elif jobs:
        output.print_jobs(jobs)
    else:
        _say_that_none_matches(found)
    if len(jobs) == limit:
        click.echo(f"These are the newest {limit:,} job(s), and there may be more.", err=True)


@queue.command(short_help="Print one job, with its latest traceback.")
@_target
@click.argument("job_id", metavar="ID")
@_as_json
def show(target: str, queue_name: str | None, job_id: str, as_json: bool) -> None:
    """Print one job, with the traceback of its latest failure."""
    with _opened(target, queue_name) as found:
        job = found.get_blocking(job_id)
    if job is None:
        raise click.ClickException(plain(_no_such_job(found, job_id)))
    if as_json:
        print_masked_json(output.job_data(job))
    else:
        output.print_job(job)


@queue.command(short_help="Give failed or canceled jobs a fresh budget of retries.")
@_target
@_job_ids
@_filters
@_error
@_yes
def retry(**given: Any) -> None:
    """Give failed or canceled jobs a fresh budget of retries, by their ids or by filters."""
    _make(_RETRY, **given)


@queue.command(short_help="End waiting jobs, and stop running ones.")
@_target
@_job_ids
@_filters
@_error
@_yes
def cancel(**given: Any) -> None:
    """End waiting jobs and stop running ones, by their ids or by filters."""
    _make(_CANCEL, **given)


def _make(
    change: _Change,
    *,
    target: str,
    queue_name: str | None,
    job_ids: Sequence[str],
    yes: bool,
    **filters: Any,
) -> None:
    if bool(job_ids) == any(value not in (None, {}) for value in filters.values()):
        raise click.UsageError(f"Give either ids, or filters such as --state {change.states[0]}.")
    if filters["state"] not in (None, *change.states):
        raise click.UsageError(f"You can only {change.verb} {' or '.join(change.states)} jobs.")
    with _opened(target, queue_name) as found:
        if job_ids:
            _change_by_ids(change, found, job_ids)
        elif yes or not sys.stdin.isatty() or _confirm(change, found, filters):
            matched, changed = change.by_filters(QueueView(found), **filters)
            click.echo(f"{change.done} {changed:,} job(s).")
            if changed < matched:
                why = "had moved on" + (", or another has its key" if change is _RETRY else "")
                click.echo(f"Left {matched - changed:,} alone: each {why}.", err=True)
        else:
            click.echo(f"{change.done} 0 job(s).")


def _change_by_ids(change: _Change, found: JobQueue, job_ids: Sequence[str]) -> None:
    refusals = []
    for job_id in dict.fromkeys(job_ids):
        try:
            if change.by_id(found, job_id):
                click.echo(f"{change.done} {plain(job_id)}.")
            else:
                refusals.append(_why_unchanged(change, found, job_id))
        except DuplicateTaskError as error:
            refusals.append(f"{job_id}: {error}")
    if refusals:
        raise click.ClickException("\n".join(map(plain, refusals)))


def _why_unchanged(change: _Change, found: JobQueue, job_id: str) -> str:
    if (job := found.get_blocking(job_id)) is None:
        return _no_such_job(found, job_id)
    if change is _CANCEL and job.state is JobState.RUNNING:
        return f"{job_id} has been told to stop already."
    return f"{job_id} is {job.state}. You can only {change.verb} {' or '.join(change.states)} jobs."


def _no_such_job(found: JobQueue, job_id: str) -> str:
    return f"The queue {found.name} has no job {job_id}."


def _confirm(change: _Change, found: JobQueue, filters: dict[str, Any]) -> bool:
    """False if no job matches, so that none that comes meanwhile is changed unasked."""
    counts = []
    for state in change.states if filters["state"] is None else [filters["state"]]:
        narrowed: dict[str, Any] = {**filters, "state": state}
        if count := QueueView(found).jobs(limit=0, thorough=True, **narrowed)["total"]:
            counts.append(f"{count:,} {state}")
    question = f"{change.verb.capitalize()} {' and '.join(counts)} job(s)?"
    return bool(counts) and click.confirm(question, abort=True, err=True)

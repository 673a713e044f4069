"""`taskglass history`: prints past attempts and outcomes from a history file."""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import click

from taskglass import TaskglassError
from taskglass_cli._tables import Colored, plain, print_masked_json, print_table, span
from taskglass_cli._values import HistoryPath, label_filter, seconds_in
from taskglass_history import RESULTS, History, Record, Recording

_FAILURES = ("failed", "timed_out", "aborted", "interrupted", "fatal", "force_aborted", "missed")
_COLORS = dict.fromkeys(_FAILURES, "red") | {"running": "cyan", "slow": "yellow"}
_COLORS |= dict.fromkeys(["succeeded", "completed"], "green")
_DAYS_BACK = {"today": 0, "yesterday": 1}


def parse_time(text: str, now: datetime) -> datetime:
    """The moment that `text` names. Both are in local time, unless the text has an offset."""
    text = " ".join(text.lower().split())
    if text == "now":
        return now.astimezone()
    if (seconds := seconds_in(text.removeprefix("-").removesuffix("ago"))) is not None:
        return now.astimezone() - timedelta(seconds=seconds)
    if re.fullmatch(r"@?\d{9,10}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text.lstrip("@"))).astimezone()
    text = re.sub(r"(^| )(\d:)", r"\g<1>0\2", text)  # 9:15 becomes 09:15.
    text = re.sub(r" ?(utc|z)$", "Z", text)
    word, _, clock = text.partition(" ")
    if word in _DAYS_BACK:
        return _at(now.date() - timedelta(days=_DAYS_BACK[word]), clock or "00:00")
    if re.match(r"\d\d:", text):  # The last time that the clock showed this.
        moments = (_at(now.date() + timedelta(days=days), text) for days in (1, 0, -1, -2))
        return next(each for each in moments if each <= now.astimezone())
    return datetime.fromisoformat(text).astimezone()


def _at(day: date, clock: str) -> datetime:
    return datetime.combine(day, time.fromisoformat(clock)).astimezone()


def moment(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    """An option's callback: a time, in any of the spellings of `parse_time`."""
    try:
        return None if text is None else parse_time(text, datetime.now())
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter(
            f"{text!r} is not a time. Try 30m, 2h, 3d, yesterday, 14:30, 2026-03-01,"
            " '2026-03-01 14:30' or 2026-03-01T14:30Z."
        ) from None


def _results(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    spelled = ",".join(given).lower().replace("-", "_").replace("cancelled", "canceled")
    choice = click.Choice(RESULTS)
    return [choice.convert(each.strip(), option, context) for each in spelled.split(",") if each]


@click.command(short_help="Print past attempts and outcomes from a history file.")
@click.argument("file", type=HistoryPath(exists=True, dir_okay=False, path_type=Path))
@click.option("--id", "task_id", help="Only this task.")
@click.option("--name", help="Only tasks of this name.")
@click.option("--slot", help="Only tasks in this slot.")
@label_filter
@click.option(
    "--kind",
    type=click.Choice(["attempt", "outcome", "event"], case_sensitive=False),
    help="Only these rows.",
)
@click.option(
    "--result",
    multiple=True,
    callback=_results,
    metavar="RESULT[,...]",
    help=f"Only these results: {', '.join(RESULTS)}.",
)
@click.option("--failures", is_flag=True, help=f"Short for --result {','.join(_FAILURES)}.")
@click.option(
    "--since",
    callback=moment,
    metavar="TIME",
    help="From this time: 30m, 2h, yesterday, 14:30, 2026-03-01. Local, unless it has an offset.",
)
@click.option("--until", callback=moment, metavar="TIME", help="Before this time.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    default=50,
    show_default=True,
    help="Print the newest so many rows; 0 for all.",
)
@click.option("--stacks", is_flag=True, help="Print the stack under each failure.")
@click.option("--recordings", is_flag=True, help="List who wrote to the file, and what each lost.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array, with every field.")
def history(
    file: Path,
    result: list[str],
    failures: bool,
    limit: int,
    stacks: bool,
    recordings: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Print the attempts, outcomes and events in the history FILE, newest first."""
    since = filters["since"]
    until = filters["until"]
    if since and until and since >= until:
        raise click.UsageError("--since must be earlier than --until, as in --since 2h --until 1h.")
    results = [*result, *(_FAILURES if failures else ())] or None
    try:
        known_recordings = History(file).recordings()
        found: list[Any] = known_recordings
        if not recordings:
            one_more = limit + 1 if limit else None  # To tell whether any are left out.
            found = History(file).query(result=results, limit=one_more, **filters)
    except TaskglassError as error:
        raise click.ClickException(plain(error)) from None
    shown = found[: limit or None]
    if as_json:
        print_masked_json([row._asdict() for row in shown])
    elif recordings:
        _print_recordings(shown)
    elif shown:
        _print_records(shown, stacks=stacks)
    else:
        click.echo("No row matches.", err=True)
    if len(shown) < len(found):
        click.echo(f"These are the newest {limit}; --limit 0 prints all.", err=True)
    if not recordings:
        _warn_of_gaps(known_recordings, since, until)


def _print_recordings(recordings: list[Recording]) -> None:
    headings = ["STARTED", "LAST WRITE", "SUPERVISOR", "HOST", "PID", "STATE", "WRITTEN", "LOST"]
    print_table(headings, map(_recording_row, recordings))


def _print_records(records: list[Record], *, stacks: bool) -> None:
    zone = datetime.now().astimezone().tzname()
    print_table(
        [f"TIME ({zone})", "ID", "NAME", "SLOT", "ATTEMPT", "RESULT", "TOOK", "ERROR"],
        map(_record_row, records),
        blocks=["\n".join(filter(None, [row.stack, row.traceback])) for row in records if stacks],
        labels=[row.labels for row in records],
    )


def _warn_of_gaps(
    recordings: list[Recording], since: datetime | None, until: datetime | None
) -> None:
    in_period = [
        each
        for each in recordings
        if (not since or each.state == "running" or each.seen_at >= since.timestamp())
        and (not until or each.started_at < until.timestamp())
    ]
    if lost := sum(each.lost for each in in_period):
        click.echo(f"{lost:,} row(s) could not be written; see --recordings.", err=True)
    if died := sum(each.state == "died" for each in in_period):
        text = f"{died} recording(s) ended without a last write, and may lack their last rows"
        click.echo(f"{text}; see --recordings.", err=True)


def local_time(seconds: float) -> str:
    """A Unix time, as a table shows it."""
    try:
        return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
    except (ValueError, OverflowError, OSError):  # Outside the years 1 to 9999.
        return f"@{seconds:g}"


def _record_row(row: Record) -> list[object]:
    error = f"{row.error_type}: {row.error_message}" if row.error_type else row.rejection
    if row.detail == "undone":
        error = f"Left undone by a shutdown. {error or ''}".rstrip()
    return [
        local_time(row.time),
        row.task_id or None,
        row.name,
        row.slot,
        row.attempt if row.kind == "attempt" else row.kind,
        Colored(row.result, _COLORS.get(row.result)),
        None if row.duration is None else span(row.duration),
        error or row.detail or "",
    ]


def _recording_row(row: Recording) -> list[object]:
    return [
        local_time(row.started_at),
        local_time(row.seen_at),
        row.supervisor,
        row.host,
        row.pid,
        Colored(row.state, "red" if row.state == "died" else None),
        row.written,
        row.lost,
    ]

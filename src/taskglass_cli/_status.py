"""`taskglass status`: prints what the processes of a running service are doing."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import click

from taskglass import State
from taskglass_cli._addresses import Address
from taskglass_cli._client import (
    Answer,
    Answers,
    get,
    get_from_others,
    other_processes,
    reading,
    service_parameters,
)
from taskglass_cli._sightings import gather, takes_name
from taskglass_cli._tables import Colored, plain, print_block, print_masked_json, print_table, span
from taskglass_cli._values import label_filter
from taskglass_status import Sighting, service_view

EXIT_DOWN = 3

_FAILURES_SHOWN = 10
_NO_LIMIT = 1_000_000  # Each process has applied --limit already.
_ACTIVE_STATES = [state.value for state in State if state is not State.FINISHED]
_COLORS = {
    "ok": "green",
    "down": "red",
    "silent": "red",
    "dead": "red",
    "abandoned": "red",
    "running": "cyan",
}
_COLORS |= dict.fromkeys(["degraded", "backoff", "stopping"], "yellow")
_TROUBLE = {
    "dead": "ended by failure",
    "overdue": "overdue",
    "failing": "failing",
    "blocking": "blocks the loop",
    "slow": "slow",
}
_END_OF_A_HOLD = {"rate": "the rate frees", "pause": "the pause ends", "breaker": "next probe"}


class _Row(NamedTuple):
    """A task of a report, with who sent it and when."""

    process: str
    now: float
    data: dict[str, Any]


@click.command(short_help="Print the health and tasks of a running service.")
@click.option("--name", help="Only tasks of this name.")
@click.option("--search", metavar="TEXT", help="Only tasks whose name holds this, in any case.")
@click.option("--slot", help="Only tasks in this slot.")
@label_filter
@click.option(
    "--state",
    type=click.Choice(_ACTIVE_STATES, case_sensitive=False),
    help="Only tasks in this state.",
)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 1000),
    default=30,
    show_default=True,
    help="The most rows of each process in each table.",
)
@click.option("--stacks", is_flag=True, help="Print the stack under each recent failure.")
@service_parameters
def status(
    addresses: list[Address],
    labels: dict[str, str],
    stacks: bool,
    as_json: bool,
    timeout: float,
    limit: int,
    **filters: str | None,
) -> None:
    """Print the health and the tasks of every process of the service at these addresses.

    An ADDRESS is a URL, host:port, a port on this machine, or a range of ports such as 9464-9467.
    The exit status is 3 if the service is down, and 1 if a report is missing.
    """
    filters |= {f"label.{key}": value for key, value in labels.items()}
    given = {key: value for key, value in filters.items() if value}
    query = {**given, "limit": limit}
    asked = get(addresses, "status.json", query, timeout)
    if not asked.found:
        asked.fail_on_problems()
    with reading(asked):
        others = other_processes(asked, timeout)
        answers = asked.joined(get_from_others(others, "status.json", query, timeout))
        sightings, lacks_some = gather(answers, others, given)
        view = service_view(sightings, time.time(), limit=_NO_LIMIT, lacks_some=lacks_some)
        down = view["health"]["status"] == "down"
        if as_json and len(addresses) > 1:
            print_json(answers)
        elif as_json:
            print_masked_json(asked.found[0].report | {"service": view})
        else:
            several = len(addresses) > 1 or len(sightings) > 1
            _print_processes(view, sightings, several=several, stacks=stacks)
            _print_names(view, sightings)
            _print_backlog(asked.found[0].report, given)
            _print_task_list(answers.found, sightings, several=several)
            _print_failures(view, several=several, stacks=stacks)
    try:
        answers.fail_on_problems()
    except click.ClickException as error:
        if not down:
            raise
        error.show()
    if down:
        raise SystemExit(EXIT_DOWN)


def print_json(answers: Answers) -> None:
    """A list of the answers, each with its `address`."""
    print_masked_json([{"address": address.url} | report for address, report in answers.found])


def _verdict(status: str) -> str:
    return click.style(plain(status), fg=_COLORS.get(status), bold=True)


def _print_processes(
    view: dict[str, Any], sightings: Sequence[Sighting], *, several: bool, stacks: bool
) -> None:
    if len(sightings) > 1:
        names = ", ".join(dict.fromkeys(each.summary["supervisor"] for each in sightings))
        verdict = _verdict(view["health"]["status"])
        click.echo(f"{plain(names)}: {verdict}, in {len(sightings)} processes")
    for sighting in sightings:
        summary = sighting.summary
        name = f"{sighting.label}: {summary['supervisor']}" if several else summary["supervisor"]
        live = sighting.presence == "live"
        verdict = _verdict(summary["health"]["status"] if live else sighting.presence)
        click.echo(f"{plain(name)}: {verdict} ({plain(', '.join(_facts(sighting)))})")
        if live:
            _print_notes(summary, stacks=stacks)


def _facts(sighting: Sighting) -> Iterator[str]:
    summary = sighting.summary
    yield f"{summary['host']}, pid {summary['pid']}"
    if sighting.presence != "live":
        yield f"last heard {_ago(sighting.age)}"
        return
    if summary["started_at"] is not None:
        yield f"up {span(summary['now'] - summary['started_at'])}"
    yield f"loop lag {span(summary['loop_lag'])}"
    if summary["leader"] is not None:
        yield "leader" if summary["leader"] else "not the leader"


def _print_notes(summary: Mapping[str, Any], *, stacks: bool) -> None:
    """Health's reasons, and then what health need not mention."""

    def note(text: str) -> None:
        click.echo(f"  - {plain(text)}")

    for reason in summary["health"]["reasons"]:
        note(reason)
    for task in summary["slow"]:
        took = span(summary["now"] - task["started_at"])
        note(f"Task {task['name']} is slow: {task['id']} has run for {took}.")
        if stacks and task.get("stack"):
            print_block(task["stack"])
    for name, need in summary.get("needs", {}).items():
        if not (need["ready"] or need["standby"]):
            note(f"Task {name} is not ready, and {need['waiting']} task(s) wait for it.")
    for name, queue in summary.get("subscribers", {}).items():
        if queue["dropped"] or queue["errors"]:
            counts = f"{queue['dropped']} event(s) dropped, {queue['errors']} error(s)"
            note(f"Subscriber {name}: {counts} since the process started.")


def _print_names(view: dict[str, Any], sightings: Sequence[Sighting]) -> None:
    if view["names"]:
        click.echo()
        headings = ["NAME", "OK/5MIN", "FAILED/5MIN", "MEDIAN", "LAST SUCCESS", "NOW"]
        print_table(headings, (_name_cells(name, view) for name in view["names"]))
    for sighting in sightings:
        shown = len(sighting.summary["names"])
        total = sighting.summary["names_total"]
        if sighting.presence == "live" and shown < total:
            where = f" at {plain(sighting.label)}" if len(sightings) > 1 else ""
            click.echo(f"{shown} of {total:,} names{where}; see --limit and --name.")


def _print_backlog(report: Mapping[str, Any], filters: Mapping[str, str]) -> None:
    if not (queue := report.get("queue")):
        return
    fields = ("failed", "due", "delayed", "running")
    rows = [
        [jobs["name"], *(f"{jobs[field]:,}" for field in fields)]
        for jobs in queue["names"]
        if any(jobs[field] for field in fields) and takes_name(filters, jobs["name"])
    ]
    if rows:
        click.echo()
        print_table(["STORED JOBS", "GAVE UP", "DUE", "DELAYED", "RUNNING"], rows)
        click.echo(f"Counted {_ago(report['now'] - queue['counted_at'])}; see taskglass queue.")


def _ago(seconds: float) -> str:
    return "just now" if seconds < 1 else f"{span(seconds)} ago"


def _count(count: int, complete: bool) -> str:
    """A lower bound ends in a plus."""
    return f"{count:,}" if complete else f"{count:,}+"


def _name_cells(name: dict[str, Any], view: dict[str, Any]) -> list[object]:
    counts = ((state, count) for state, count in name["states"].items() if count)
    states = ", ".join(f"{_count(count, name['complete'])} {state}" for state, count in counts)
    trouble = _TROUBLE.get(name["trouble"])
    complete = name["complete"] and view["attempts_complete"]
    failed = name["attempts"].get("failed", 0)
    return [
        name["name"],
        _count(name["attempts"].get("succeeded", 0), complete),
        Colored(_count(failed, complete), "red" if failed else None),
        None if name["median_duration"] is None else span(name["median_duration"]),
        _ago(view["now"] - name["last_success"]) if name["last_success"] else None,
        Colored("; ".join(filter(None, [trouble, states])) or "-", "red" if trouble else None),
    ]


def _print_task_list(
    answers: Sequence[Answer], sightings: Sequence[Sighting], *, several: bool
) -> None:
    click.echo()
    reports = [each.report for each in answers]
    shown = sum(len(report["tasks"]) for report in reports)
    active = sum(report["active"] for report in reports)
    unasked = (each for each in sightings if each.presence == "live" and not each.reachable)
    elsewhere = sum(each.summary["active"] for each in unasked)
    if shown:
        print_tasks(answers, several=several)
    elif not elsewhere:
        click.echo("No active task matches." if active else "No task is active.")
    if elsewhere:
        click.echo(f"{elsewhere:,} task(s) are in processes that cannot be asked from here.")
    if any(report["more_tasks"] for report in reports):
        matching = sum(report.get("tasks_total", report["active"]) for report in reports)
        which = "active" if matching == active else "matching"
        click.echo(f"{shown} of {matching:,} {which} tasks; see --limit and the filters.")


def _print_failures(view: dict[str, Any], *, several: bool, stacks: bool) -> None:
    if failures := view["failures"][: None if stacks else _FAILURES_SHOWN]:
        click.echo()
        first = 0 if several else 1
        print_table(
            ["PROCESS", "LAST FAILED", "NAME", "TIMES", "ERROR"][first:],
            (_failure_cells(failure, view)[first:] for failure in failures),
            blocks=[_stack(failure["event"]) for failure in failures if stacks],
            labels=[failure["event"].get("labels") for failure in failures],
        )


def _task_rows(answers: Sequence[Answer]) -> list[_Row]:
    """Each process has put its worst first, so they take turns."""
    placed = [
        (place, _Row(address.short, report["now"], task))
        for address, report in answers
        for place, task in enumerate(report["tasks"])
    ]
    return [row for _, row in sorted(placed, key=lambda each: each[0])]


def print_tasks(answers: Sequence[Answer], *, several: bool) -> None:
    """The table of tasks; for `several` processes, with a column that says whose each is."""
    rows = _task_rows(answers)
    first = 0 if several else 1
    print_table(
        ["PROCESS", "ID", "NAME", "SLOT", "STATE", "WHY"][first:],
        (_task_cells(row)[first:] for row in rows),
        labels=[row.data["labels"] for row in rows],
    )


def _task_cells(row: _Row) -> list[object]:
    task = row.data
    state = Colored(task["state"], _COLORS.get(task["state"]))
    return [row.process, task["id"], task["name"], task["slot"], state, task_words(task, row.now)]


def task_words(task: dict[str, Any], now: float) -> str:
    """Why a task is where it is, and until when."""
    why = [task["why"]]
    started_at = task["started_at"]
    next_start = task["next_start"]
    if started_at:
        remark = ", which is slow" if task["slow"] else ""
        why.append(f"for {span(now - started_at)}{remark}")
        if progress := task["progress"]:
            total = "" if progress["total"] is None else f" of {progress['total']:,}"
            why.append(f"{progress['done']:,}{total} done")
    if held_until := task.get("held_until"):
        what = _END_OF_A_HOLD[task["held_by"].partition(":")[0]]
        why.append(f"{what} in {span(held_until - now)}")
    elif next_start and next_start > now:
        what = "next run" if started_at else "next start"
        why.append(f"{what} in {span(next_start - now)}")
    elif next_start:
        what = "next run was due" if started_at else "due"
        why.append(f"{what} {_ago(now - next_start)}")
    if task["streak"] and (error := task["last_error"]):
        why.append(f"last error: {error['type']}: {error['message']}")
    return "; ".join(why)


def _failure_cells(failure: dict[str, Any], view: dict[str, Any]) -> list[object]:
    event = failure["event"]
    error = event.get("error")
    what = f"{error['type']}: {error['message']}" if error else event.get("detail")
    if limit := event.get("limit"):
        what = f"The breaker of limit {limit} opened."
    what = what or event.get("rejection") or event["kind"]
    latest, *others = failure["processes"]
    label = next(each["label"] for each in view["processes"] if each["id"] == latest)
    times = _count(failure["count"], failure["complete"])
    return [
        f"{label} and {len(others)} more" if others else label,
        _ago(view["now"] - event["time_ns"] / 1e9) if "time_ns" in event else None,
        event.get("task"),
        times,
        what,
    ]


def _stack(event: dict[str, Any]) -> str:
    return "\n".join(filter(None, [event.get("stack"), event.get("error", {}).get("traceback")]))

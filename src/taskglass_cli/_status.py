"""`taskglass status`: prints what the processes of a running service are doing."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

import click

from taskglass import State
from taskglass_cli._addresses import Address
from taskglass_cli._client import Answer, Answers, get, reading, service_parameters
from taskglass_cli._secrets import masker
from taskglass_cli._tables import Colored, plain, print_table, span
from taskglass_cli._values import label_filter

EXIT_DOWN = 3

_FAILURES_SHOWN = 10
_ACTIVE_STATES = [state.value for state in State if state is not State.FINISHED]
_COLORS = {"ok": "green", "down": "red", "abandoned": "red", "running": "cyan"}
_COLORS |= dict.fromkeys(["degraded", "backoff", "stopping"], "yellow")
_TROUBLE = {
    "dead": "ended by failure",
    "overdue": "overdue",
    "failing": "failing",
    "blocking": "blocks the loop",
    "slow": "slow",
}


class _Row(NamedTuple):
    """An entry of one of a report's lists, with who sent it and when."""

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
    **filters: object,
) -> None:
    """Print the health and the tasks of the processes whose status pages are at these addresses.

    An ADDRESS is a URL, host:port, a port on this machine, or a range of ports such as 9464-9467.
    The exit status is 3 if a process says that it is down, and 1 if a report is missing.
    """
    filters |= {f"label.{key}": value for key, value in labels.items()}
    answers = get(addresses, "status.json", filters, timeout)
    several = len(addresses) > 1
    with reading(answers):
        down = any(each.report["health"]["status"] == "down" for each in answers.found)
        if as_json and answers.found:
            print_json(answers, several=several)
        elif answers.found:
            _print_reports(answers.found, several=several, stacks=stacks)
    try:
        answers.fail_on_problems()
    except click.ClickException as error:
        if not down:
            raise
        error.show()
    if down:
        raise SystemExit(EXIT_DOWN)


def print_json(answers: Answers, *, several: bool) -> None:
    """A list of the answers, each with its `address`; or else the one report as it came."""
    listed = [{"address": address.url} | report for address, report in answers.found]
    data = listed if several else answers.found[0].report
    click.echo(json.dumps(masker.mask_data(data), indent=2))


def _rows(answers: Sequence[Answer], key: str) -> list[_Row]:
    """Each process has put its worst first, so they take turns."""
    placed = [
        (place, _Row(address.short, report["now"], data))
        for address, report in answers
        for place, data in enumerate(report[key])
    ]
    return [row for _, row in sorted(placed, key=lambda each: each[0])]


def _print_reports(answers: Sequence[Answer], *, several: bool, stacks: bool) -> None:
    for address, report in answers:
        _print_health(report, f"{address.short}: " if several else "")
    _print_names(answers)
    click.echo()
    reports = [each.report for each in answers]
    shown = sum(len(report["tasks"]) for report in reports)
    active = sum(report["active"] for report in reports)
    if shown:
        print_tasks(answers, several=several)
    else:
        click.echo("No active task matches." if active else "No task is active.")
    if any(report["more_tasks"] for report in reports):
        click.echo(f"{shown} of {active:,} active tasks; see --limit and the filters.")
    if failures := _rows(answers, "failures")[: None if stacks else _FAILURES_SHOWN]:
        click.echo()
        first = 0 if several else 1
        print_table(
            ["PROCESS", "LAST FAILED", "NAME", "TIMES", "ERROR"][first:],
            (_failure_cells(row)[first:] for row in failures),
            blocks=[_stack(row.data["event"]) for row in failures if stacks],
            labels=[row.data["event"].get("labels") for row in failures],
        )


def _print_health(report: dict[str, Any], prefix: str) -> None:
    now = report["now"]
    health = report["health"]
    verdict = click.style(plain(health["status"]), fg=_COLORS.get(health["status"]), bold=True)
    origin = f"{report['host']}, pid {report['pid']}, up {span(now - report['started_at'])}"
    origin += f", loop lag {span(report['loop_lag'])}"
    origin += {None: "", True: ", leader", False: ", not the leader"}[report["leader"]]
    click.echo(f"{plain(prefix + report['supervisor'])}: {verdict} ({plain(origin)})")
    for note in [*health["reasons"], *_notes(report)]:
        click.echo(f"  - {plain(note)}")


def _notes(report: dict[str, Any]) -> Iterator[str]:
    """What health need not mention."""
    for task in report["slow"]:
        took = span(report["now"] - task["started_at"])
        yield f"Task {task['name']} is slow: {task['id']} has run for {took}."
    for name, need in report["needs"].items():
        if not (need["ready"] or need["standby"]):
            yield f"Task {name} is not ready, and {need['waiting']} task(s) wait for it."
    for name, queue in report["subscribers"].items():
        if queue["dropped"] or queue["errors"]:
            counts = f"{queue['dropped']} event(s) dropped, {queue['errors']} error(s)"
            yield f"Subscriber {name}: {counts} since the process started."


def _print_names(answers: Sequence[Answer]) -> None:
    by_name: dict[str, list[_Row]] = {}
    for row in _rows(answers, "names"):
        by_name.setdefault(row.data["name"], []).append(row)
    if by_name:
        click.echo()
        headings = ["NAME", "OK/5MIN", "FAILED/5MIN", "MEDIAN", "LAST SUCCESS", "NOW"]
        print_table(headings, map(_name_cells, by_name.values()))
    for address, report in answers:
        if (shown := len(report["names"])) < report["names_total"]:
            where = f" at {plain(address.short)}" if len(answers) > 1 else ""
            click.echo(
                f"{shown} of {report['names_total']:,} names{where}; see --limit and --name."
            )


def _ago(seconds: float) -> str:
    return "just now" if seconds < 1 else f"{span(seconds)} ago"


def _name_cells(rows: list[_Row]) -> list[object]:
    """One name, added up over the processes."""
    names = [row.data for row in rows]
    attempts = sum((Counter(name["attempts"]) for name in names), Counter[str]())
    counts = sum((Counter(name["states"]) for name in names), Counter[str]())
    states = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    labels = [words for kind, words in _TROUBLE.items() if any(n["trouble"] == kind for n in names)]
    durations = [seconds for name in names for seconds, _ in name["durations"]]
    ages = [row.now - row.data["last_success"] for row in rows if row.data["last_success"]]
    return [
        names[0]["name"],
        attempts["succeeded"],
        Colored(str(attempts["failed"]), "red" if attempts["failed"] else None),
        span(median(durations)) if durations else None,
        _ago(min(ages)) if ages else None,
        Colored("; ".join(filter(None, [*labels, states])) or "-", "red" if labels else None),
    ]


def print_tasks(answers: Sequence[Answer], *, several: bool) -> None:
    """The table of tasks; for `several` processes, with a column that says whose each is."""
    rows = _rows(answers, "tasks")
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
    if next_start and next_start > now:
        what = "next run" if started_at else "next start"
        why.append(f"{what} in {span(next_start - now)}")
    elif next_start:
        what = "next run was due" if started_at else "due"
        why.append(f"{what} {_ago(now - next_start)}")
    if task["streak"] and (error := task["last_error"]):
        why.append(f"last error: {error['type']}: {error['message']}")
    return "; ".join(why)


def _failure_cells(row: _Row) -> list[object]:
    event = row.data["event"]
    error = event.get("error")
    what = f"{error['type']}: {error['message']}" if error else event.get("detail")
    if limit := event.get("limit"):
        what = f"The breaker of limit {limit} opened."
    what = what or event.get("rejection") or event["kind"]
    age = _ago(row.now - event["time_ns"] / 1e9)
    return [row.process, age, event.get("task"), row.data["count"], what]


def _stack(event: dict[str, Any]) -> str:
    return "\n".join(filter(None, [event.get("stack"), event.get("error", {}).get("traceback")]))

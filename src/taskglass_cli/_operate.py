"""`taskglass stack`, and the commands that act on the tasks of a running service."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, TextIO

import click

from taskglass_cli._addresses import Address
from taskglass_cli._client import (
    Answer,
    Answers,
    get,
    get_from_others,
    other_processes,
    post,
    reading,
    service_parameters,
)
from taskglass_cli._status import print_json, print_tasks, task_words
from taskglass_cli._tables import Colored, plain, print_block, print_table
from taskglass_status import TOKEN_VARIABLE

_LISTED = 10  # Tasks of each process, when a name is ambiguous.
_TASKS_A_SECOND = 1_000  # An action's pace on a busy machine, where an idle one cancels 7,000.
_NO_FRAME = "No frame to show: it is in native code, or its process does not answer."
_OTHERS_NOT_ASKED = (
    "Other processes cannot be asked from there: taskglass status --stacks prints their slow"
    " attempts, and taskglass queue steers stored jobs."
)
_ARGUMENTS = """TASK is an id or a name. An ADDRESS is a URL, host:port, a port on this machine,
or a range of ports such as 9464-9467."""


def _look_up(
    task: str, addresses: list[Address], limit: int, timeout: float, *, to_act: bool
) -> Answers:
    """The answers of the processes that have the task.

    An action by name reaches only the given addresses. Otherwise the whole service is searched.
    """
    if not task.strip():
        raise click.BadParameter("give the id of a task, or a name.", param_hint="TASK")
    query = {"task": task, "limit": limit}
    answers = get(addresses, "tasks.json", query, timeout)
    advice = "taskglass status lists them."
    with reading(answers):
        if not (to_act and any(each.report["tasks"] for each in answers.found)):
            others = other_processes(answers, timeout)
            more = get_from_others(others, "tasks.json", query, timeout)
            if sum(each.presence == "live" for each in others.values()) > len(more.found):
                advice = _OTHERS_NOT_ASKED
            found = [each for each in more.found if not to_act or _has_id(each, task)]
            answers = answers.joined(more._replace(found=found))
        holders = [each for each in answers.found if each.report["tasks"]]
    if answers.found and not holders:
        where = ", ".join(each.address.short for each in answers.found)
        answers.problems.append(f"No active task at {where} has the id or name {task!r}. {advice}")
    if not holders:
        answers.fail_on_problems()
    return Answers(holders, answers.problems)


def _has_id(answer: Answer, task: str) -> bool:
    return any(each["id"] == task for each in answer.report["tasks"])


@click.command(short_help="Print where a running task is now.", epilog=_ARGUMENTS)
@click.argument("task")
@service_parameters
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 1000),
    default=10,
    show_default=True,
    help="The most tasks of each process.",
)
def stack(task: str, addresses: list[Address], limit: int, as_json: bool, timeout: float) -> None:
    """Print the live stack of each task with this id or name. It needs no token."""
    answers = _look_up(task, addresses, limit, timeout, to_act=False)
    with reading(answers):
        if as_json:
            print_json(answers)
        else:
            for address, report in answers.found:
                _print_stacks(address, report)
    answers.fail_on_problems()


def _print_stacks(address: Address, report: dict[str, Any]) -> None:
    for task in report["tasks"]:
        slot = f", slot {task['slot']}" if task["slot"] else ""
        where = f"{address.short}, pid {report['pid']}{slot}"
        click.secho(plain(f"{task['name']} {task['id']} ({where}): {task['state']}"), bold=True)
        click.echo(f"  {plain(task_words(task, report['now']))}")
        if task["stack"] is not None:
            print_block(task["stack"] or _NO_FRAME)
        click.echo()
    if (more := report["matched"] + report["abandoned"] - len(report["tasks"])) > 0:
        click.echo(plain(f"{more:,} more at {address.short}; see --limit."))


def _token(file: TextIO | None) -> str:
    """Never an option's value, which other users could read in the list of processes."""
    token = file.read(4_096) if file else os.environ.get(TOKEN_VARIABLE)
    if not token and not file and sys.stdin is not None and sys.stdin.isatty():
        token = click.prompt("Control token", hide_input=True, err=True)
    token = (token or "").strip()
    if not re.fullmatch("[!-~]+", token):
        raise click.UsageError(
            f"Give the service's control token, on one line, in {TOKEN_VARIABLE} or --token-file."
        )
    return token


def _with_attempts(holders: Answers) -> Answers:
    """Only a running attempt can be canceled, so a singleton's standbys are no other matches."""
    found = []
    for address, report in holders.found:
        active = report["tasks"][: report["matched"]]  # Those that run come first.
        running = [task for task in active if task["state"] in ("running", "stopping")]
        if running:
            matched = report["matched"] if len(running) == len(active) else len(running)
            found.append(Answer(address, report | {"tasks": running, "matched": matched}))
    return holders._replace(found=found or holders.found)


def _refuse_ambiguity(task: str, holders: Answers, *, as_json: bool) -> None:
    matched = sum(each.report["matched"] for each in holders.found)
    if matched > 1:
        if as_json:
            print_json(holders)
        else:
            print_tasks(holders.found, several=True)
        holders.problems.append(
            f"{matched:,} tasks have the name {task!r}, so none was canceled."
            " Give the id of one, or add --all."
        )
    elif holders.found[0].report["tasks"][0]["id"] == task:  # No other process can have it.
        return
    elif holders.problems:
        holders.problems.append(
            "Nothing was canceled, since a process that did not answer may have that name too."
            " Give the task's id, or add --all."
        )
    holders.fail_on_problems()


def _act(
    action: str,
    task: str,
    addresses: list[Address],
    token_file: TextIO | None,
    as_json: bool,
    timeout: float,
    everyone: bool = True,
) -> None:
    holders = _look_up(task, addresses, _LISTED, timeout, to_act=True)
    with reading(holders):
        holders = holders._replace(found=[each for each in holders.found if each.report["matched"]])
        if not holders.found:
            holders.problems.append(
                f"Task {task!r} has ended. Its code was abandoned, and runs until it returns or its"
                " process ends."
            )
            holders.fail_on_problems()
        if not any(each.report["control"] for each in holders.found):
            raise click.ClickException(
                f"Control is off in that service. Start it with {TOKEN_VARIABLE} set."
            )
        if not everyone:
            holders = _with_attempts(holders) if action == "cancel-attempt" else holders
            _refuse_ambiguity(task, holders, as_json=as_json)
            task = holders.found[0].report["tasks"][0]["id"]  # Not one that has come since.
    # In the query, since a proxy would turn a path's "a//b" into another task's name.
    query = {"task": task, "all": "true"}
    reached = [each.address for each in holders.found]
    timeout += max(each.report["matched"] for each in holders.found) // _TASKS_A_SECOND
    done = post(reached, f"tasks/{action}", query, token=_token(token_file), timeout=timeout)
    with reading(done):
        if as_json:
            print_json(done)
        elif done.found:
            _print_results(done)
    Answers([], holders.problems + done.problems).fail_on_problems()


def _print_results(done: Answers) -> None:
    print_table(
        ["PROCESS", "ID", "NAME", "SLOT", "RESULT"],
        (
            [address.short, task["id"], task["name"], task["slot"], _result_cell(task)]
            for address, report in done.found
            for task in report["tasks"]
        ),
    )
    changed = sum(each.report["changed"] for each in done.found)
    matched = sum(each.report["matched"] for each in done.found)
    click.echo(f"{changed:,} of {matched:,} task(s) changed, in {len(done.found)} process(es).")


def _result_cell(task: dict[str, Any]) -> Colored:
    return Colored(task["result"], "green" if task["changed"] else "yellow")


_token_file = click.option(
    "--token-file",
    type=click.File(errors="replace"),
    help=f"A file with the control token, in place of {TOKEN_VARIABLE}.",
)


@click.command(short_help="Cancel a task of a running service.", epilog=_ARGUMENTS)
@click.argument("task")
@service_parameters
@click.option("--all", "everyone", is_flag=True, help="Cancel every task that has the name.")
@click.option("--attempt", is_flag=True, help="Stop only a long-lived task's running attempt.")
@_token_file
def cancel(attempt: bool, **given: Any) -> None:
    """End a task, with no more retries or runs. A name that several tasks have needs --all."""
    _act("cancel-attempt" if attempt else "cancel", **given)


def _steering_command(action: str, summary: str, rest: str) -> click.Command:
    @click.command(action, short_help=summary, help=f"{summary} {rest}", epilog=_ARGUMENTS)
    @click.argument("task")
    @service_parameters
    @_token_file
    def command(**given: Any) -> None:
        _act(action, **given)

    return command


COMMANDS = (
    stack,
    cancel,
    _steering_command("pause", "Hold a task's next attempt.", "A running attempt goes on."),
    _steering_command("resume", "Undo a pause.", "The next attempt starts when it is due."),
    _steering_command("run-now", "Start a task's next attempt now.", "A schedule keeps its ticks."),
)

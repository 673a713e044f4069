"""Asks the status pages of several processes at once."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import click

from taskglass_cli._addresses import Address, addresses_in
from taskglass_cli._tables import plain
from taskglass_cli._values import duration, together
from taskglass_status import FORMAT_VERSION, Sighting

_MAX_BYTES = 64 * 2**20
_MAX_TIMEOUT = 3_600
_AT_ONCE = 32
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Answer(NamedTuple):
    """What one process said."""

    address: Address
    report: dict[str, Any]


class Answers(NamedTuple):
    """Those that came, and a sentence for each that should have and did not."""

    found: list[Answer]
    problems: list[str]

    def joined(self, other: Answers) -> Answers:
        """These and the other's."""
        return Answers(self.found + other.found, self.problems + other.problems)

    def fail_on_problems(self) -> None:
        """End the command with status 1 if there are any."""
        if self.problems:
            raise click.ClickException("\n       ".join(map(plain, self.problems)))


class _Problem(NamedTuple):
    text: str
    nobody_listens: bool = False
    not_found: bool = False


def _checked_timeout(context: click.Context, option: click.Parameter, text: str) -> float:
    seconds = duration(context, option, text) or 0
    if not 0 < seconds <= _MAX_TIMEOUT:
        raise click.BadParameter("it must be above 0 and at most an hour.")
    return seconds


service_parameters = together(
    click.argument(
        "addresses",
        nargs=-1,
        metavar="[ADDRESS]...",
        callback=lambda _context, _argument, texts: addresses_in(texts),
    ),
    click.option("--json", "as_json", is_flag=True, help="Print the answers as JSON."),
    click.option(
        "--timeout",
        callback=_checked_timeout,
        metavar="DURATION",
        default="10s",
        show_default=True,
        help="How long to wait for each process.",
    ),
)
"""What every command that asks a running service takes: `addresses`, `timeout`, `as_json`."""


def get(
    addresses: Sequence[Address], path: str, query: Mapping[str, object], timeout: float
) -> Answers:
    """Ask each process. One that has several of the addresses counts once."""
    results = _ask_all(addresses, path, query, token=None, timeout=timeout)
    processes: dict[str, Answer] = {}
    problems = []
    for address, result in zip(addresses, results, strict=True):
        if isinstance(result, Answer):
            who = [result.report.get(key) for key in ("host", "pid", "supervisor", "started_at")]
            processes.setdefault(repr(who), result)
        elif not (result.nobody_listens and address.in_range):
            problems.append(result.text)
    if not (processes or problems):
        problems.append(
            f"Nothing listens from {addresses[0].url} to {addresses[-1].url}."
            " Is the service running, with a StatusServer on those ports?"
        )
    return Answers(list(processes.values()), problems)


def other_processes(answers: Answers, timeout: float) -> dict[Address, Sighting]:
    """The rest of the services that these answered for. Any problem is added to theirs."""
    asked = {report.get("process") for _, report in answers.found}
    covered = set()
    others = {}
    for address, report in answers.found:
        if not report.get("has_peers") or report["process"] in covered:
            continue
        result = _ask(address, "processes.json", token=None, timeout=timeout)
        if isinstance(result, _Problem):
            answers.problems.append(result.text)
            continue
        if trouble := result.report.get("trouble"):
            answers.problems.append(trouble)
        for listed in result.report["processes"]:
            sighting = Sighting(**{field: listed[field] for field in Sighting._fields})
            process = sighting.summary["process"]
            if process not in asked and process not in covered:
                relay = address.relay_to(process, sighting.label)
                others[relay] = sighting._replace(label=relay.short)
            covered.add(process)
    return others


def get_from_others(
    others: Mapping[Address, Sighting], path: str, query: Mapping[str, object], timeout: float
) -> Answers:
    """Ask those that can be reached. One that is silent is a problem."""
    reachable = [address for address, sighting in others.items() if sighting.reachable]
    answers = Answers([], [])
    for result in _ask_all(reachable, path, query, token=None, timeout=timeout):
        if isinstance(result, Answer):
            answers.found.append(result)
        elif not result.not_found:  # A load balancer chose another replica. Its summary will do.
            answers.problems.append(result.text)
    for sighting in others.values():
        if sighting.presence == "silent":
            answers.problems.append(f"Process {sighting.label} has fallen silent.")
    return answers


def post(
    addresses: Sequence[Address], path: str, query: Mapping[str, object], token: str, timeout: float
) -> Answers:
    """Send each process an action."""
    results = _ask_all(addresses, path, query, token=token, timeout=timeout)
    problems = [each.text for each in results if isinstance(each, _Problem)]
    return Answers([each for each in results if isinstance(each, Answer)], problems)


@contextmanager
def reading(answers: Answers) -> Iterator[None]:
    """Around the code that reads reports, which another kind of server may have sent."""
    try:
        yield
    except _MALFORMED:
        urls = " or ".join(each.address.url for each in answers.found)
        raise click.ClickException(plain(_not_ours(urls))) from None


def _not_ours(url: str) -> str:
    return f"{url} answered, but not as a Taskglass status page. Check the port and the path."


def _ask_all(
    addresses: Sequence[Address],
    path: str,
    query: Mapping[str, object],
    token: str | None,
    timeout: float,
) -> list[Answer | _Problem]:
    given = {key: value for key, value in query.items() if value is not None}
    path = f"{path}?{urlencode(given, errors='backslashreplace')}"
    if len(addresses) == 1:  # On this thread, which Ctrl-C can interrupt.
        return [_ask(addresses[0], path, token, timeout)]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        asked = [
            pool.submit(_ask, address, path, token=token, timeout=timeout) for address in addresses
        ]
        return [each.result() for each in asked]


def _ask(address: Address, path: str, token: str | None, timeout: float) -> Answer | _Problem:
    url = address.url
    request = Request(f"{url}/{path}", method="GET" if token is None else "POST")
    authorization = address.login if token is None else f"Bearer {token}"
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    local = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")
    opener = build_opener(ProxyHandler({} if local else None))  # A proxy's loopback is not ours.
    try:
        with opener.open(request, timeout=timeout) as response:
            report = json.loads(response.read(_MAX_BYTES))
        if report["format"] == FORMAT_VERSION:
            return Answer(address, report)
        return _Problem(
            f"{url} reports in format {report['format']}, and this command knows format"
            f" {FORMAT_VERSION}. Use the service's own release of Taskglass."
        )
    except HTTPError as error:
        text = f"{url} answered {error.code} {error.reason}. {_explanation(error)}"
        return _Problem(text, not_found=error.code == HTTPStatus.NOT_FOUND)
    except (OSError, HTTPException, UnicodeEncodeError) as error:
        reason = getattr(error, "reason", error)
        refused = isinstance(reason, ConnectionRefusedError)
        advice = "Is the service running, with a StatusServer on that port?"
        if token is not None and not refused:
            advice = "The action may or may not have happened."
        return _Problem(f"No answer from {url}: {reason}. {advice}", refused)
    except _MALFORMED:
        return _Problem(_not_ours(url))


def _explanation(error: HTTPError) -> str:
    with error:
        if error.code == 401 and "taskglass" not in error.headers.get("WWW-Authenticate", ""):
            return (
                "A login in front of it refused. Give user:password@ in the address; for actions,"
                " which carry the control token in its place, that login must let POST through."
            )
        is_text = error.headers.get_content_type() in ("text/plain", "application/json")
        try:
            said = error.read(300).decode(errors="replace").strip() if is_text else ""
        except (OSError, HTTPException):
            said = ""
    return said or "Check the port and the path."

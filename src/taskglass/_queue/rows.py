"""How ids, labels, errors and progress are written in a row, and read back."""

import json
import os
import re
from collections.abc import Callable, Mapping
from math import isfinite
from typing import Any, NamedTuple, TypeVar

from taskglass._model.declare import checks
from taskglass._model.report.events import ErrorInfo, Progress

_R = TypeVar("_R")

_ID = re.compile(r"([1-9][0-9]{0,17})-([0-9a-f]{16})")


class JobKey(NamedTuple):
    """The token keeps an id from being guessed, and from naming another job in a new database."""

    number: int
    token: str

    def __str__(self) -> str:
        return f"{self.number}-{self.token}"


def new_token() -> str:
    return os.urandom(8).hex()


def read_id(job_id: object) -> JobKey | None:
    """`None` for a text that is no job's id, such as one from a URL."""
    if not isinstance(job_id, str):
        raise checks.wrong("job_id", job_id, "the string that enqueue() returned")
    match = _ID.fullmatch(job_id.strip())
    return JobKey(int(match[1]), match[2]) if match else None


def write_labels(labels: Mapping[str, str] | None) -> str | None:
    return json.dumps(dict(labels)) if labels else None


def read_labels(text: str | None) -> Mapping[str, str] | None:
    return read_json(text, lambda data: checks.labels("labels", data))


def read_costs(text: str | None) -> dict[str, int] | None:
    return read_json(
        text, lambda data: {name: checks.whole("cost", data[name], least=0) for name in {**data}}
    )


def write_error(error: ErrorInfo | None) -> str | None:
    return None if error is None else json.dumps(error._asdict())


def read_error(text: str | None) -> ErrorInfo | None:
    return read_json(text, lambda data: ErrorInfo(*(str(data[each]) for each in ErrorInfo._fields)))


def write_progress(progress: Progress | None) -> str | None:
    if progress is None:
        return None
    return json.dumps(progress._asdict() | {"fields": dict(progress.fields)})


def read_progress(text: str | None) -> Progress | None:
    return read_json(text, _progress_of)


def _progress_of(data: Any) -> Progress:
    total = data["total"]
    fields = data["fields"]
    if not all(each is None or isinstance(each, str) or isfinite(each) for each in fields.values()):
        raise ValueError
    return Progress(number(data["done"]), None if total is None else number(total), fields)


def read_names(text: str | None) -> frozenset[str]:
    """Those of the jobs that a process runs."""
    names = read_json(text, lambda data: frozenset(checks.label("name", each) for each in data))
    return names or frozenset()


def number(value: Any) -> Any:
    """For the `build` of `read_json`: raises unless it is a finite number that fits 64 bits."""
    if not -(2**63) <= value <= 2**63:
        raise ValueError
    return value


def read_json(text: str | None, build: Callable[[Any], _R]) -> _R | None:
    """A column that somebody has damaged reads as empty, so that its job can still be handled."""
    try:
        return None if text is None else build(json.loads(text))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        return None

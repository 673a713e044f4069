"""The stored format: one JSON object for each singleton. Every time in it is in Unix seconds."""

import json
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from taskglass._engine.dispatch.position import Position
from taskglass._singletons.leaders.assignment import Rank

VERSION = 1

_EARLIEST_TIME = -86_400  # A replayed tick may be at the start of 1970, in any zone.
_LATEST_TIME = 250e9  # Near the year 9999, past which there is no datetime.
_LARGEST_COUNT = 2**53

Options: TypeAlias = dict[str, Any]  # The keywords of `update()`, with values as in JSON.
Edits: TypeAlias = Mapping[str, list[Any]]  # For each keyword, the spec's value and the new one.


class Record(NamedTuple):
    """Only its `owner` writes the position. Any process may steer it, or bid for it."""

    name: str
    position: Position = Position()
    owner: str | None = None
    running: bool = False
    """The claim: while this is true and the owner's process lives, nobody takes the record."""
    paused: bool = False
    skip_to: float | None = None
    """Earlier ticks are neither run nor counted: they fell in a pause, or are counted already."""
    saved_at: float | None = None
    unused_since: float | None = None
    assignee: str | None = None
    """The task that is to run, while its process lives. It becomes the owner after any claim."""
    rank: Rank | None = None
    leaving: bool = False
    """The owner only finishes its run, and leaves it to the assignee to count missed ticks."""
    edits: Edits = MappingProxyType({})
    version: int = VERSION


def _is_time(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and _EARLIEST_TIME < value < _LATEST_TIME)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < _LARGEST_COUNT


def _is_flag(value: Any) -> bool:
    return type(value) is bool


def _is_text(value: Any) -> bool:
    return value is None or type(value) is str


def _is_owner(value: Any) -> bool:
    return value is None or (type(value) is str and bool(re.fullmatch(r"[!-.0-~]+/\d+", value)))


def _is_rank(value: Any) -> bool:
    return type(value) is list and [type(each) for each in value] == [bool, int, bool]


def _is_edits(value: Any) -> bool:
    return type(value) is dict and all(type(v) is list and len(v) == 2 for v in value.values())


_CHECKS = {  # Any other field is a time.
    "version": _is_count,
    "name": _is_text,
    "owner": _is_owner,
    "running": _is_flag,
    "paused": _is_flag,
    "assignee": _is_owner,
    "rank": _is_rank,
    "leaving": _is_flag,
    "edits": _is_edits,
    "schedule": _is_text,
    "cut_short": _is_flag,
    "retries": _is_count,
    "streak": _is_count,
}
_OPTIONAL = ("assignee", "rank", "leaving", "edits")  # Left out when they are empty.
_OWN_FIELDS = [name for name in Record._fields if name != "position"]


def encode(record: Record) -> str:
    """The record as one line of ASCII."""
    fields = {"version": record.version} | {name: getattr(record, name) for name in _OWN_FIELDS}
    kept = {name: value for name, value in fields.items() if value or name not in _OPTIONAL}
    return json.dumps(kept | record.position._asdict())


def decode(text: str) -> Record | None:
    """The record, or `None` if it is damaged. Of a newer one, only its version."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or not _is_count(version := fields.get("version", "")):
        return None
    if version > VERSION:
        return Record(name="", version=version)
    for name in (*_OWN_FIELDS, *Position._fields):
        valid = _CHECKS.get(name, _is_time)(fields[name]) if name in fields else name in _OPTIONAL
        if not valid:
            return None
    if "rank" in fields:
        fields["rank"] = Rank(*fields["rank"])
    position = Position._make(fields[name] for name in Position._fields)
    return Record(position=position, **{key: fields[key] for key in _OWN_FIELDS if key in fields})


def process_of(owner: str) -> str:
    """An owner is a process, a slash, and the number of a task in it."""
    return owner.rpartition("/")[0]


def safe_name(text: str, most: int) -> str:
    """The start of `text`, in characters that need no quoting in a file's or a table's name."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower())[:most]

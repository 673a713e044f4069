"""The stored format: one JSON object for each singleton. Every time in it is in Unix seconds."""

import json
import re
from typing import Any, NamedTuple

from taskglass._engine.dispatch.position import Position

VERSION = 1

_EARLIEST_TIME = -86_400  # A replayed tick may be at the start of 1970, in any zone.
_LATEST_TIME = 250e9  # Near the year 9999, past which there is no datetime.
_LARGEST_COUNT = 2**53


class Record(NamedTuple):
    """Only its `owner` writes the position. Any process may pause it, or move `skip_to`."""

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


# These keep their meaning in every version, so that a release that is rolled back still sees them.
_IN_ALL_VERSIONS = {"name": _is_text, "owner": _is_owner, "running": _is_flag, "paused": _is_flag}
_CHECKS = (
    _IN_ALL_VERSIONS
    | {"schedule": _is_text, "cut_short": _is_flag}
    | dict.fromkeys(("version", "retries", "streak"), _is_count)
)


def encode(record: Record) -> str:
    """The record as one line of ASCII."""
    fields = record._asdict()
    position = fields.pop("position")._asdict()
    return json.dumps({"version": fields.pop("version")} | fields | position)


def decode(text: str) -> Record | None:
    """The record, or `None` if it is damaged. Of a newer one, only what all versions share."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or not _is_count(version := fields.get("version", "")):
        return None
    if version > VERSION:
        shared = {
            k: fields[k] for k, ok in _IN_ALL_VERSIONS.items() if k in fields and ok(fields[k])
        }
        return Record(**{"name": "", **shared}, version=version)
    own = [name for name in Record._fields if name != "position"]
    for name in (*own, *Position._fields):
        if name not in fields or not _CHECKS.get(name, _is_time)(fields[name]):
            return None
    position = Position._make(fields[name] for name in Position._fields)
    return Record(position=position, **{name: fields[name] for name in own})


def process_of(owner: str) -> str:
    """An owner is a process, a slash, and the number of a task in it."""
    return owner.rpartition("/")[0]


def safe_name(text: str, most: int) -> str:
    """The start of `text`, in characters that need no quoting in a file's or a table's name."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower())[:most]

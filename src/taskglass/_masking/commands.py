"""Finds passwords that only their place in a command marks: a program's or SQL's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from taskglass._masking.values import BARE_VALUE, Span, compiled, value_at

_NEXT_ARGUMENT: Final = r"(?:['\"], ?| ++)"
_SHORT_OPTIONS: Final = {
    r"\b(?:mysql|mariadb)": r"-p(?=[^\s'\"]|['\"][^\s,\]])",
    r"\b(?:sshpass|login|mongo[a-z]{0,7})\b": rf"-p{_NEXT_ARGUMENT}",
    r"\bredis-cli\b": rf"-a{_NEXT_ARGUMENT}",
    r"\bcurl\b": rf"(?:-u|--user){_NEXT_ARGUMENT}['\"]?[^\s:]{{0,100}}+:",
}


def short_options(text: str) -> Iterator[Span]:
    """A one-letter option holds a password only for certain programs."""
    for program, option in _SHORT_OPTIONS.items():
        at = 0
        while command := compiled(rf"{program}[^\n]*").search(text, at):
            at = command.start()
            while found := compiled(rf"(?<=[ '\"]){option}").search(text, at, command.end()):
                start, at = value_at(text, found.end(), BARE_VALUE)
                yield start, at
            at = max(at, command.end())

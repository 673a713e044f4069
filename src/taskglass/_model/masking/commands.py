"""Finds passwords that only their place in a command marks: a program's or SQL's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from taskglass._model.masking.values import BARE_VALUE, Span, compiled, value_at

_NEXT_ARGUMENT: Final = r"(?:['\"], ?| ++)"
# The command has an option next, or after a host. A sentence such as "login failed: ..." has not.
_LOGIN: Final = rf"login(?=(?:{_NEXT_ARGUMENT}['\"]?[^\s'\"]{{1,200}}+)?{_NEXT_ARGUMENT}['\"]?-)"
_SHORT_OPTIONS: Final = {
    r"\b(?:mysql|mariadb)": r"-p(?=[^\s'\"]|['\"][^\s,\]])",
    rf"\b(?:sshpass|{_LOGIN}|mongo[a-z]{{0,7}})\b": rf"-p{_NEXT_ARGUMENT}",
    r"\bredis-cli\b": rf"-a{_NEXT_ARGUMENT}",
    r"(?i:\b(?:sqlcmd|bcp|[io]sql)\b)": rf"-P{_NEXT_ARGUMENT}?+",
    r"\bcurl\b": rf"(?:-u|--user){_NEXT_ARGUMENT}['\"]?[^\s:]{{0,100}}+:",
}
# MySQL's and Oracle's IDENTIFIED BY, and the forms of PASSWORD that `named` does not know.
_SQL: Final = (
    r"(?i)\b(?:(?P<identified>identified\s++(?:(?:with|via)\s++[^\s]{1,60}+\s++)?(?:by|as|using)\s++)"
    r"(?:(?:password|values)\s*+\(?)?"
    r"|password(?:\s++for\s++[^\s=]{1,200}+\s*+=\s*+(?:password\()?|\((?-i:(?<=[A-Z]\())|\s++))"
)
_STATEMENT: Final = r"(?i)\b(?:(?:alter|create)\s++(?:user|role)|grant|connect\s++to)\s"
_OLD_PASSWORD: Final = r"(?i)\\{0,7}+['\"]?\s++replace\s++"
_DOLLAR_QUOTED: Final = r"(\$\w{0,60}+\$)((?:(?!\1)[^\n])*+)"
_STATEMENT_LENGTH: Final = 200  # Before its password.


def sql_passwords(text: str) -> Iterator[Span]:
    at = 0
    while clause := compiled(_SQL).search(text, at):
        at = clause.end()
        identified = clause["identified"]
        if identified and not _is_a_statement(text, clause.start()):
            continue
        is_bare = identified and not text.startswith("RANDOM ", at)
        if quoted := compiled(_DOLLAR_QUOTED).match(text, at):
            yield quoted.span(2)
            at = quoted.end()
        elif is_bare or compiled(r"\\{0,7}+'").match(text, at):
            start, at = value_at(text, at, BARE_VALUE)
            yield start, at
            if old := compiled(_OLD_PASSWORD).match(text, at):
                start, at = value_at(text, old.end(), BARE_VALUE)
                yield start, at


def _is_a_statement(text: str, at: int) -> bool:
    """Tells SQL from "a row identified by 'id'"."""
    before = compiled(_STATEMENT).search(text, max(at - _STATEMENT_LENGTH, 0), at)
    return before is not None or text.startswith("ID", at)


def has_an_option(text: str) -> bool:
    """Whether a word begins with a hyphen. Most stacks have others, as in "site-packages"."""
    return "-" in text and (" -" in text or "'-" in text or '"-' in text)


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

"""What the rules share: where a value ends, and what is no value."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Final, TypeAlias

Span: TypeAlias = tuple[int, int]
CUT: Final = "…"
CLOSERS: Final = "'\"`,;:.)]}>\\"  # At the end of a value, these belong to the text around it.
NOT_A_VALUE: Final = (
    r"(?i)(?:none|null|nil|true|false|undefined|a|an|and|are|argument|auth|authentication|cannot"
    r"|could|credentials|empty|error|expired|failed|field|flag|for|has|header|in|invalid|is|missing"
    r"|must|no|not|of|option|or|permission|required|scheme|the|to|tokens?|too|unable|was|with)"
    r"(?=[,.:;)\]}'\"]{0,4}(?:\s|\Z))"
)
PLACEHOLDER: Final = (
    r"(?:\$?\{[a-zA-Z_.]{0,40}\}|<[a-zA-Z_-]{1,40}>|%(?:\([a-z_]{1,40}\))?[sr])"
    r"(?!\.?[^\s'\"&;,@/).])"
)
# Letters and digits mixed as no word has them.
NOT_A_WORD: Final = r"[^\s=]{0,40}?(?:[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]|\d{6})"
OPENING_QUOTE: Final = r"(?:[bBrRuUf]{1,2}|[EN]|[A-Z]\w{0,40}+\(b?)?(\\{0,7})('''|\"\"\"|['\"])"
# It ends at a space, at the next field of a DSN, or at a quote that closes an item.
BARE_VALUE: Final = r"\s|[;&,](?=[A-Za-z][\w ]{0,30}+=)|['\"](?=[,:)\]}])"
LINE_VALUE: Final = r"[\r\n]|['\"](?=[,:)\]}])"
_LONGEST_OVERRUN: Final = 60
# Compiled on first use, to keep `import taskglass` quick.
compiled: Final[Callable[[str], re.Pattern[str]]] = cache(re.compile)


def value_at(text: str, start: int, ending: str) -> Span:
    """The span of a value. A quote or a bracket that is never closed was cut, and runs on."""
    if quote := compiled(OPENING_QUOTE).match(text, start):
        return quote.end(), _closing_quote(text, quote)
    inner = _closing_bracket(text, start) if text.startswith(("(", "[", "{"), start) else start
    found = compiled(ending).search(text, inner)
    rest = text[inner : found.start() if found else len(text)]
    return start, inner + len(rest.rstrip(CLOSERS + CUT))


def resume_at(start: int, end: int) -> int:
    """Where to look for the next secret. This value may have run on into that one's name."""
    return max(start, end - _LONGEST_OVERRUN)


def _closing_quote(text: str, opening: re.Match[str]) -> int:
    # A quote inside has more backslashes. Their number tells no more, since a repr around the text
    # may double them and leave the quotes alone. So a value that ends in a backslash runs on.
    escapes = len(opening[1])
    quote = opening[2]
    line_end = r"|\n" if len(quote) == 1 else ""
    pattern = compiled(rf"(?<!\\)(\\*+){quote}{line_end}")
    at = opening.end()
    while found := pattern.search(text, at):
        at = found.end()
        if found[1] is None:
            return found.start()
        if len(found[1]) == escapes:
            # SQL, YAML and CSV double a quote inside a value.
            doubled = compiled(rf"\\{{{escapes}}}{quote}(?![,)\]}}]|\Z)").match(text, at)
            if not doubled:
                return found.end(1) - escapes
            at = doubled.end()
    return len(text)


def _closing_bracket(text: str, start: int) -> int:
    depth = 0
    for found in compiled(r"""'[^'\n]*+'|"[^"\n]*+"|([(\[{])|([)\]}])""").finditer(text, start):
        depth += bool(found[1]) - bool(found[2])
        if not depth:
            return found.end()
    return len(text)

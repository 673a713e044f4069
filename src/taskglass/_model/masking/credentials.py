"""Finds HTTP credentials and private keys."""

from __future__ import annotations

import binascii
import re
from collections.abc import Iterator
from typing import Final

from taskglass._model.masking.values import CUT, NOT_A_VALUE, Span, compiled

QUOTED_TOKEN: Final = r"(?i)['\"]token ++(?=[a-z_-]{0,40}+\d)([\w.~+/-]{8,}+=*+)"
_CREDENTIALS: Final = r"(?i)\b(?:(bearer)|basic)(?: ++|%20)(?=([\w.~+/|:%-]++=*+))"
PRIVATE_KEY: Final = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----((?>(?:[^-]++|-(?!----))*))"
_ARTICLES: Final = ("the ", "The ", " a ", " or ")
_PLAIN_WORD: Final = r"[A-Za-z][a-z]{0,14}(?:-[a-z]{1,15})?"
_SHORTEST_TOKEN: Final = 16


def credentials(text: str) -> Iterator[Span]:
    for match in compiled(_CREDENTIALS).finditer(text):
        start = match.start(2)
        value = match[2].rstrip(".:")
        if text.startswith(CUT, match.end(2)):
            yield match.span(2)
        elif value.lower() in ("realm=", "error=") or compiled(NOT_A_VALUE).match(text, start):
            continue
        elif not _is_prose(text, match, value) and (match[1] or _is_base64(value)):
            yield start, start + len(value)


def _is_prose(text: str, match: re.Match[str], value: str) -> bool:
    """As in "the bearer plant" or "Basic OAuth2 support"."""
    word_follows = compiled(r" [A-Za-z]").match(text, match.end(2)) is not None
    if not (word_follows or text.endswith(_ARTICLES, 0, match.start())):
        return False
    if match[1]:
        return value == "JWT" or compiled(_PLAIN_WORD).fullmatch(value) is not None
    return len(value) < _SHORTEST_TOKEN and not _holds_a_login(value)


def _holds_a_login(value: str) -> bool:
    try:
        decoded = binascii.a2b_base64(value + "==")
    except ValueError:
        return False
    return b":" in decoded and decoded.isascii()


def _is_base64(text: str) -> bool:
    """Tells credentials from the next word in "basic set-up" or "Basic HTTP"."""
    is_word = text.islower() or text.isupper() or (text.isalpha() and text.istitle())
    return not is_word and bool(compiled(r"[A-Za-z0-9+/]{4,}+=*").fullmatch(text))

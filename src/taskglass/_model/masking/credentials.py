"""Finds HTTP credentials and private keys."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from taskglass._model.masking.values import CUT, NOT_A_VALUE, Span, compiled

QUOTED_TOKEN: Final = r"(?i)['\"]token ++(?=[a-z_-]{0,40}+\d)([\w.~+/-]{8,}+=*+)"
_CREDENTIALS: Final = r"(?i)\b(?:(bearer)|basic)(?: ++|%20)(?=([\w.~+/|:%-]++=*+))"
PRIVATE_KEY: Final = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----((?>(?:[^-]++|-(?!----))*))"


def credentials(text: str) -> Iterator[Span]:
    for match in compiled(_CREDENTIALS).finditer(text):
        start, value = match.start(2), match[2].rstrip(".:")
        if text.startswith(CUT, match.end(2)):
            yield match.span(2)
        elif value.lower() in ("realm=", "error=") or compiled(NOT_A_VALUE).match(text, start):
            continue
        elif match[1] or _is_base64(value):
            yield start, start + len(value)


def _is_base64(text: str) -> bool:
    """Tells credentials from the next word in "basic set-up" or "Basic HTTP"."""
    is_word = text.islower() or text.isupper() or (text.isalpha() and text.istitle())
    return not is_word and bool(compiled(r"[A-Za-z0-9+/]{4,}+=*").fullmatch(text))

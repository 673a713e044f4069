"""Knows the messages in which a secret's name is followed by something else."""

from __future__ import annotations

from typing import Final

from taskglass._model.masking.values import CUT, NOT_A_WORD, compiled

_PARSER_SAYS: Final = (
    r"(?i)\b(?:(?:un)?expected|unknown|unrecogni[sz]ed|unterminated|unsupported|unhandled|illegal"
    r"|invalid|bad|stray|extra|trailing|at|near|next|last) \Z"
)
_SHORT_TOKEN: Final = r"\S{1,15}+(?!\S)"
_FAILED_TO: Final = (
    r"(?i)\b(?:(?:failed|unable) to|cannot|can't|could not|couldn't|error(?= (?:while )?\w+ing ))"
    r"(?: [\w-]++){1,4} \Z"
)
_REASON: Final = (
    r"\[(?:Errno|WinError) |[A-Za-z]{1,60}(?:Error|Exception)\b|[Tt]imeout\b"
    r"|(?:[A-Za-z][a-z]{1,14}+|[45]\d\d|HTTP) (?:[A-Za-z]{2,15}+|\d{3})\b"
)


def is_a_parsers_token(text: str, before: str, at: int) -> bool:
    """As in "Unexpected token: ')'". A credential is longer, or mixes letters and digits."""
    token = compiled(_SHORT_TOKEN).match(text, at)
    if token is None or CUT in token[0] or compiled(NOT_A_WORD).match(token[0]):
        return False
    return compiled(_PARSER_SAYS).search(before) is not None


def is_a_reason(text: str, before: str, at: int) -> bool:
    """As in "Failed to refresh token: connection refused"."""
    return bool(compiled(_REASON).match(text, at) and compiled(_FAILED_TO).search(before))

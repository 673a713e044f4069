"""Makes users' text safe to export: bounded, encodable as UTF-8, free of terminal controls."""

import re
from binascii import crc32
from typing import Final

MAX_IDENTIFIER: Final = 200
MAX_MESSAGE: Final = 2_000

_UNSAFE: Final = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"  # Compiled on first use.
_LAYOUT: Final = str.maketrans({"\n": "\\n", "\t": "\\t"})


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def clean(text: str, limit: int = MAX_MESSAGE) -> str:
    """Escape controls (but newline and tab) and lone surrogates, and cut to `limit` characters."""
    text = text[: limit + 1]
    if not text.isprintable():
        text = re.sub(_UNSAFE, _escape, text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str) -> str:
    """Escape the newlines and tabs that `clean` keeps."""
    return text.translate(_LAYOUT)


def identifier(text: str) -> str:
    """Clean a name or slot. A changed one gains a checksum, so that distinct ones stay distinct."""
    if len(text) <= MAX_IDENTIFIER and text.isprintable():
        return text
    safe = one_line(clean(text, MAX_IDENTIFIER))
    if safe == text and len(safe) <= MAX_IDENTIFIER:
        return text
    return f"{safe[: MAX_IDENTIFIER - 9]}~{crc32(text.encode(errors='surrogatepass')):08x}"


def text_of(value: object, limit: int = MAX_MESSAGE) -> str:
    """`str(value)`, cleaned. Never raises."""
    try:
        return clean(str(value), limit)
    except BaseException:  # A broken __str__ must not turn a report into a second failure.
        return f"<unprintable {clean(type(value).__name__, 100)}>"

"""Lets the rules see what was escaped or percent-encoded, such as a URL in another's path."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Final

from taskglass._model.masking.values import Span, compiled

# The marks that rules need: `:/`, `?`, `=` and `":`, encoded once or twice.
_MARK: Final = r"(?i)%(?:25)?(?:3A(?:/|%(?:25)?2F)|3F|3D|22%(?:25)?3A)"
_WORD: Final = r"[^\s'\"<>&]++"
_ESCAPED_SPACE: Final = r"\\(?<!\\\\)\\*+([nrt])"
_PRINTABLE: Final = r"(?i)%(?!20)[2-7][\dA-F]"  # A space stays encoded, or it would end a value.


def with_real_lines(text: str) -> str:
    """Undoes what `repr` and JSON do to line breaks and tabs. Each character keeps its place."""
    return compiled(_ESCAPED_SPACE).sub(
        lambda escape: ("\n" if escape[1] == "n" else " ").rjust(len(escape[0])), text
    )


def is_encoded(text: str) -> bool:
    return "%" in text and compiled(_MARK).search(text) is not None


def in_decoded_words(text: str, find: Callable[[str], Iterable[Span]]) -> Iterator[Span]:
    """Where in the text those spans are that `find` gives for its decoded words."""
    for word in compiled(_WORD).finditer(text):
        if is_encoded(word[0]):
            decoded, places = _decode(text, *word.span())
            yield from ((places[start], places[end]) for start, end in find(decoded))


def _decode(text: str, at: int, end: int) -> tuple[str, list[int]]:
    """The decoded text, and the place of each of its characters and of its end."""
    parts: list[str] = []
    places: list[int] = []
    for escape in compiled(_PRINTABLE).finditer(text, at, end):
        parts += text[at : escape.start()], chr(int(escape[0][1:], 16))
        places += range(at, escape.start() + 1)
        at = escape.end()
    return "".join([*parts, text[at:end]]), [*places, *range(at, end + 1)]

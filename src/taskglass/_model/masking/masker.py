"""Applies the rules to a text, or to dicts and lists."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Final, TypeAlias

from taskglass._model.errors import ConfigError
from taskglass._model.masking.commands import has_an_option, short_options, sql_passwords
from taskglass._model.masking.credentials import PRIVATE_KEY, QUOTED_TOKEN, credentials
from taskglass._model.masking.encoded import in_decoded_words, is_encoded, with_real_lines
from taskglass._model.masking.logins import logins_without_a_scheme
from taskglass._model.masking.named import named_values
from taskglass._model.masking.names import has_a_secret_word, is_secret_key
from taskglass._model.masking.records import invalid_inputs, secret_field, values_of_secret_names
from taskglass._model.masking.tokens import known_tokens
from taskglass._model.masking.urls import query_values, url_passwords
from taskglass._model.masking.values import CUT, Span, compiled

MASK: Final = "***"
Patterns: TypeAlias = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None
_MAX_PASSES: Final = 8
_MAX_DEPTH: Final = 50
_MAX_DECODINGS: Final = 2
_LONGEST_CACHED: Final = 2_000


class Masker:
    """Hides passwords, tokens and the values in URLs' queries, and whatever matches `redact`.

    `redact` is a regular expression, as text or compiled, or several. All of a match is hidden,
    or only its group named `secret` if it has one.
    """

    __slots__ = ("_patterns",)

    def __init__(self, redact: Patterns = None) -> None:
        given: Iterable[object]
        if redact is None:
            given = []
        elif isinstance(redact, Iterable) and not isinstance(redact, str | bytes):
            given = redact
        else:
            given = [redact]
        self._patterns = tuple(map(_checked_pattern, given))

    def include(self, other: Masker) -> None:
        """From now on, also hide what the other's `redact` matches."""
        self._patterns += other._patterns

    def mask(self, text: str) -> str:
        """The text with `***` for each secret. Masking it again changes nothing."""
        for _ in range(_MAX_PASSES):  # With one secret gone, what is around it can read as another.
            spans = [*_built_in_spans(text), *self._own_spans(text)]
            if "\\" in text and (lines := with_real_lines(text)) != text:
                spans += _built_in_spans(lines)
            masked = _hide(text, spans) if spans else text
            if masked == text:
                return text
            text = masked
        return MASK

    def mask_data(self, data: Any) -> Any:
        """A masked copy of dicts and lists, to render afterwards, so that JSON stays valid.

        The value of a key such as `password` is hidden whole. Any other object is replaced by its
        masked `repr` if that shows a secret.
        """
        return self._mask_data(data, secret=False, parents=())

    def _mask_data(self, data: Any, secret: bool, parents: tuple[int, ...]) -> Any:
        if isinstance(data, str):
            return MASK if secret and data else self.mask(data)
        if data is None or isinstance(data, bool):
            return data
        if isinstance(data, int | float):
            return MASK if secret else data
        if id(data) in parents or len(parents) > _MAX_DEPTH:
            return "..."
        parents = (*parents, id(data))
        if isinstance(data, dict):
            return self._mask_dict(data, secret, parents)
        if type(data) in (list, tuple):
            return self._mask_items(data, secret, parents)
        try:
            shown = repr(data)
        except Exception:
            return f"<unprintable {type(data).__name__}>"
        masked = MASK if secret else self.mask(shown)
        return data if masked == shown else masked

    def _mask_dict(self, data: dict[Any, Any], secret: bool, parents: tuple[int, ...]) -> Any:
        """Under a secret key, all its texts are hidden, but not its numbers."""
        field = secret_field(data)
        masked = {}
        for key, value in data.items():
            is_named = is_secret_key(key) or (field is not None and key is field)
            hide_value = is_named or (secret and isinstance(value, str))
            shown_key = self._mask_data(key, secret=False, parents=parents)
            masked[shown_key] = self._mask_data(value, secret=hide_value, parents=parents)
        return masked

    def _mask_items(self, items: Any, secret: bool, parents: tuple[int, ...]) -> Any:
        """In a header's pair or a command's arguments, the item before names the value."""
        masked = []
        named = False
        for item in items:
            masked.append(self._mask_data(item, secret or named, parents))
            name = item.decode("latin-1") if isinstance(item, bytes) else item
            is_pair = isinstance(items, tuple) and len(items) == 2
            named = is_secret_key(name) and (is_pair or name.startswith("-"))
        return type(items)(masked)

    def _own_spans(self, text: str) -> Iterator[Span]:
        for pattern in self._patterns:
            group = pattern.groupindex.get("secret", 0)
            for match in pattern.finditer(text):
                # A pattern of fixed length would else take a little more with each pass.
                if not text.startswith(MASK, match.start(group)):
                    yield match.span(group)


def _checked_pattern(given: object) -> re.Pattern[str]:
    problem = f"redact={reprlib.repr(given)} is not valid"
    if not isinstance(given.pattern if isinstance(given, re.Pattern) else given, str):
        raise ConfigError(
            f'{problem}: redact must be regular expressions for text, such as [r"acme_\\w+"].'
        )
    try:
        pattern = given if isinstance(given, re.Pattern) else re.compile(str.__str__(given))
    except (re.error, OverflowError, RecursionError) as error:
        # The pattern may be the very secret, so it is left out.
        raise ConfigError(
            f"A pattern in redact is not a regular expression: {error}. To hide a text as it is,"
            " pass re.escape(text)."
        ) from None
    if pattern.fullmatch(""):
        raise ConfigError(f"{problem}: it matches an empty text. Make it match only the secret.")
    return pattern


def _hide(text: str, spans: list[Span]) -> str:
    parts: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start < end:
            if start > done or not parts:
                parts += text[done:start], MASK
            done = max(done, end)
    return "".join([*parts, text[done:]])


def _built_in_spans(text: str) -> Iterable[Span]:
    # A subclass may be unhashable, or equal to another text.
    is_cached = type(text) is str and len(text) <= _LONGEST_CACHED
    return _cached_spans(text) if is_cached else _spans(text)


@lru_cache(512)  # Keys, names and stacks come again in line after line.
def _cached_spans(text: str) -> tuple[Span, ...]:
    return tuple(_spans(text))


def _spans(text: str, decodings: int = 0) -> Iterator[Span]:
    """Each rule runs only if the text has what it needs, since `in` is far quicker than `re`."""
    lower = text.lower()
    yield from known_tokens(text)
    if "://" in text or "\\/" in text:
        yield from url_passwords(text)
    if "@" in text or CUT in text:
        yield from logins_without_a_scheme(text)
    if "?" in text:
        yield from query_values(text)
    if "bearer" in lower or "basic" in lower:
        yield from credentials(text)
    if "PRIVATE KEY" in text:
        yield from (match.span(1) for match in compiled(PRIVATE_KEY).finditer(text))
    if has_an_option(text):
        yield from short_options(text)
    if "token " in lower:
        yield from (match.span(1) for match in compiled(QUOTED_TOKEN).finditer(text))
    if "input" in text:
        yield from invalid_inputs(text)
    if has_a_secret_word(text, lower):
        yield from named_values(text)
        if "value" in lower:
            yield from values_of_secret_names(text)
    if "identified" in lower or "password" in lower:
        yield from sql_passwords(text)
    if decodings < _MAX_DECODINGS and is_encoded(text):
        yield from in_decoded_words(text, lambda decoded: _spans(decoded, decodings + 1))

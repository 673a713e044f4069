"""Finds the values in records that give a secret name as the value of another field."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from taskglass._masking.names import is_secret_key
from taskglass._masking.values import Span, compiled, value_at

# A field's path and what was given for it, in the text of a pydantic error and in its `errors()`.
_INVALID_INPUT: Final = (
    r"(?:\\n|(?<![\w.\\-]))([\w.-]++)(?:\n|\\{1,4}n)[ |]{2}(?:(?!\\n)[^\n]){0,500}? input_value="
    r"((?:(?!, input_type=)[^\n])*+)"
)
_INVALID_ITEM: Final = (
    r"['\"]loc['\"]: ?[(\[]([^)\]\n]{0,200}+)[)\]](?:(?!loc['\"]:)[^\n]){0,500}?['\"]input['\"]: ?"
)


def invalid_inputs(text: str) -> Iterator[Span]:
    for match in compiled(_INVALID_INPUT).finditer(text):
        if any(map(is_secret_key, match[1].split("."))):
            yield match.span(2)
    at = 0
    while item := compiled(_INVALID_ITEM).search(text, at):
        at = item.end()
        if any(map(is_secret_key, compiled(r"[\w-]++").findall(item[1]))):
            start, at = value_at(text, at, r"[,}\n]")
            yield start, at

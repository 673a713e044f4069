"""Finds the values in records that give a secret name as the value of another field."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Final

from taskglass._model.masking.names import is_secret_key
from taskglass._model.masking.values import BARE_VALUE, NOT_A_VALUE, Span, compiled, value_at

# A field's path and what was given for it, in the text of a pydantic error and in its `errors()`.
_INVALID_INPUT: Final = (
    r"(?:\\n|(?<![\w.\\-]))([\w.-]++)(?: *+\n|\\{1,4}n)[ |]{2}"
    r"(?:(?!\\n)[^\n]){0,500}? input_value=((?:(?!, input_type=)[^\n])*+)"
)
_INVALID_ITEM: Final = (
    r"['\"]loc['\"]: ?[(\[]([^)\]\n]{0,200}+)[)\]](?:(?!loc['\"]:)[^\n]){0,500}?['\"]input['\"]: ?"
)

_NAME_FIELD: Final = r"(?:parameter_?)?(?:name|key)"
_VALUE_FIELD: Final = r"(?:parameter_?)?value"
_IS: Final = r"\\{0,7}+['\"]?[ \t]*+[:=][ \t]*+"
_NAME: Final = (
    rf"(?i)\b{_NAME_FIELD}{_IS}b?\\{{0,7}}+['\"]?(?P<name>[\w./:-]{{1,200}}+)\\{{0,7}}+['\"]?"
)
_VALUE: Final = rf"(?i)\b{_VALUE_FIELD}{_IS}"
# Other fields may come between, but not the end of the record, nor another name.
_VALUE_AFTER: Final = (
    rf"(?i)(?:(?!\b(?:{_NAME_FIELD}|{_VALUE_FIELD}){_IS}|\n *+- )[^{{}}()<>]){{0,200}}+"
    rf"\b{_VALUE_FIELD}{_IS}"
)
_BETWEEN_FIELDS: Final = r"[\s,\\'\"]{1,40}+"


def secret_field(record: dict[Any, Any]) -> object:
    """The key of the value in `{"name": "password", "value": ...}`; `None` in any other dict."""

    def is_a(field: str, key: object) -> bool:
        return isinstance(key, str) and bool(compiled(f"(?i){field}").fullmatch(key))

    field = next((key for key in record if is_a(_VALUE_FIELD, key)), None)
    named = field and any(is_a(_NAME_FIELD, k) and is_secret_key(v) for k, v in record.items())
    return field if named else None


def values_of_secret_names(text: str) -> Iterator[Span]:
    """In dicts, JSON, YAML, keyword arguments and HTML, with the value after its name or before."""
    at = 0
    while name := compiled(_NAME).search(text, at):
        at = name.end()
        value = is_secret_key(name["name"]) and compiled(_VALUE_AFTER).match(text, at)
        if value and not compiled(NOT_A_VALUE).match(text, value.end()):
            start, at = value_at(text, value.end(), BARE_VALUE)
            yield start, at
    at = 0
    while value := compiled(_VALUE).search(text, at):
        start, at = value_at(text, value.end(), BARE_VALUE)
        gap = compiled(_BETWEEN_FIELDS).match(text, at)
        name = gap and compiled(_NAME).match(text, gap.end())
        is_secret = name and is_secret_key(name["name"])
        if is_secret and not compiled(NOT_A_VALUE).match(text, value.end()):
            yield start, at


def invalid_inputs(text: str) -> Iterator[Span]:
    for match in compiled(_INVALID_INPUT).finditer(text):
        # Pydantic cuts the middle out of a long input, and with it perhaps a secret's name.
        if "..." in match[2] or any(map(is_secret_key, match[1].split("."))):
            yield match.span(2)
    at = 0
    while item := compiled(_INVALID_ITEM).search(text, at):
        at = item.end()
        if any(map(is_secret_key, compiled(r"[\w-]++").findall(item[1]))):
            start, at = value_at(text, at, r"[,}\n]")
            yield start, at

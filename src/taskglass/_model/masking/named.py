"""Finds the values that follow a secret name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final

from taskglass._model.masking.names import MAX_NAME, SECRET_WORD
from taskglass._model.masking.values import (
    BARE_VALUE,
    LINE_VALUE,
    NOT_A_VALUE,
    OPENING_QUOTE,
    PLACEHOLDER,
    Span,
    compiled,
    value_at,
)

_KEY: Final = (
    rf"(?i){SECRET_WORD}(?![\w-])"
    r"(?P<verb> (?:given|passed|provided|received|sent|specified|supplied|used)(?=:))?"
    r"(?P<quote>\\{0,7}['\"]\]?)?"
    r"(?P<separator>[ \t]*+(?:=>|:=|=(?!=)|:(?![:/])|,|>)[ \t]*+|[ \t]++)"
)
_ALSO_ORDINARY_WORDS: Final = ("pass", "pw", "pwd", "auth", "jwt")
_HEADERS: Final = ("authorization", "cookie")
_EXPRESSION: Final = r"await |[A-Za-z_][\w.]{0,80}+[(\[](?:['\")]|[\w.]{1,80}+[,=)\]])"
_EXCEPTION_NAME: Final = r"(?:Bad|Expired|Incorrect|Invalid|Missing|No|Unexpected|Wrong)[A-Z]"
_SCHEME: Final = r"(?i)(?:bearer|basic|token|digest)[ \t]++"
_NOT_A_WORD: Final = r"[^\s=]{0,40}?(?:[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]|\d{6})"
# In an ODBC or ADO connection string, a space does not end it.
_FIELD_VALUE: Final = r"[\r\n]|;(?=[\s'\"]|\Z|[A-Za-z][\w ]{0,30}+=)|['\"](?=[\s,:)\]}])"
# After a line break, real or escaped, comes something that is neither another key nor a traceback.
_NEXT_LINE: Final = (
    r"(?:\\{0,2}+\r?\n[ \t]*+|(?:\\{1,4}r)?\\{1,4}n[ \t]++)"
    r"(?![-#<^~\s]|File \"|Traceback|\Z|[A-Z][A-Z_]{0,80}+="
    r"|\\{0,7}+['\"]?[\w.-]{1,80}+(?:\\{0,7}+['\"]:|:(?![^\s\\])| =|=(?!=*+(?![^\s,'\"\\…]))))"
)
_WORD_ALONE: Final = r"[^\s\\]{1,500}+(?:[ \t]*+(?:[\r\n\\]|\Z)|\S)"
_YAML_BLOCK: Final = r"[|>][+\d-]{0,2}+\r?\n([ \t]++)((?:[^\n]|\n++(?=\1))*+)"
_SOURCE_LINE: Final = r"(?m)^([ |]*+)File \"[^\n]*+\n\1  ([^\n]*+)"
_LITERAL: Final = r"""(['"])(?>(?:\\.|(?!\1).)*)\1?|#.*"""


def named_values(text: str) -> Iterator[Span]:
    code, at = _code_in(text), 0
    while key := compiled(_KEY).search(text, at):
        start = at = key.end()
        if not code[key.start()]:
            if block := compiled(_YAML_BLOCK).match(text, start):
                yield block.span(2)
                at = block.end()
                continue
            start = _on_the_next_line(text, key) or start
        if (ending := _how_value_ends(text, key, start)) is None:
            continue
        literal = compiled(rf"[(\[]?{OPENING_QUOTE}").match(text, start)
        if code[literal.end() if literal else start]:
            continue  # In source code, only the inside of a literal can be a secret.
        scheme = compiled(_SCHEME).match(text, start)
        if scheme and key["word"].lower() == "authorization":
            start = scheme.end()
        elif scheme and compiled(_NOT_A_WORD).match(text, scheme.end()):
            yield scheme.span()  # Under another name, it may be the secret's first word.
            start = scheme.end()
        start, at = value_at(text, start, ending)
        if not compiled(PLACEHOLDER).fullmatch(text[start:at]):
            yield start, at


def _on_the_next_line(text: str, key: re.Match[str]) -> int | None:
    """Where the value begins, if the key ends its line and the next line reads as its value."""
    if not (line := compiled(_NEXT_LINE).match(text, key.end())):
        return None
    at, word = line.end(), key["word"].lower()
    is_indented = text[at - 1] != "\n"
    may_have_spaces = line[0].startswith("\\") or word in _HEADERS or word.startswith("pass")
    stands_alone = compiled(f"{OPENING_QUOTE}|{_WORD_ALONE}").match(text, at)
    return at if stands_alone or (is_indented and may_have_spaces) else None


def _how_value_ends(text: str, key: re.Match[str], at: int) -> str | None:
    """The pattern that ends this key's value if it is unquoted. `None` if no secret follows."""
    head = text[max(key.start() - MAX_NAME, 0) : key.start()]
    length = len(compiled(r"[\w.-]*").findall(head[::-1])[0])
    before, prefix = head[: len(head) - length], head[len(head) - length :]
    word, separator = key["word"].lower(), key["separator"].strip()
    quote = compiled(OPENING_QUOTE).match(text, at)
    is_option = prefix.startswith("-")
    if _is_prose(text, at, word) and (
        separator != "=" or compiled("None|null|[Tt]rue|[Ff]alse").match(text, at)
    ):
        return None
    if key["verb"] and before.lower().endswith("no "):
        return None  # No API key provided: set one.
    if separator == ">":
        return "[<\n]" if before.endswith("<") else None
    if separator == ",":  # ['--token', 'x'] or ('x-api-key', 'x')
        is_pair = before.endswith(("('", '("', "(b'"))
        is_value = quote and key["quote"] and not text.startswith("--", quote.end())
        return BARE_VALUE if is_value and (is_option or is_pair) else None
    if not separator:  # --token x, or SQL's PASSWORD 'x'
        is_value = not key["quote"] and not text.startswith("--", at)
        return BARE_VALUE if is_value and (is_option or (quote and word == "password")) else None
    if word == "pwd" and text.startswith(("/", "'/", '"/'), at):
        return None  # The shell's working directory.
    if not key["quote"] and quote and before.endswith(quote[0]):
        return None  # The quote closes the key's own string, as in input("Password: ").
    if key["separator"].startswith(" ") and compiled(_EXPRESSION).match(text, at) and not quote:
        return None
    if separator == ":" and not key["quote"]:
        is_ordinary = word in _ALSO_ORDINARY_WORDS and not prefix
        if word.endswith("s") and word != "credentials" and not (prefix or "_" in word or quote):
            # As in "Cannot load secrets: connection refused".
            is_ordinary = is_ordinary or not compiled(rf"[(\[{{]|{_NOT_A_WORD}").match(text, at)
        is_exception = compiled(_EXCEPTION_NAME).match(prefix.rpartition(".")[2] + key["word"])
        if is_ordinary or is_exception or before.endswith("/"):
            return None
        starts_a_line = not before.rpartition("\n")[2].strip()
        if word in _HEADERS or (starts_a_line and word.startswith("pass")):
            return LINE_VALUE
    if separator == "=" and word in ("password", "pwd") and not prefix:
        is_capital = key["word"][0] == "P"
        closed = r"[^;=\n]{0,100}+;" + ("" if is_capital else r"[A-Za-z][\w ]{0,30}+=")
        if before.endswith((";", "; ") if is_capital else ";") or compiled(closed).match(text, at):
            return _FIELD_VALUE
    if word == "cookie" and compiled(r"[^\s;]{0,100}+; ").match(text, at):
        return LINE_VALUE
    is_argument = is_option and before.endswith(("'", '"'))
    return LINE_VALUE if is_argument or word == "authorization" else BARE_VALUE


def _is_prose(text: str, at: int, name: str) -> bool:
    """Whether a sentence follows the name. A secret may begin with an ordinary word too."""
    if not (first := compiled(NOT_A_VALUE).match(text, at)):
        return False
    if scheme := compiled(_SCHEME).match(text, at):
        if name == "authorization":
            return bool(compiled(NOT_A_VALUE).match(text, scheme.end()))
        return not compiled(_NOT_A_WORD).match(text, scheme.end())
    if name == "cookie":
        return not compiled(r";[^\n=]{0,200}+=").match(text, first.end())
    if name == "authorization" or name.startswith("pass"):
        return not compiled(rf"[ \t]++{_NOT_A_WORD}").match(text, first.end())
    return True


def _code_in(text: str) -> bytearray:
    """Marks the characters in a traceback's source lines, but for string literals and comments."""
    code = bytearray(len(text) + 1)
    if 'File "' in text:
        for line in compiled(_SOURCE_LINE).finditer(text):
            start, end = line.span(2)
            code[start:end] = b"\1" * (end - start)
            for literal in compiled(_LITERAL).finditer(text, start, end):
                code[literal.start() + 1 : literal.end()] = bytes(len(literal[0]) - 1)
    return code

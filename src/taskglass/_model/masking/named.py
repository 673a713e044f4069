"""Finds the values that follow a secret name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from taskglass._model.masking.names import MAX_NAME, SECRET_WORD, is_ordinary_name
from taskglass._model.masking.prose import is_a_parsers_token, is_a_reason
from taskglass._model.masking.values import (
    BARE_VALUE,
    LINE_VALUE,
    NOT_A_VALUE,
    NOT_A_WORD,
    OPENING_QUOTE,
    PLACEHOLDER,
    Span,
    compiled,
    resume_at,
    value_at,
)

_KEY: Final = (
    rf"(?i){SECRET_WORD}(?![\w-])"
    r"(?P<verb> (?:given|passed|provided|received|sent|specified|supplied|used)(?=:))?"
    r"(?P<quote>\\{0,7}['\"]\]?)?"
    r"(?P<separator>[ \t]*+(?:=>|:=|=(?!=)|:(?![:/])|,|>)[ \t]*+|[ \t]++)"
)
_ALSO_ORDINARY_WORDS: Final = ("pass", "pw", "pwd", "auth", "jwt")
_LONGEST_ELEMENT: Final = 2_000
_HEADERS: Final = ("authorization", "cookie")
_EXPRESSION: Final = r"await |[A-Za-z_][\w.]{0,80}+[(\[](?:['\")]|[\w.]{1,80}+[,=)\]])"
_EXCEPTION_NAME: Final = r"(?:Bad|Expired|Incorrect|Invalid|Missing|No|Unexpected|Wrong)[A-Z]"
_SCHEME: Final = r"(?i)(?:bearer|basic|token|digest)[ \t]++"
# In an ODBC or ADO connection string, a space does not end it.
_FIELD_VALUE: Final = r"[\r\n]|;(?=[\s'\"]|\Z|[A-Za-z][\w ]{0,30}+=)|['\"](?=[\s,:)\]}])"
# After a line break, real or escaped, comes something that is neither another key nor a traceback.
_NEXT_LINE: Final = (
    r"(?:\\{0,2}+\r?\n[ \t]*+|(?:\\{1,4}r)?\\{1,4}n[ \t]++)"
    r"(?![-#<^~\s]|File \"|Traceback|\Z|[A-Z][A-Z_]{0,80}+="
    r"|\\{0,7}+['\"]?[\w.-]{1,80}+\\{0,7}+['\"]:"
    r"|[\w.-]{1,80}+(?::(?![^\s\\])| =|=(?!=*+(?![^\s,'\"\\…]))))"
)
_WORD_ALONE: Final = r"[^\s\\]{1,500}+(?:[ \t]*+(?:[\r\n\\]|\Z)|\S)"
_YAML_BLOCK: Final = r"[|>][+\d-]{0,2}+[ \r]*+\n([ \t]++)((?:[^\n]|\n++(?=\1))*+)"
_SOURCE_LINE: Final = r"(?m)^([ |]*+)File \"[^\n]*+\n\1  ([^\n]*+)"
_LITERAL: Final = r"""(['"])(?>(?:\\.|(?!\1).)*)\1?|#.*"""


def named_values(text: str) -> Iterator[Span]:
    code = _code_in(text)
    at = 0
    while key := compiled(_KEY).search(text, at):
        start = at = key.end()
        if not code[key.start()]:
            if block := compiled(_YAML_BLOCK).match(text, start):
                yield block.span(2)
                at = resume_at(*block.span(2))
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
        elif scheme and compiled(NOT_A_WORD).match(text, scheme.end()):
            yield scheme.span()  # Under another name, it may be the secret's first word.
            start = scheme.end()
        start, end = value_at(text, start, ending)
        at = resume_at(start, end)
        placeholder = compiled(PLACEHOLDER).match(text, start)
        if placeholder is None or placeholder.end() < end:
            yield start, end


def _on_the_next_line(text: str, key: re.Match[str]) -> int | None:
    """Where the value begins, if the key ends its line and the next line reads as its value."""
    if not (line := compiled(_NEXT_LINE).match(text, key.end())):
        return None
    at = line.end()
    word = key["word"].lower()
    is_indented = text[at - 1] != "\n"
    may_have_spaces = line[0].startswith("\\") or word in _HEADERS or word.startswith("pass")
    stands_alone = compiled(f"{OPENING_QUOTE}|{_WORD_ALONE}").match(text, at)
    return at if stands_alone or (is_indented and may_have_spaces) else None


class _Name(NamedTuple):
    """A match of `_KEY`, with what stands before it."""

    before: str
    prefix: str  # The `DB_` of `DB_PASSWORD`.
    word: str  # In lower case.
    key: re.Match[str]

    @property
    def whole(self) -> str:
        return self.prefix + self.key["word"]

    @property
    def is_option(self) -> bool:
        return self.prefix.startswith("-")


def _name_of(text: str, key: re.Match[str]) -> _Name:
    head = text[max(key.start() - MAX_NAME, 0) : key.start()]
    length = len(compiled(r"[\w.-]*").findall(head[::-1])[0])
    split = len(head) - length
    return _Name(before=head[:split], prefix=head[split:], word=key["word"].lower(), key=key)


def _how_value_ends(text: str, key: re.Match[str], at: int) -> str | None:
    """The pattern that ends this key's value if it is unquoted. `None` if no secret follows."""
    name = _name_of(text, key)
    separator = key["separator"].strip()
    if is_ordinary_name(name.whole):
        return None
    if _is_prose(text, at, name.word) and (
        separator != "=" or compiled("None|null|[Tt]rue|[Ff]alse").match(text, at)
    ):
        return None
    if key["verb"] and name.before.lower().endswith("no "):
        return None  # No API key provided: set one.
    if separator == ">":
        return "[<\n]" if _is_an_element(text, name) else None
    if separator in (",", ""):
        return BARE_VALUE if _is_an_argument(text, name, at) else None
    if _is_no_secret(text, name, at):
        return None
    if separator == ":" and not key["quote"]:
        if _is_a_label(text, name, at):
            return None
        starts_a_line = not name.before.rpartition("\n")[2].strip()
        if name.word in _HEADERS or (starts_a_line and name.word.startswith("pass")):
            return LINE_VALUE
    if separator == "=" and _is_in_a_connection_string(text, name, at):
        return _FIELD_VALUE
    if name.word == "cookie" and compiled(r"[^\s;]{0,100}+; ").match(text, at):
        return LINE_VALUE
    is_quoted_option = name.is_option and name.before.endswith(("'", '"'))
    return LINE_VALUE if is_quoted_option or name.word == "authorization" else BARE_VALUE


def _is_an_element(text: str, name: _Name) -> bool:
    """Tells XML from "expected <token> here" and from a pattern's `(?P<token>...)`."""
    if not name.before.endswith("<") or name.before.endswith("?P<"):
        return False
    end = name.key.end()
    is_in_a_sentence = text[end - 1] == " " or text.startswith((", ", ". ", "@"), end)
    return not is_in_a_sentence or text.find("</", end, end + _LONGEST_ELEMENT) >= 0


def _is_an_argument(text: str, name: _Name, at: int) -> bool:
    """As in `['--token', 'x']`, `('x-api-key', 'x')`, `--token x` and SQL's `PASSWORD 'x'`."""
    quote = compiled(OPENING_QUOTE).match(text, at)
    if "," in name.key["separator"]:
        if not (quote and name.key["quote"]) or text.startswith("--", quote.end()):
            return False
        return name.is_option or name.before.endswith(("('", '("', "(b'"))
    if name.key["quote"] or text.startswith("--", at):
        return False
    return name.is_option or (quote is not None and name.word == "password")


def _is_no_secret(text: str, name: _Name, at: int) -> bool:
    """Whether what is assigned to the name is plainly something else."""
    if name.word == "pwd" and text.startswith(("/", "'/", '"/'), at):
        return True  # The shell's working directory.
    if name.whole.lower() == "pass" and compiled(r"\d{1,3}+,? fail").match(text, at):
        return True  # A count of tests.
    if name.whole.lower() == "token" and is_a_parsers_token(text, name.before, at):
        return True
    if quote := compiled(OPENING_QUOTE).match(text, at):
        # The quote may close the key's own string, as in input("Password: ").
        return not name.key["quote"] and name.before.endswith(quote[0])
    return name.key["separator"].startswith(" ") and bool(compiled(_EXPRESSION).match(text, at))


def _is_a_label(text: str, name: _Name, at: int) -> bool:
    """Whether the name and its colon belong to a message, and what follows is not its value."""
    word = name.word
    if not name.prefix and word in _ALSO_ORDINARY_WORDS:
        return True
    is_plural = word.endswith("s") and word != "credentials" and "_" not in word
    looks_like_values = compiled(rf"{OPENING_QUOTE}|[(\[{{]|{NOT_A_WORD}").match(text, at)
    if is_plural and not name.prefix and not looks_like_values:
        return True
    is_exception = compiled(_EXCEPTION_NAME).match(name.whole.rpartition(".")[2])
    return bool(is_exception) or name.before.endswith("/") or is_a_reason(text, name.before, at)


def _is_in_a_connection_string(text: str, name: _Name, at: int) -> bool:
    """ODBC's or ADO's, as in `Server=db;Pwd=a b;`."""
    if name.prefix or name.word not in ("password", "pwd"):
        return False
    closed = r"[^;=\n]{0,100}+;"
    if name.key["word"].startswith("P"):
        return name.before.endswith((";", "; ")) or bool(compiled(closed).match(text, at))
    next_field = r"[A-Za-z][\w ]{0,30}+="
    return name.before.endswith(";") or bool(compiled(closed + next_field).match(text, at))


def _is_prose(text: str, at: int, name: str) -> bool:
    """Whether a sentence follows the name. A secret may begin with an ordinary word too."""
    if not (first := compiled(NOT_A_VALUE).match(text, at)):
        return False
    if scheme := compiled(_SCHEME).match(text, at):
        if name == "authorization":
            return bool(compiled(NOT_A_VALUE).match(text, scheme.end()))
        return not compiled(NOT_A_WORD).match(text, scheme.end())
    if name == "cookie":
        return not compiled(r";[^\n=]{0,200}+=").match(text, first.end())
    if name == "authorization" or name.startswith("pass"):
        return not compiled(rf"[ \t]++{NOT_A_WORD}").match(text, first.end())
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

"""Finds passwords in URLs, and the values in queries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from taskglass._model.masking.names import MAX_NAME
from taskglass._model.masking.values import CLOSERS, CUT, PLACEHOLDER, Span, compiled

_SHORTEST_BARE_TOKEN: Final = 16
_BARE_TOKEN: Final = rf"[\w-]{{{_SHORTEST_BARE_TOKEN},}}+(?=:?@)|[\w-]++(?={CUT})"
_SLASHES: Final = r"(?:\\{0,7}+/){2}"  # JSON may escape them.
_URL: Final = rf":{_SLASHES}((?>(?:[^\s\":]++|:(?!{_SLASHES}))*))"
# What follows a colon in these is a tag or a path, as in docker://nginx:latest.
_SCHEMES_WITHOUT_LOGIN: Final = ("docker", "oci", "file")
_QUERY_MARK: Final = r"\?(?<=[\w/}\]*~.-]\?)"
# A double quote that a letter follows does not close the text around the URL.
_FIELDS: Final = r"(?:(?<==)\{[^\n{}]{0,200}+(?:\}|\Z)|[^\s\"<>]|\"(?=\w))++"
_QUERY: Final = rf"{_QUERY_MARK}({_FIELDS})"
_NEXT_FIELD: Final = r"&(?=[\w.%;\[\]-]{1,100}+=)"
# What nobody escaped, and the fields after it.
_MORE_QUERY: Final = (
    rf"(?P<gap>(?:(?!{_NEXT_FIELD}|{_QUERY_MARK}[^\s\"<>])[^\n])++){_NEXT_FIELD}({_FIELDS})"
)


def url_passwords(text: str) -> Iterator[Span]:
    for match in compiled(_URL).finditer(text):
        url = match[1]
        start, end = match.span(1)
        user, colon, rest = url.partition(":")
        if token := compiled(_BARE_TOKEN).match(url):
            yield start, start + token.end()  # Git hosts and Sentry take it in the user's place.
        if not colon or compiled(r"[/?#\[]").search(user) or compiled(PLACEHOLDER).match(rest):
            continue
        start += len(user) + 1
        port = compiled(r"\d{1,5}+(?:\\*+[/?#<>]|[,.;:)\]}'\\]*+\Z|,[\w.-]++:\d)").match(rest)
        if port and not compiled(r"\d++[?#][^=/@]*+@").match(rest):
            continue
        if (first := rest.find("@")) >= 0:  # A password that nobody escaped may have more of them.
            tail = compiled(r"\?[^=@?]*+=|/@").split(rest[first:], maxsplit=1)[0]
            last = tail.rfind("@")
            cut = tail.find(CUT, last)
            may_go_on = cut >= 0 and "/" not in tail[last:cut]  # In what looks like the host.
            yield start, start + first + (cut if may_go_on else last)
        elif text.endswith(_SCHEMES_WITHOUT_LOGIN, 0, match.start()):
            continue
        elif CUT in rest:
            yield start, start + rest.rfind(CUT)
        elif "@" not in user and (end == len(text) or text.startswith("\n...", end)):
            yield start, end  # Cut before its @.


def query_values(text: str) -> Iterator[Span]:
    at = 0
    while query := compiled(_QUERY).search(text, at):
        fields = query[1]
        at = query.end()
        yield from _field_values(text, *query.span(1))
        while more := compiled(_MORE_QUERY).match(text, at):
            if "=" in fields and not compiled(r"=|: |['\"][,)]").search(more["gap"]):
                yield more.span("gap")  # The rest of a value, and not the text after the URL.
            yield from _field_values(text, *more.span(2))
            fields = more[2]
            at = more.end()
        # In a quoted path, as urllib shows it, the last value runs to the quote.
        opening = compiled(r"'/[^'\n]*+\Z").search(
            text, max(query.start() - 2 * MAX_NAME, 0), query.start()
        )
        if opening and "=" in fields and "'" not in text[query.start() : at]:
            rest = compiled(r"[^'\n]++").match(text, at)
            if rest and not rest[0].startswith(" HTTP/"):
                yield at, at + len(rest[0].rstrip("\\" + CUT))
                at = rest.end()


def _is_a_field(name: str) -> bool:
    """Tells a query from a regular expression, as in `.*?=` or `a?|b=`."""
    return bool(name) and "|" not in name and "^" not in name


def _field_values(text: str, start: int, end: int) -> Iterator[Span]:
    for field in compiled("[&#]").split(text[start:end].rstrip(CLOSERS + CUT)):
        name, equals, value = field.partition("=")
        if not equals or not value.strip("="):  # Perhaps a token alone, with its padding.
            if compiled(rf"[\w+/%.-]{{{_SHORTEST_BARE_TOKEN},}}+=*").fullmatch(field):
                yield start, start + len(field)
        elif _is_a_field(name) and not compiled(PLACEHOLDER).match(text, start + len(name) + 1):
            yield start + len(name) + 1, start + len(field)
        start += len(field) + 1

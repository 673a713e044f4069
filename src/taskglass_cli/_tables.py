"""Prints tables in which a service's text stays text: it cannot move the cursor or fake a row."""

from __future__ import annotations

import json
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import click

from taskglass_cli._secrets import masker

_GAP = "  "
_NARROWEST_LAST_COLUMN = 30
_WIDEST_LABELS = 80
_WIDEST_COLUMN = 80  # A longer cell is printed whole, and pushes only its own row aside.
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


class Colored(NamedTuple):
    """A cell with a color, which click leaves out when the output is not a terminal."""

    text: str
    color: str | None


def plain(value: object) -> str:
    """One line of printable text, with no secret, that the output can encode. `None` is a dash."""
    return "-" if value is None else _printable(masker.mask(str(value)))


def _printable(text: str) -> str:
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def span(seconds: float) -> str:
    """A duration, to two or three figures."""
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            amount = seconds / size
            return f"{amount:.2g} {unit}" if amount < 10 else f"{amount:.0f} {unit}"
    if seconds < 0.001:
        return "<1 ms"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.3g} s"


def print_masked_json(data: object) -> None:
    """Print it as JSON, with no secret."""
    click.echo(json.dumps(masker.mask_data(data), indent=2))


def print_block(text: str) -> None:
    """Print a stack, indented so that no line of it passes for one of ours."""
    for line in masker.mask(text).rstrip().split("\n"):
        click.echo("    " + _printable(line.expandtabs()))


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    blocks: Sequence[str] = (),
    labels: Sequence[Mapping[str, str] | None] = (),
) -> None:
    """Print aligned rows, each with its block. On a terminal the last column is cut to fit.

    If any row has `labels`, they get a column before the last.
    """
    if any(labels):
        texts = map(_label_cell, labels)
        headings = [*headings[:-1], "LABELS", headings[-1]]
        rows = [[*row[:-1], text, row[-1]] for row, text in zip(rows, texts, strict=True)]
    table = [[_cell(value) for value in row] for row in [headings, *rows]]
    widths = [_column_width(column) for column in zip(*table, strict=True)][:-1]
    room = sys.maxsize
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - sum(widths) - len(_GAP) * len(widths)
        room = max(room, _NARROWEST_LAST_COLUMN)
    click.secho(_line(table[0], widths, room), bold=True)
    for row, block in zip_longest(table[1:], blocks):
        click.echo(_line(row, widths, room))
        if block:
            print_block(block)


def _line(row: Sequence[Colored], widths: Sequence[int], room: int) -> str:
    """Each cell is padded to its width, and the last is cut to the `room` that is left."""
    *cells, last = row
    parts = [
        _styled(cell.text + " " * (width - _width(cell.text)), cell.color)
        for cell, width in zip(cells, widths, strict=True)
    ]
    parts.append(_styled(_cut(last.text, room), last.color))
    return _GAP.join(parts).rstrip()


def _styled(text: str, color: str | None) -> str:
    return click.style(text, fg=color) if color else text


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def _column_width(cells: Iterable[Colored]) -> int:
    return max(width for cell in cells if (width := _width(cell.text)) <= _WIDEST_COLUMN)


def _label_cell(labels: Mapping[str, str] | None) -> str:
    """Cut, since one long cell would widen every row."""
    text = plain(" ".join(map("=".join, labels.items())) if labels else None)
    return _cut(text, _WIDEST_LABELS)


def _cell(value: object) -> Colored:
    text, color = value if isinstance(value, Colored) else (value, None)
    return Colored(plain(text), color)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)

"""Reads the values of options in the spellings that people use: durations, labels and more."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click

from taskglass import ConfigError
from taskglass.exporting import log_level
from taskglass.serving import Ports, checked_ports
from taskglass_history import History

_F = TypeVar("_F", bound=Callable[..., Any])

PORT_RANGE = r"(\d{1,5})(?:-|\.\.)(\d{1,5})"
"""The first port and the last."""

_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3_600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_AMOUNT = re.compile(rf"(?<!\d)(\d++(?:\.\d*+)?|\.\d++) *+({'|'.join(_UNITS)})(?![a-z]) *")


def together(*parameters: Callable[[Any], Any]) -> Callable[[_F], _F]:
    """One decorator for several options and arguments, which keep their order."""

    def decorate(command: _F) -> _F:
        for parameter in reversed(parameters):
            command = parameter(command)
        return command

    return decorate


def seconds_in(text: str) -> float | None:
    """The length of a duration with units, such as `90s` or `1h 30m`. `None` if it is not one."""
    text = text.strip().lower()
    if not text or _AMOUNT.sub("", text):
        return None
    return sum(float(amount) * _UNITS[unit] for amount, unit in _AMOUNT.findall(text))


def duration(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    """An option's callback: seconds, from a bare number or from amounts with units."""
    if text is None:
        return None
    with suppress(ValueError):
        return float(text)
    if (seconds := seconds_in(text)) is None:
        raise click.BadParameter(f"{text!r} is not a duration. Try 30, 30s, 500ms, 2m or 1h30m.")
    return seconds


def ports(_context: click.Context, _option: click.Parameter, text: str | None) -> Ports | None:
    """An option's callback: a port, or a range with both its ends."""
    if text is None:
        return None
    with suppress(ValueError, ConfigError):
        span = re.fullmatch(PORT_RANGE, text.strip())
        given = range(int(span[1]), int(span[2]) + 1) if span else int(text)
        checked_ports(given)
        return given
    raise click.BadParameter(f"{text!r} is not a port. Try 0 to 65535, or a range: 9464-9467.")


def listed(_context: click.Context, _option: click.Parameter, given: list[str]) -> tuple[str, ...]:
    """A repeatable option's callback: its values, which commas may separate too."""
    return tuple(" ".join(given).replace(",", " ").split())


def level_name(_context: click.Context, _option: click.Parameter, text: str) -> str:
    """An option's callback: the standard name of a log level."""
    try:
        return logging.getLevelName(log_level("level", text))
    except ConfigError:
        raise click.BadParameter(
            f"{text!r} is not a level. Try debug, info, warning, error or critical."
        ) from None


def _labels(_context: click.Context, _option: click.Parameter, given: list[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in given:
        key, _, value = text.partition("=")
        if not (key and value.strip()):
            raise click.BadParameter(f"{text!r} is not a label. Write it as team=billing.")
        if labels.setdefault(key, value) != value:
            raise click.BadParameter(f"a task has one value for {key!r}, so give only one.")
    return labels


label_filter = click.option(
    "--label",
    "labels",
    multiple=True,
    callback=_labels,
    metavar="KEY=VALUE",
    help="Only tasks with this label. It can be repeated.",
)


class HistoryPath(click.Path):
    """A history file. It is checked as typed, since a `Path` drops the slashes that mark a URL."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Refuse what the library would, before anything is imported or made."""
        try:
            History(value)
        except ConfigError as error:
            self.fail(str(error), param, ctx)
        return super().convert(value, param, ctx)

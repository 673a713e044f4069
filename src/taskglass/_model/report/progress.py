"""Checks and bounds what a task passes to `current().progress()`."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from taskglass._model.declare.checks import wrong
from taskglass._model.errors import ConfigError
from taskglass._model.masking import Masker
from taskglass._model.report.events import Progress
from taskglass._model.report.failures import masked_text
from taskglass._util.text import clean

MAX_FIELDS = 16


def checked_progress(
    done: object, total: object, fields: Mapping[str, object], masker: Masker
) -> Progress:
    """A bounded, JSON-ready report. Runs user code, so hold no lock."""
    if len(fields) > MAX_FIELDS:
        raise ConfigError(f"progress() takes at most {MAX_FIELDS} fields, not {len(fields)}.")
    bounded = {}
    if fields:
        bounded = {clean(key, 64): _scalar(value, masker) for key, value in fields.items()}
        bounded = masker.mask_data(bounded)  # By their keys too.
    amounts = _amount("done", done), None if total is None else _amount("total", total)
    return Progress(*amounts, MappingProxyType(bounded))


def _amount(keyword: str, value: Any) -> float:
    if not hasattr(type(value), "__float__") or value != value or not 0 <= value < 2**63:
        raise wrong(keyword, value, "a finite number, 0 or more")
    return int(value) if hasattr(type(value), "__index__") else float(value)


def _scalar(value: Any, masker: Masker) -> str | float | bool | None:
    if type(value) in (int, bool) and value.bit_length() < 64:
        return value  # type: ignore[no-any-return]
    if value is None or (type(value) is float and math.isfinite(value)):
        return value
    return masked_text(value, masker, 200)

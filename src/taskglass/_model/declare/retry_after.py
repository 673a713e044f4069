"""Reads a `TaskError`'s `retry_after`, which often comes straight from a header."""

from datetime import UTC, datetime
from math import inf

from taskglass._model.declare.checks import seconds


def retry_delay(value: object, unix_now: float) -> float | None:
    """Seconds to wait. `None` if it names no time ahead, so that the backoff applies."""
    try:
        if isinstance(value, bytes):
            value = value.decode()
        if isinstance(value, str):
            value = _parse(value.strip())
        if isinstance(value, datetime):
            value = None if value.utcoffset() is None else value.timestamp() - unix_now
        return None if value == inf else seconds("retry_after", value, positive=True)
    except (ValueError, ArithmeticError):
        return None


def _parse(header: str) -> float | datetime:
    try:
        return float(header)
    except ValueError:
        from email.utils import parsedate_to_datetime  # Too slow to import for every program.

        moment = parsedate_to_datetime(header)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)  # HTTP's dates are in GMT.

"""Which values are plain: immutable data that means the same in every thread and process."""

import sys
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number

_PLAIN = (str, bytes, Number, Enum, date, time, timedelta, type(None))


def is_plain(kind: type) -> bool:
    """It takes the type, since `isinstance` would evaluate a lazy proxy."""
    uuid = getattr(sys.modules.get("uuid"), "UUID", str)  # Too slow to import for this.
    return issubclass(kind, (*_PLAIN, uuid))

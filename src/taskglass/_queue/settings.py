"""A queue's options, checked."""

from typing import NamedTuple

from taskglass._queue.database.base import Database


class QueueSettings(NamedTuple):
    database: Database
    name: str
    lease: float
    retention: float
    failed_retention: float

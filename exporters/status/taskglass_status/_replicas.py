"""The processes that use the supervisor's queue, by the summaries that they write into it."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from taskglass import TaskglassError
from taskglass.exporting import Masker, QueueView
from taskglass_status._summaries import is_summary
from taskglass_status._view import Presence, Sighting, is_starting_or_stopping

_FRESH = 1.0  # Seconds for which viewers share a reading.
_WAIT = 2.0  # For a reading. One that comes later is still kept.
_NO_WAIT_FOR = 10.0  # After one has failed. An older failure says nothing about now.
_SILENT_AFTER = 10.0  # A process writes every 3 s.
_NO_ANSWER = "The queue's database does not answer."


def label_of(summary: Mapping[str, Any]) -> str:
    """It is the same whichever replica answers, which a port's number would not be."""
    return f"{summary['host']}:{summary['pid']}"


class Reading(NamedTuple):
    """By their ids as the owners of jobs. With `trouble`, they are as they were last read."""

    sightings: Mapping[str, Sighting]
    trouble: str | None


class Replicas:
    """Reads on a thread of its own, so that the page answers while the database does not."""

    def __init__(self, queue: QueueView, masker: Masker) -> None:
        self._queue = queue
        self._masker = masker
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        self._asked_at = -_FRESH
        self._rows: list[dict[str, Any]] = []
        self._read_at = 0.0
        self._trouble: str | None = None
        self._failed_at = -math.inf

    def reading(self) -> Reading:
        """Every process that has not left, this one too."""
        self._refresh()
        with self._lock:
            since = time.monotonic() - self._read_at
            sightings = {}
            for row in self._rows:
                summary = row["summary"]
                presence = _presence(row["age"], since)
                if presence == "live" or not is_starting_or_stopping(summary):
                    sightings[row["owner"]] = Sighting(
                        summary=summary,
                        label=label_of(summary),
                        age=row["age"] + since,
                        presence=presence,
                    )
            return Reading(sightings, self._trouble)

    def _refresh(self) -> None:
        with self._lock:
            under_way = self._reader is not None and self._reader.is_alive()
            if not under_way and time.monotonic() - self._asked_at >= _FRESH:
                self._asked_at = time.monotonic()
                thread = threading.Thread(target=self._read, name="taskglass-replicas", daemon=True)
                with suppress(RuntimeError):  # With no thread to be had, they will read as awaited.
                    thread.start()
                    self._reader = thread
            is_failing = self._trouble and time.monotonic() - self._failed_at < _NO_WAIT_FOR
            reader = None if is_failing else self._reader
            deadline = self._asked_at + _WAIT
        if reader is not None:
            reader.join(deadline - time.monotonic())
            with self._lock:
                if self._read_at < self._asked_at <= time.monotonic() - _WAIT:
                    self._trouble = self._trouble or _NO_ANSWER

    def _read(self) -> None:
        try:
            rows = [row for row in self._queue.processes() if is_summary(row["summary"])]
        except TaskglassError as error:
            with self._lock:
                self._trouble = str(error)
                self._failed_at = time.monotonic()
            return
        for row in rows:
            self._mask(row["summary"])
        with self._lock:
            self._rows = rows
            self._read_at = time.monotonic()
            self._trouble = None

    def _mask(self, summary: dict[str, Any]) -> None:
        """Its writer may not know this process's secrets. One with no page knows no token."""
        summary["health"]["reasons"] = self._masker.mask_data(summary["health"]["reasons"])
        for key in ("slow", "failures"):
            summary[key] = self._masker.mask_data(summary[key])


def _presence(age_when_read: float, since: float) -> Presence:
    """A process is not to blame for the time in which we could not look."""
    if age_when_read >= _SILENT_AFTER:
        return "silent"
    return "live" if since < _SILENT_AFTER else "awaited"

"""The gauges of a `JobQueue`. They are about the whole service, so every process has the same."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from taskglass import BacklogStats, QueueStats
from taskglass.exporting import NameCap
from taskglass_metrics import catalog
from taskglass_metrics.catalog import Labels
from taskglass_metrics.gauges import Reading

_STATES = ("due", "delayed", "running", "failed")


class StoredGauges:
    """Caps the job names of one supervisor name. It has no lock."""

    def __init__(self, max_names: int) -> None:
        self._cap = NameCap(max_names)
        self._seen: dict[str, set[str]] = {}  # By queue.

    def read(self, queue: QueueStats, labels: Labels) -> Iterator[Reading]:
        """A process that is cut off has only old figures, and leaves them to the others."""
        labels = (*labels, ("queue", queue.name))
        yield catalog.QUEUE_REACHABLE, labels, queue.reachable
        if not queue.reachable or queue.counted_at is None:
            return
        yield catalog.QUEUE_COUNTED, labels, queue.counted_at
        # A pushed series that simply ended would be read at its last value for five minutes.
        seen = self._seen.setdefault(queue.name, set())
        by_name: dict[str, list[BacklogStats]] = {name: [] for name in seen}
        for name, backlog in queue.names.items():
            by_name.setdefault(self._cap.key(name, False), []).append(backlog)
        seen.update(by_name)
        for name, backlogs in by_name.items():
            yield from _of_name(backlogs, queue.counted_at, (*labels, ("task", name)))


def _of_name(backlogs: Sequence[BacklogStats], now: float, labels: Labels) -> Iterator[Reading]:
    """`now` is by the database's clock, as the jobs' own times are."""
    for state in _STATES:
        jobs = sum(getattr(each, state) for each in backlogs)
        yield catalog.STORED_JOBS, (*labels, ("state", state)), jobs
    waits = [now - each.oldest_due for each in backlogs if each.oldest_due is not None]
    yield catalog.STORED_WAIT, labels, max([0.0, *waits])
    # Of names that share a label, it is 0 with due jobs only if some of those have no consumer.
    deciding = [each for each in backlogs if each.due] or backlogs
    yield catalog.STORED_CONSUMERS, labels, min((each.consumers for each in deciding), default=0)

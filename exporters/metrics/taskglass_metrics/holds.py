"""The gauges of what holds tasks back: any gate, breakers and needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from taskglass import OTHER_NAME, Stats
from taskglass.exporting import NameCap
from taskglass_metrics import catalog
from taskglass_metrics.catalog import Labels
from taskglass_metrics.gauges import Reading

MAX_LIMITS = 100
MAX_CAUSES = 20  # For each task name.

_OF_A_LIMIT = ("rate", "limit", "breaker", "pause")


class HoldGauges:
    """Caps one supervisor name's values of `limit` and `held_by`. It has no lock."""

    def __init__(self) -> None:
        self._limits = NameCap(MAX_LIMITS)
        self._causes: dict[Labels, set[str]] = {}

    def read(
        self, stats: Stats, labels: Labels, task_labels: Mapping[str, Labels]
    ) -> Iterator[Reading]:
        """Several readings may be of one series, and must be merged."""
        for name, each in stats.names.items():
            yield from self._held(task_labels[name], each.held)
        for name, limit in stats.limits.items():
            if limit.limit.trip_after:
                own = (*labels, ("limit", self._limits.key(name, False)))
                yield catalog.BREAKERS_OPEN, own, limit.open_breakers if stats.running else 0
                yield catalog.OPEN_SINCE, own, limit.open_since if stats.running else None
            if limit.limit.pause_on_retry_after:
                own = (*labels, ("limit", self._limits.key(name, False)))
                yield catalog.LIMITS_PAUSED, own, limit.paused if stats.running else 0
        for name, need in stats.needs.items():
            unready = stats.running and not (need.ready or need.standby)
            yield catalog.UNREADY, task_labels[name], unready
            yield catalog.UNREADY_SINCE, task_labels[name], need.unready_since if unready else None

    def _held(self, labels: Labels, held: Mapping[str, int]) -> Iterator[Reading]:
        if held:
            seen = self._causes.setdefault(labels, set())
            for cause, count in held.items():
                kind, _, name = cause.partition(":")
                if kind in _OF_A_LIMIT:
                    cause = f"{kind}:{self._limits.key(name, False)}"
                if cause not in seen and len(seen) >= MAX_CAUSES:
                    cause = OTHER_NAME
                seen.add(cause)
                yield catalog.HELD, (*labels, ("held_by", cause)), count
        # A pushed series that simply ended would be read at its last value for five minutes.
        for cause in self._causes.get(labels, ()):
            yield catalog.HELD, (*labels, ("held_by", cause)), 0

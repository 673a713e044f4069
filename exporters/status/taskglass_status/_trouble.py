"""Judges and ranks the names, so that the worst comes first."""

from __future__ import annotations

from collections.abc import Sequence

from taskglass import Event, EventKind, NameStats, State
from taskglass_status._activity import Totals

SERIOUS = ("dead", "abandoned", "overdue", "failing", "blocking", "slow")

_ORDER = (*SERIOUS, "failed_lately", None)
_PERSISTENT = 3  # Below this streak a job is only retrying, which is routine.
_ALL_OF_THE_LAST = 20  # As in the supervisor's health.


def trouble_of(
    stats: NameStats, totals: Totals, recent: Sequence[Event], slow: bool, now: float
) -> str | None:
    """The name's most serious problem, if it has one. `recent` ended its last attempts."""
    overdue = stats.success_deadline is not None and stats.success_deadline < now
    failing = stats.failing and (stats.long_lived or stats.streak >= _PERSISTENT)
    last = recent[-_ALL_OF_THE_LAST:]
    only_fails = not any(each.kind is EventKind.ATTEMPT_SUCCEEDED for each in last)
    if stats.dead:
        return "dead"
    if stats.states[State.ABANDONED]:
        return "abandoned"
    if overdue:
        return "overdue"
    if failing or (totals.failed >= _PERSISTENT and only_fails):
        return "failing"
    if totals.blocks:
        return "blocking"
    if slow:
        return "slow"
    if totals.failed or stats.failing:
        return "failed_lately"
    return None


def rank(trouble: str | None, stats: NameStats, totals: Totals) -> tuple[int, float, bool]:
    """Lower for worse. Within one kind of trouble it goes by the share of attempts that failed."""
    # One is added, so that 9 of 9 is worse than 1 of 1.
    share = totals.failed / (totals.succeeded + totals.failed + 1)
    return _ORDER.index(trouble), -share, not stats.long_lived

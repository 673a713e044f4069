"""Carries what `update()` changed in one process to the others, through the record."""

import re
from datetime import timedelta, timezone, tzinfo
from typing import Any

from taskglass._model.declare.backoff import Backoff
from taskglass._model.declare.options import checked_changes
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.schedules import Cron, Interval
from taskglass._singletons.leaders.record import Edits, Options


class SharedOptions:
    """One task's options: as its spec gave them, and as the record last had them."""

    def __init__(self, policy: Policy) -> None:
        self.of_spec = _options_of(policy)
        self._recorded = self.of_spec
        self._followed = self.of_spec

    def unsaved(self, policy: Policy) -> Edits:
        """The edits that were made here, and that the record lacks."""
        return {
            keyword: [self.of_spec[keyword], value]
            for keyword, value in _options_of(policy).items()
            if value != self._recorded[keyword]
        }

    def note_saved(self, edits: Edits) -> None:
        self._recorded = self._recorded | {keyword: new for keyword, (_, new) in edits.items()}
        self._followed = self._recorded

    def note_record_lost(self) -> None:
        self._recorded = self.of_spec
        self._followed = self.of_spec

    def news_in(self, edits: Edits) -> Options:
        """What other processes have changed since the last call.

        An edit holds only for a spec that still gives the value which it replaced.
        """
        wanted = dict(self.of_spec)
        for keyword, (old, new) in edits.items():
            if keyword in wanted and wanted[keyword] == old:
                wanted[keyword] = new
        if wanted == self._followed:
            return {}
        self._followed = wanted
        return {key: value for key, value in wanted.items() if value != self._recorded[key]}

    def note_applied(self, policy: Policy) -> None:
        self._recorded = _options_of(policy)


def fields_for(policy: Policy, options: Options) -> dict[str, object]:
    """The fields of the policy that these stored options replace. Raises if they do not fit."""
    changes = dict(options)
    if "backoff" in changes:
        changes["backoff"] = Backoff(*changes["backoff"])
    if isinstance(changes.get("tz"), int):
        changes["tz"] = timezone(timedelta(seconds=changes["tz"]))
    return checked_changes(policy, changes)


def _options_of(policy: Policy) -> Options:
    """The keywords of `update()`, with values that come back equal from JSON."""
    options: dict[str, Any] = {
        "timeout": policy.timeout,
        "heartbeat_timeout": policy.heartbeat_timeout,
        "max_retries": policy.max_retries,
        "backoff": list(policy.backoff),
        "jitter": policy.jitter,
    }
    if isinstance(policy.schedule, Interval):
        options["every"] = policy.schedule.every
    elif isinstance(policy.schedule, Cron):
        options["expression"] = policy.schedule.expression
        options["tz"] = _stored_zone(policy.schedule.zone)
    return options


def _stored_zone(zone: tzinfo) -> str | int:
    if isinstance(zone, timezone):
        return round(zone.utcoffset(None).total_seconds())
    return re.sub(r" at 0x\w+", "", str(zone))  # A tzinfo may have no name but its address.

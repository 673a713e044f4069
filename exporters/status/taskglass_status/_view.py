"""Adds the processes of a service up into one view, for the page and for the command."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from statistics import median
from typing import Any, Literal, NamedTuple, TypeAlias

from taskglass.exporting import TROUBLES
from taskglass_status._filter import DEFAULT_LIMIT
from taskglass_status._places import place_of, stack_in

Presence: TypeAlias = Literal["live", "awaited", "silent", "dead"]

_HEALTH = ("down", "degraded", "ok")
_TROUBLES = (*TROUBLES, None)
_MAX_SLOW = 20
# Health gives a graver reason, such as a critical task's failure, ahead of these.
_STARTING_OR_STOPPING = ("The supervisor is not running.", "The supervisor is shutting down.")


class Sighting(NamedTuple):
    """What is known of one process of a service.

    Attributes:
        summary: The last that it told of itself, as `summarize` gives it.
        label: What readers call it, such as its port.
        age: The seconds since that summary.
        presence: "live"; "awaited" if the summary is old, but a newer one was only just asked for;
            "silent" if that is overdue; or "dead" if it is known to have ended with no shutdown.
        reachable: Whether its own reports can be had, under `/processes/ID/`.
    """

    summary: Mapping[str, Any]
    label: str
    age: float = 0.0
    presence: Presence = "live"
    reachable: bool = False


class _Entry(NamedTuple):
    """One of a list in a summary, and whose it is."""

    sighting: Sighting
    data: Mapping[str, Any]

    @property
    def process(self) -> str:
        return str(self.sighting.summary["process"])


def service_view(
    sightings: Sequence[Sighting],
    now: float,
    limit: int = DEFAULT_LIMIT,
    *,
    lacks_some: bool = False,
) -> dict[str, Any]:
    """The data of `/service.json` for one or more processes, with times by the clock of `now`.

    Its figures are those of the live processes, or if none is, the last ones of the others.

    Args:
        sightings: The processes.
        now: The time, in Unix seconds.
        limit: The most names, failures and reasons to list.
        lacks_some: Whether there may be other processes, which makes every count a lower bound.
    """
    counted = [each for each in sightings if each.presence == "live"] or list(sightings)
    summaries = [each.summary for each in counted]
    has_all = not lacks_some and all(each.presence in ("live", "dead") for each in sightings)
    has_all_names = all(map(_lists_all_names, summaries))
    has_all_failures = all(each["failures_complete"] for each in summaries)
    has_all_attempts = all(each["attempts"] is not None for each in summaries)
    reasons = _reasons(sightings)
    names = _names(counted, now, complete=has_all)
    failures = _failures(counted, now, complete=has_all)
    return {
        "supervisor": sightings[0].summary["supervisor"],
        "now": now,
        "health": {
            "status": _status_of_all(sightings),
            "reasons": reasons[:limit],
            "reasons_total": len(reasons),
        },
        "processes": [_process(each, now) for each in sightings],
        "complete": has_all,
        "active": sum(each["active"] for each in summaries),
        "states": _added(each["states"] for each in summaries),
        "attempts": _added(each["attempts"] for each in summaries),
        "attempts_complete": has_all and has_all_attempts,
        "slow": [_slow(entry, now) for entry in _in_turns(counted, "slow")[:_MAX_SLOW]],
        "slow_total": sum(each["slow_total"] for each in summaries),
        "slow_complete": has_all and all(each["slow_complete"] for each in summaries),
        "names": names[:limit],
        "names_total": max(len(names), *(each["names_total"] for each in summaries)),
        "names_complete": has_all and has_all_names,
        "failures": failures[:limit],
        "failures_complete": has_all and has_all_failures and len(failures) <= limit,
    }


def is_starting_or_stopping(summary: Mapping[str, Any]) -> bool:
    """Whether that is the only reason why a process is `down`."""
    return any(reason in _STARTING_OR_STOPPING for reason in summary["health"]["reasons"][:1])


def _status_of_all(sightings: Sequence[Sighting]) -> str:
    """The worst. While any process is at work, those that a deploy replaces do not count."""
    settled = [each for each in sightings if not is_starting_or_stopping(each.summary)]
    has_one_at_work = any(each.presence in ("live", "awaited") for each in settled)
    judged = [
        each
        for each in sightings
        if not (
            has_one_at_work and each.presence == "live" and is_starting_or_stopping(each.summary)
        )
    ]
    return min(map(_status, judged), key=_HEALTH.index)


def _status(sighting: Sighting) -> str:
    if sighting.presence == "live":
        return str(sighting.summary["health"]["status"])
    return "ok" if sighting.presence == "awaited" else "degraded"


def _reasons_of(sighting: Sighting) -> Sequence[str]:
    if sighting.presence == "awaited":
        return ["The process has not answered yet."]
    if sighting.presence == "silent":
        return ["The process has fallen silent: it is frozen, overloaded or cut off."]
    if sighting.presence == "dead":
        return ["The process died, with no shutdown."]
    reasons: Sequence[str] = sighting.summary["health"]["reasons"]
    return reasons


def _reasons(sightings: Sequence[Sighting]) -> list[dict[str, Any]]:
    """Each once, with the processes that give it. Those of the worst processes come first."""
    worst_first = sorted(
        sightings, key=lambda each: (_HEALTH.index(_status(each)), each.presence == "live")
    )
    processes: dict[str, list[str]] = {}
    for sighting in worst_first:
        for text in dict.fromkeys(_reasons_of(sighting)):
            processes.setdefault(text, []).append(sighting.summary["process"])
    return [{"text": text, "processes": ids} for text, ids in processes.items()]


def _process(sighting: Sighting, now: float) -> dict[str, Any]:
    summary = sighting.summary
    as_told = ("host", "pid", "leader", "loop_lag", "active", "states", "attempts", "slow_total")
    return {
        "id": summary["process"],
        "label": sighting.label,
        "presence": sighting.presence,
        "age": sighting.age,
        "reachable": sighting.reachable,
        "status": summary["health"]["status"],
        "starting_or_stopping": is_starting_or_stopping(summary),
        "started_at": _our_time(summary["started_at"], sighting, now),
        **{key: summary[key] for key in as_told},
    }


def _our_time(theirs: float | None, sighting: Sighting, now: float) -> float | None:
    """The clocks of two machines may differ."""
    return None if theirs is None else theirs - float(sighting.summary["now"]) + now - sighting.age


def _added(counts: Iterable[Mapping[str, int] | None]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each or {})
    return dict(total)


def _in_turns(sightings: Sequence[Sighting], key: str) -> list[_Entry]:
    """Each process has put its worst first, so they take turns."""
    lists = ([_Entry(each, data) for data in each.summary[key]] for each in sightings)
    return [entry for entry in chain.from_iterable(zip_longest(*lists)) if entry is not None]


def _without(entries: list[_Entry], sightings: Sequence[Sighting]) -> list[Mapping[str, Any]]:
    """The summaries that have none of these entries, perhaps only for want of room."""
    listed_by = {entry.process for entry in entries}
    return [each.summary for each in sightings if each.summary["process"] not in listed_by]


def _lists_all_names(summary: Mapping[str, Any]) -> bool:
    return bool(len(summary["names"]) == summary["names_total"])


def _slow(entry: _Entry, now: float) -> dict[str, Any]:
    return {
        **entry.data,
        "process": entry.process,
        "started_at": _our_time(entry.data["started_at"], entry.sighting, now),
        "place": place_of(entry.data.get("stack")),
    }


def _names(sightings: Sequence[Sighting], now: float, complete: bool) -> list[dict[str, Any]]:
    by_name: dict[str, list[_Entry]] = {}
    for entry in _in_turns(sightings, "names"):
        by_name.setdefault(entry.data["name"], []).append(entry)
    rows = []
    for entries in by_name.values():
        others = _without(entries, sightings)
        none_elsewhere = complete and all(map(_lists_all_names, others))
        rows.append(_name(entries, now, complete=none_elsewhere))
    return sorted(rows, key=lambda row: _TROUBLES.index(row["trouble"]))


def _name(entries: list[_Entry], now: float, complete: bool) -> dict[str, Any]:
    worst_first = sorted(entries, key=lambda entry: _TROUBLES.index(entry.data["trouble"]))
    rows = [entry.data for entry in worst_first]
    successes = (_our_time(entry.data["last_success"], entry.sighting, now) for entry in entries)
    durations = [seconds for row in rows for seconds, _ in row.get("durations", ())]
    return {
        "name": rows[0]["name"],
        "trouble": rows[0]["trouble"],
        "states": _added(row["states"] for row in rows),
        "attempts": _added(row["attempts"] for row in rows),
        "complete": complete,
        "last_success": max(filter(None, successes), default=None),
        "median_duration": median(durations) if durations else None,
        "processes": [entry.process for entry in worst_first],
        "troubled": [entry.process for entry in worst_first if entry.data["trouble"]],
    }


def _failures(sightings: Sequence[Sighting], now: float, complete: bool) -> list[dict[str, Any]]:
    alike: dict[Hashable, list[_Entry]] = {}
    for entry in _in_turns(sightings, "failures"):
        alike.setdefault(tuple(_likeness(entry.data["event"])), []).append(entry)
    merged = []
    for key, entries in alike.items():
        others = _without(entries, sightings)
        none_elsewhere = complete and all(each["failures_complete"] for each in others)
        merged.append({"id": repr(key), **_failure(entries, now, complete=none_elsewhere)})
    return merged


def _likeness(event: Mapping[str, Any]) -> Iterator[object]:
    yield from (event.get(key) for key in ("kind", "task", "limit", "rejection"))
    yield event.get("error", {}).get("type")
    yield place_of(stack_in(event))


def _failure(entries: list[_Entry], now: float, complete: bool) -> dict[str, Any]:
    def time_of(entry: _Entry) -> float | None:
        time_ns = entry.data["event"].get("time_ns")
        return _our_time(None if time_ns is None else time_ns / 1e9, entry.sighting, now)

    latest = max(entries, key=lambda entry: time_of(entry) or 0.0)
    event = dict(latest.data["event"])
    if (at := time_of(latest)) is not None:
        event["time_ns"] = int(at * 1e9)
    processes = list(dict.fromkeys(entry.process for entry in [latest, *entries]))
    return {
        "count": sum(entry.data["count"] for entry in entries),
        "complete": complete and all(entry.data.get("complete") for entry in entries),
        "gave_up": sum(entry.data.get("gave_up", 0) for entry in entries),
        "place": place_of(stack_in(event)),
        "event": event,
        "processes": processes,
    }

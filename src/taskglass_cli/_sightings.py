"""Gathers what `taskglass status` adds up: the reports that came, and the others' summaries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from taskglass_cli._addresses import Address
from taskglass_cli._client import Answers
from taskglass_status import Sighting


class Gathered(NamedTuple):
    """The processes in the order of their labels, and whether their counts are lower bounds."""

    sightings: list[Sighting]
    lacks_some: bool


def gather(
    answers: Answers, others: Mapping[Address, Sighting], filters: Mapping[str, str]
) -> Gathered:
    """A report has all that a summary does, and its lists are filtered, so it stands in for one."""
    found = []
    for address, report in answers.found:
        # Format 1 need not have these.
        defaults = {"process": address.url, "slow_complete": True, "failures_complete": True}
        found.append(Sighting(defaults | report, address.short, reachable=True))
    lacks_some = bool(answers.problems)
    answered = {each.address for each in answers.found}
    for address, sighting in others.items():
        if address in answered:
            continue
        summary = sighting.summary
        if filters:
            lacks_some |= sighting.presence == "live" and not _can_be_narrowed(summary, filters)
            summary = _narrowed(summary, filters)
        found.append(sighting._replace(summary=summary, reachable=False))
    return Gathered(sorted(found, key=lambda each: (len(each.label), each.label)), lacks_some)


def takes_name(filters: Mapping[str, str], name: str) -> bool:
    """Whether it passes --name and --search."""
    searched = filters.get("search", "").strip().casefold()
    return filters.get("name", name) == name and searched in name.casefold()


def _are_only_of_names(filters: Mapping[str, str]) -> bool:
    """A summary tells tasks apart by nothing else."""
    return filters.keys() <= {"name", "search"}


def _can_be_narrowed(summary: Mapping[str, Any], filters: Mapping[str, str]) -> bool:
    return _are_only_of_names(filters) and len(summary["names"]) == summary["names_total"]


def _narrowed(summary: Mapping[str, Any], filters: Mapping[str, str]) -> dict[str, Any]:
    """With only the names and failures that are known to match."""

    def matches(name: str | None) -> bool:
        return name is not None and _are_only_of_names(filters) and takes_name(filters, name)

    names = [each for each in summary["names"] if matches(each["name"])]
    failures = [each for each in summary["failures"] if matches(each["event"].get("task"))]
    return {**summary, "names": names, "names_total": len(names), "failures": failures}

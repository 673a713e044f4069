"""What the stored records of its limits say about a waiting job, for operators."""

from collections.abc import Mapping
from typing import Any

from taskglass._engine.dispatch.rate import Start
from taskglass._model.declare.limits import Limit
from taskglass._model.declare.policy import Policy
from taskglass._queue import rows
from taskglass._queue.consumer.limits import table
from taskglass._queue.consumer.limits.leases import keys_for
from taskglass._queue.consumer.limits.records import read_record
from taskglass._queue.lookups import Filter
from taskglass._queue.store import Store

_RECORD = """
    SELECT record, saved_at, {now} FROM taskglass_limits
    WHERE queue = :queue AND name = :name AND value = :value"""


def limits_of(store: Store, policy: Policy, job: Filter) -> list[dict[str, Any]]:
    """Each has its `name`. One that holds the job has `held_by`, and `until` if that is known."""
    by_name = {limit.name: limit for limit in policy.limits}
    found = store.run(
        f"SELECT labels, costs FROM taskglass_jobs WHERE {job.condition}", **job.values
    )
    return [
        {"name": key.name} | _hold(store, by_name[key.name], key, rows.read_costs(costs) or {})
        for labels, costs in found
        for key in keys_for(policy, rows.read_labels(labels))
    ]


def _hold(store: Store, limit: Limit, key: table.Key, costs: Mapping[str, int]) -> dict[str, Any]:
    for text, saved_at, now in store.run(_RECORD, name=key.name, value=key.value):
        record = read_record(text, saved_at)
        if record.paused_until > now:
            return {"held_by": "pause", "until": record.paused_until}
        if record.breaker is not None and record.breaker.is_open:
            return {"held_by": "breaker", "until": record.breaker.probe_at}
        if limit.rate:
            frees_at = _room_at(record.likely_starts, limit.rate - costs.get(limit.name, 1))
            if frees_at > now:
                return {"held_by": "rate", "until": frees_at}
        if limit.concurrent:
            running = table.running_elsewhere(store, "", record.running)
            if len(running) >= limit.concurrent:
                return {"held_by": "limit"}
    return {}


def _room_at(starts: list[Start], allowed: int) -> float:
    """From when the starts that still count cost no more than `allowed` together."""
    for expiry, cost in sorted(starts, reverse=True):
        allowed -= cost
        if allowed < 0:
            return expiry
    return 0.0

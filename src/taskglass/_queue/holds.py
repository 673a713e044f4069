"""What the stored records of its limits say about a waiting job, for operators."""

from collections.abc import Mapping
from typing import Any

from taskglass._model.declare.policy import Policy
from taskglass._queue.consumer.limits.leases import keys_for
from taskglass._queue.consumer.limits.records import read_record
from taskglass._queue.consumer.limits.table import Key
from taskglass._queue.store import Store

_RECORD = """
    SELECT record, saved_at, {now} FROM taskglass_limits
    WHERE queue = :queue AND name = :name AND value = :value"""


def limits_of(store: Store, policy: Policy, labels: Mapping[str, str]) -> list[dict[str, Any]]:
    """Each has its `name`. If a pause or a breaker holds the job, also `held_by` and `until`."""
    return [{"name": key.name, **_hold(store, key)} for key in keys_for(policy, labels)]


def _hold(store: Store, key: Key) -> dict[str, Any]:
    for text, saved_at, now in store.run(_RECORD, name=key.name, value=key.value):
        record = read_record(text, saved_at)
        if record.paused_until > now:
            return {"held_by": "pause", "until": record.paused_until}
        if record.breaker is not None and record.breaker.is_open:
            return {"held_by": "breaker", "until": record.breaker.probe_at}
    return {}

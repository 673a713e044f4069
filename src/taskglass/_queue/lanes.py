"""A job's lane stands for its values of the labels that its limits go `by`.

A limit that holds the first job of a lane holds them all, so nobody looks at the others. A lane
that goes by further labels does as well. So lanes are only ever split, and two releases that differ
in their `by` do not undo each other's work.
"""

import json
from collections.abc import Collection, Mapping
from hashlib import blake2b

from taskglass._model.declare.policy import Policy

_SEPARATOR = "\n"  # No key of a label has one.


def keys_of(policy: Policy) -> set[str]:
    return {limit.by for limit in policy.limits if limit.by}


def lane_of(keys: Collection[str], labels: Mapping[str, str] | None) -> str:
    """The values are hashed, so that it always fits in an index. With no keys it is empty."""
    if not keys:
        return ""
    values = json.dumps([(labels or {}).get(key) for key in sorted(keys)])
    return _SEPARATOR.join([blake2b(values.encode(), digest_size=12).hexdigest(), *sorted(keys)])


def keys_in(lane: str) -> set[str]:
    return set(lane.split(_SEPARATOR)[1:])

"""The statements that find the jobs whose turn has come, and take them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import inf
from typing import Literal, NamedTuple

from taskglass._queue.store import Store

_LOOK = """
    SELECT
        (
            SELECT due FROM taskglass_jobs WHERE queue = :queue AND state = 'delayed'
            ORDER BY due LIMIT 1
        ) - {now},
        (
            SELECT number FROM taskglass_jobs WHERE queue = :queue AND {turn_is_unsettled}
            ORDER BY number LIMIT 1
        ),
        (SELECT due FROM taskglass_schedules WHERE queue = :queue ORDER BY due LIMIT 1) - {now}"""

_END_DELAYS = """
    WITH due_jobs AS MATERIALIZED (
        SELECT number FROM taskglass_jobs
        WHERE queue = :queue AND state = 'delayed' AND due <= {now}
        ORDER BY due LIMIT 1000 {skip_locked}
    )
    UPDATE taskglass_jobs SET state = 'ready' WHERE number IN (SELECT number FROM due_jobs)"""

_IN_ORDER = "ORDER BY due - priority, number"
_OF_LINE = "queue = :queue AND name = :name AND {claimable} AND state = :state"

_LINES_WITH_JOBS = f"""
    SELECT line.name, line.state FROM {{rows :lines AS line(name text, state text)}}
    WHERE (
        SELECT number FROM taskglass_jobs
        WHERE queue = :queue AND name = line.name AND {{claimable}} AND state = line.state
        {_IN_ORDER} LIMIT 1
    ) IS NOT NULL"""

_RANKS = (
    f"SELECT due - priority, number FROM taskglass_jobs WHERE {_OF_LINE} {_IN_ORDER} LIMIT :count"
)

# A job that was taken from this process may still run here, so it must not come back yet.
_CLAIM = f"""
    WITH chosen AS MATERIALIZED (
        SELECT number FROM taskglass_jobs
        WHERE {_OF_LINE}
            AND number NOT IN (SELECT number FROM {{rows :held AS held(number bigint)}})
        {_IN_ORDER} LIMIT :count {{skip_locked}}
    )
    UPDATE taskglass_jobs
    SET state = 'running', owner = :owner, attempts = attempts + 1, started_at = {{now}}
    WHERE number IN (SELECT number FROM chosen)
    RETURNING
        due - priority, number, token, args, labels, context, slot, priority, {{now}} - due,
        attempts - 1, retries, crashes, scheduled_at"""


class Line(NamedTuple):
    """Jobs that a process can either all start, or none. Suspects have a crash behind them."""

    name: str
    state: Literal["ready", "suspect"]


class Claim(NamedTuple):
    """A job that is now this process's. Claims sort in the order in which they should start."""

    rank: float
    number: int
    token: str
    args: str
    labels: str | None
    context: str | None
    slot: str | None
    priority: float
    waited: float
    attempts: int
    retries: int
    crashes: int
    scheduled_at: float | None


class Outlook(NamedTuple):
    """The times are seconds from now, and infinite if there is nothing to wait for."""

    next_delay_ends_in: float
    next_tick_in: float
    has_unsettled_turns: bool


def look(store: Store) -> Outlook:
    [(delay, unsettled, tick)] = store.run(_LOOK)
    return Outlook(
        next_delay_ends_in=inf if delay is None else delay,
        next_tick_in=inf if tick is None else tick,
        has_unsettled_turns=unsettled is not None,
    )


def end_delays(store: Store) -> None:
    """Until then they are in no line, so that no claim has to pass over them."""
    store.run(_END_DELAYS)


def lines_with_jobs(store: Store, names: Iterable[str]) -> list[Line]:
    lines = [{"name": name, "state": state} for name in names for state in ("suspect", "ready")]
    return [Line(*row) for row in store.run(_LINES_WITH_JOBS, lines=lines)]


def share_out(store: Store, rooms: Mapping[Line, int]) -> Mapping[Line, int]:
    """The lines may have their room in common, so the largest goes to the best jobs of them all."""
    if len(rooms) < 2:
        return rooms
    ranked = sorted(
        (rank, line)
        for line, room in rooms.items()
        for rank in store.run(_RANKS, **line._asdict(), count=room)
    )
    return Counter(line for _, line in ranked[: max(rooms.values())])


def claim(store: Store, line: Line, count: int, *, owner: str, held: Iterable[int]) -> list[Claim]:
    numbers = [{"number": number} for number in held]
    rows = store.run(_CLAIM, **line._asdict(), count=count, owner=owner, held=numbers)
    return sorted(Claim(*row) for row in rows)

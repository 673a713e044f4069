"""The statements that find the jobs whose turn has come, and take them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Literal, NamedTuple, TypeAlias

from taskglass._queue.database.statements import listed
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

IN_ORDER = "ORDER BY due - priority, number"
OF_LINE = "queue = :queue AND name = :name AND {claimable} AND state = :state"
_IN_NO_LANE = f"{OF_LINE} AND lane = ''"

_LAST_LANES = """
    SELECT line.name, line.state, (
        SELECT lane FROM taskglass_jobs
        WHERE queue = :queue AND name = line.name AND {claimable} AND state = line.state
        ORDER BY lane DESC LIMIT 1
    )
    FROM {rows :lines AS line(name text, state text)}"""

_RANKS = f"""
    SELECT due - priority, number FROM taskglass_jobs WHERE {_IN_NO_LANE} {IN_ORDER} LIMIT :count"""

_TAKE_CHOSEN = """
    UPDATE taskglass_jobs
    SET state = 'running', owner = :owner, attempts = attempts + 1, started_at = {now}
    WHERE number IN (SELECT number FROM chosen)
    RETURNING
        due - priority, number, token, args, labels, context, slot, priority, {now} - due,
        attempts - 1, retries, crashes, scheduled_at, costs"""

# A job that was taken from this process may still run here, so it must not come back yet.
_CLAIM = f"""
    WITH chosen AS MATERIALIZED (
        SELECT number FROM taskglass_jobs WHERE {_IN_NO_LANE} AND NOT {{is_listed}}
        {IN_ORDER} LIMIT :count {{skip_locked}}
    ) {_TAKE_CHOSEN}"""

_CLAIM_LISTED = f"""
    WITH chosen AS MATERIALIZED (
        SELECT number FROM taskglass_jobs WHERE {{is_listed}} AND state = :state {{skip_locked}}
    ) {_TAKE_CHOSEN}"""

Rank: TypeAlias = tuple[float, int]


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
    costs: str | None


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


def lines_with_jobs(store: Store, names: Iterable[str]) -> dict[Line, bool]:
    """Says of each whether any of its jobs is in a lane."""
    lines = [{"name": name, "state": state} for name in names for state in ("suspect", "ready")]
    rows = store.run(_LAST_LANES, lines=lines)
    return {Line(name, state): bool(lane) for name, state, lane in rows if lane is not None}


def share_out(
    store: Store, rooms: Mapping[Line, int], picked: Mapping[Line, Sequence[Rank]]
) -> Mapping[Line, int]:
    """The lines may have their room in common, so the largest goes to the best jobs of them all.

    Of a line in `picked`, only those jobs may start.
    """
    if len(rooms) < 2:
        return rooms
    ranked = sorted(
        (rank, line)
        for line, room in rooms.items()
        for rank in (
            picked[line] if line in picked else store.run(_RANKS, **line._asdict(), count=room)
        )
    )
    return Counter(line for _, line in ranked[: max(rooms.values())])


def claim(store: Store, line: Line, count: int, *, owner: str, held: Iterable[int]) -> list[Claim]:
    rows = store.run(_CLAIM, **line._asdict(), count=count, owner=owner, jobs=listed(held))
    return sorted(Claim(*row) for row in rows)


def claim_listed(store: Store, line: Line, numbers: Iterable[int], *, owner: str) -> list[Claim]:
    """Those of these jobs that are still in the line."""
    rows = store.run(_CLAIM_LISTED, state=line.state, owner=owner, jobs=listed(numbers))
    return sorted(Claim(*row) for row in rows)

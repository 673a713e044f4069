"""Who may write a record, and what its next owner inherits from it. Pure: no clock, no I/O."""

from typing import NamedTuple

from taskglass._engine.dispatch.position import Position
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.schedules import CLOCK_CORRECTION, Cron, Interval, Schedule, iso
from taskglass._singletons.leaders.assignment import Bid
from taskglass._singletons.leaders.record import Edits, Options, Record

MAX_COUNTED_TICKS = 50_000  # Of cron, which must list them: a month of minutes.
_CLOCK_TOLERANCE = 5.0
_INTERVAL_CORRECTION = 60.0


class Request(NamedTuple):
    """What one task wants of its record."""

    key: str
    owner: str
    policy: Policy
    spec_options: Options
    edits: Edits
    bid: Bid | None
    """`None` gives up the assignment."""
    take: bool
    """If it is assigned, become the owner, and inherit."""
    position: Position | None
    """Save this, and `running`, if it is still the owner."""
    running: bool
    leaving: bool
    pause: bool | None
    skip_to: float | None
    not_before: float


class Missed(NamedTuple):
    """Ticks in a row that will never run."""

    first: float
    ticks: int


class StartingPoint(NamedTuple):
    """Where the new owner goes on. With no `next_tick`, that is where a new task would."""

    position: Position
    missed: Missed | None = None
    failed_run: float | None = None
    """The tick of a run that was cut short. It is retried if it is still the position's."""
    notice: str | None = None


def steer(record: Record, request: Request) -> Record:
    """The record after the part of the request that any process may make."""
    if request.pause is not None:
        position = record.position._replace(deadline=None)  # A pause is not to blame on the task.
        record = record._replace(paused=request.pause, position=position)
    if request.skip_to is not None:
        record = record._replace(skip_to=request.skip_to)
    edits = {**record.edits, **request.edits}
    return record._replace(edits={key: pair for key, pair in edits.items() if pair[0] != pair[1]})


def is_available(record: Record, request: Request, *, vacant: bool) -> bool:
    """Whether the task that asks comes before the one that is assigned, if any is."""
    if request.bid is None or record.assignee == request.owner:
        return False
    return vacant or record.rank is None or request.bid.rank.beats(record.rank)


def assign(record: Record, request: Request, *, vacant: bool) -> Record:
    """The record after the request's bid. It is `vacant` if no live process is assigned."""
    bid = request.bid
    ours = record.assignee == request.owner
    if bid is None or not bid.has_needs:
        return record._replace(assignee=None, rank=None) if ours else record
    if ours or (bid.has_waited and is_available(record, request, vacant=vacant)):
        return record._replace(assignee=request.owner, rank=bid.rank, unused_since=None)
    return record


def save_position(record: Record, request: Request, position: Position, now: float) -> Record:
    """The record with this position, if the task that asks owns it or may begin it."""
    begins = record.owner is None and record.assignee == request.owner
    if record.owner != request.owner and not begins:
        return record
    return record._replace(
        owner=request.owner,
        position=position,
        running=request.running,
        saved_at=now,
    )


def take(record: Record, request: Request, now: float) -> Record:
    """Nothing is counted here, so that a taker who dies at once leaves it all to the next."""
    position = record.position
    if _is_from_a_wrong_clock(record, request.policy, now):
        position = position._replace(
            last_tick=None, next_tick=None, retry_at=None, last_success=None, deadline=None
        )
        record = record._replace(skip_to=None, saved_at=now)
    # A deploy that changes an option ends its edit for good.
    edits = {
        keyword: pair
        for keyword, pair in record.edits.items()
        if pair[0] == request.spec_options.get(keyword)
    }
    return record._replace(
        owner=request.owner, running=False, leaving=False, position=position, edits=edits
    )


def _is_from_a_wrong_clock(record: Record, policy: Policy, now: float) -> bool:
    limit = CLOCK_CORRECTION if isinstance(policy.schedule, Cron) else _INTERVAL_CORRECTION
    return (record.saved_at or 0.0) > now + limit


def clock_warning(record: Record, policy: Policy, now: float) -> str | None:
    """What to say on taking a record that was saved in the future."""
    if policy.schedule is None or (ahead := (record.saved_at or 0.0) - now) <= _CLOCK_TOLERANCE:
        return None
    wrong = _is_from_a_wrong_clock(record, policy, now)
    then = "It goes by this clock" if wrong else "It waits, so that no tick runs twice"
    return (
        f"The record of {policy.name} was saved by a clock {ahead:.0f} s ahead of this one."
        f" {then}. Check the hosts' clocks."
    )


def inherit(record: Record, request: Request, now: float) -> StartingPoint:
    """What follows from a record that has just been taken."""
    policy = request.policy
    position = record.position
    if (schedule := policy.schedule) is None:
        return StartingPoint(Position())
    position, failed_run = _settle_run(position, policy.max_retries)
    missed = notice = None
    if position.schedule is not None and position.schedule != schedule.identity():
        notice = (
            f"The schedule of {policy.name} changed from {position.schedule} to"
            f" {schedule.identity()}. No tick is made up that only one of them has."
        )
        position, missed = _change_schedule(position, schedule, now)
    start = max(now, request.not_before, record.skip_to or 0.0, record.saved_at or 0.0)
    position = _drop_old_delay(position, schedule, max(start, position.last_tick or 0.0))
    if position.next_tick is not None and not record.paused:
        tick = schedule.first_from(position.next_tick, record.skip_to or 0.0)
        tick, late = _catch_up(tick, schedule, policy, max(now, request.not_before))
        position = position._replace(next_tick=tick)
        missed = late or missed
    return StartingPoint(position, None if record.paused else missed, failed_run, notice)


def _settle_run(position: Position, max_retries: int | None) -> tuple[Position, float | None]:
    """Count an attempt that was cut short, and end its run if no retry is left."""
    failed_run = position.run_at if position.cut_short else None
    if failed_run is not None:
        position = position._replace(retries=position.retries + 1, retry_at=None)
    if position.run_at is None or (max_retries is not None and position.retries > max_retries):
        position = position._replace(run_at=None, retries=0, retry_at=None)
    return position._replace(cut_short=False), failed_run


def _change_schedule(
    position: Position, schedule: Schedule, now: float
) -> tuple[Position, Missed | None]:
    tick = position.next_tick
    last = position.last_tick
    due = None if tick is None or tick > now else tick
    if isinstance(schedule, Interval):
        tick = max(0.0 if last is None else last + schedule.every, now if due is None else due)
        due = due if tick > now else None
    elif due is not None and schedule.first_from(0.0, due) == due:
        tick = due
        due = None
    else:
        tick = schedule.after(max(now, last or 0.0))
    deadline = position.deadline if position.streak else None  # A change does not hide failures.
    missed = None if due is None else Missed(due, 1)
    return position._replace(next_tick=tick, deadline=deadline), missed


def _drop_old_delay(position: Position, schedule: Schedule, start: float) -> Position:
    """A tick further from `start` than the schedule allows is from a `delay` that is gone."""
    if isinstance(schedule, Cron):
        first = furthest = schedule.after(start)
    else:  # Moving to the shared grid can take a second interval.
        first = start
        furthest = start + 2 * schedule.every
    if position.next_tick is None or position.next_tick <= furthest:
        return position
    return position._replace(next_tick=first, deadline=None)


def _catch_up(
    tick: float, schedule: Schedule, policy: Policy, now: float
) -> tuple[float, Missed | None]:
    """The tick to run next, which may have passed, and those before it."""
    latest, skipped = schedule.catch_up(tick, now - policy.jitter - tick, MAX_COUNTED_TICKS)
    if policy.catch_up is not None and now - policy.jitter - latest > policy.catch_up:
        # With no fixed rate, the interval counts from the run that was given up.
        latest = schedule.after(latest if schedule.fixed_rate else now)
        skipped += 1
    return latest, Missed(tick, skipped) if skipped else None


def missed_meanwhile(record: Record, policy: Policy, now: float) -> tuple[Missed, float] | None:
    """The ticks that another process's long run has cost since the last count, and `skip_to`."""
    schedule = policy.schedule
    position = record.position
    if schedule is None or position.next_tick is None or record.paused or not record.leaving:
        return None
    if position.schedule != schedule.identity():
        return None
    tick = schedule.first_from(position.next_tick, record.skip_to or 0.0)
    latest, skipped = schedule.catch_up(tick, now - policy.jitter - tick)
    return (Missed(tick, skipped), latest) if skipped else None


def cut_short_message(tick: float) -> str:
    """The error of an attempt that ended with its process or its lead."""
    return f"The run for {iso(tick)} was cut short by a shutdown, a crash or a lost lock."

"""Turns the ticks of stored schedules into jobs. Whichever process comes first does it."""

import time
from collections import Counter
from math import inf
from typing import NamedTuple

from taskglass._engine.engine import Engine
from taskglass._model.report.events import Event
from taskglass._model.report.failures import describe
from taskglass._model.words import EventKind
from taskglass._queue.rows import new_token
from taskglass._queue.schedules import WAITING_TICK, Timing, schedule_of, slot_of
from taskglass._queue.store import Store

_UNREADABLE_RETRY = 10.0
_SUMMED_FOR = 10.0

# Counting the ticks of a long gap is slow. This keeps the transaction short, since it holds up
# other writers, and PostgreSQL ends it if it stays idle.
_LONGEST_COUNTING = 0.05  # Seconds. The schedules that are left stay due for the next round.

_DUE = """
    SELECT key, name, cron, tz, every, next_tick, {now} FROM taskglass_schedules
    WHERE queue = :queue AND due <= {now} ORDER BY due LIMIT 100 {skip_locked}"""
_TICKS = """{rows :ticks AS tick(
        key text, name text, slot text, token text, moment double precision,
        next_tick double precision, due double precision, missed bigint
    )}"""
_REPLACE_WAITING = f"""
    UPDATE taskglass_jobs SET scheduled_at = late.moment
    FROM (
        SELECT tick.moment, (
            SELECT number FROM taskglass_jobs
            WHERE queue = :queue AND slot = tick.slot AND {WAITING_TICK}
            ORDER BY due DESC LIMIT 1
        ) AS number
        FROM {_TICKS}
    ) AS late
    WHERE taskglass_jobs.number = late.number AND attempts = 0 AND finished_at IS NULL
    RETURNING taskglass_jobs.slot"""

# Neither of these joins the schedules, since either database may then read them all for each tick.
_ITS_SCHEDULE = "FROM taskglass_schedules WHERE queue = :queue AND key = tick.key"
_INSERT = f"""
    INSERT INTO taskglass_jobs (
        token, queue, name, args, labels, priority, slot, turn, state,
        due, scheduled_at, enqueued_at
    )
    SELECT
        token, :queue, name,
        (SELECT args {_ITS_SCHEDULE}),
        (SELECT labels {_ITS_SCHEDULE}),
        (SELECT priority {_ITS_SCHEDULE}),
        slot, 'new', 'queued', moment, moment, {{now}}
    FROM {_TICKS}"""
# The rows are locked, so this only ever updates. SQLite needs the WHERE before ON CONFLICT.
_ADVANCE = f"""
    INSERT INTO taskglass_schedules (queue, key, name, args, priority, next_tick, due, missed)
    SELECT :queue, key, name, '', 0, next_tick, due, missed FROM {_TICKS} WHERE true
    ON CONFLICT (queue, key) DO UPDATE SET
        next_tick = excluded.next_tick, due = excluded.due,
        missed = taskglass_schedules.missed + excluded.missed"""


class _Tick(NamedTuple):
    key: str
    name: str
    slot: str
    token: str
    moment: float | None  # None if it makes no job.
    next_tick: float
    due: float
    missed: int


class TickReport(NamedTuple):
    missed: Counter[str]  # By name.
    unreadable: dict[str, Exception]  # By key.


def make_ticks(store: Store) -> TickReport:
    """Of the ticks that have passed the latest runs, and the earlier ones count as missed."""
    ticks = []
    unreadable: dict[str, Exception] = {}
    with store.transaction():
        due = store.run(_DUE)
        deadline = time.monotonic() + _LONGEST_COUNTING
        for key, name, cron, tz, every, next_tick, now in due:
            try:
                ticks.append(_tick_of(key, name, Timing(cron, tz, every), next_tick, now))
            except Exception as error:  # Such as a zone that this host lacks.
                unreadable[key] = error
                ticks.append(_no_job(key, name, next_tick, due=now + _UNREADABLE_RETRY))
            if time.monotonic() > deadline:
                break
        runs = [tick for tick in ticks if tick.moment is not None]
        replaced = {slot for (slot,) in store.run(_REPLACE_WAITING, ticks=_rows(runs))}
        store.run(_INSERT, ticks=_rows([tick for tick in runs if tick.slot not in replaced]))
        ticks = [tick._replace(missed=tick.missed + (tick.slot in replaced)) for tick in ticks]
        store.run(_ADVANCE, ticks=_rows(ticks))
    missed: Counter[str] = Counter()
    for tick in ticks:
        missed[tick.name] += tick.missed
    return TickReport(+missed, unreadable)


def _tick_of(key: str, name: str, timing: Timing, first: float, now: float) -> _Tick:
    schedule = schedule_of(timing)
    latest, missed = schedule.catch_up(first, now - first)
    following = schedule.after(latest)
    return _Tick(
        key=key,
        name=name,
        slot=slot_of(key),
        token=new_token(),
        moment=latest,
        next_tick=following,
        due=following,
        missed=missed,
    )


def _no_job(key: str, name: str, next_tick: float, *, due: float) -> _Tick:
    return _Tick(key, name, slot="", token="", moment=None, next_tick=next_tick, due=due, missed=0)


def _rows(ticks: list[_Tick]) -> list[dict[str, object]]:
    return [tick._asdict() for tick in ticks]


class TickAnnouncer:
    """Emits the first report at once, and sums those that follow it closely."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._missed: Counter[str] = Counter()
        self._unreadable: dict[str, Exception] = {}
        self._quiet_until = -inf

    def add(self, report: TickReport) -> None:
        self._missed += report.missed
        self._unreadable |= report.unreadable

    def announce_if_due(self) -> None:
        """In each round. A shutdown leaves nothing unsaid."""
        runtime = self._engine.runtime
        is_due = runtime.closing or runtime.clock.now() >= self._quiet_until
        if is_due and (self._missed or self._unreadable):
            self._engine.lock.run(self._announce)
            self._missed = Counter()
            self._unreadable = {}
            self._quiet_until = runtime.clock.now() + _SUMMED_FOR

    def _announce(self) -> None:
        """No task stands for a missed tick, so its event has only the name."""
        engine = self._engine
        for name, count in self._missed.items():
            event = Event(
                seq=engine.bus.next_seq(),
                time_ns=engine.runtime.clock.wall_ns(),
                kind=EventKind.RUNS_MISSED,
                supervisor=engine.settings.name,
                task=name,
                count=count,
                detail=f"{count} tick(s) of stored schedules did not run.",
            )
            engine.bus.publish(event, event.kind)
        if self._unreadable:
            (key, error), *others = self._unreadable.items()
            more = f" So do {len(others)} more." if others else ""
            engine.events.emit(
                EventKind.QUEUE_NOTICE,
                detail=f"The stored schedule {key} cannot be read here, so it waits.{more}",
                error=describe(error, engine.settings.masker),
            )

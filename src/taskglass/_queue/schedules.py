"""Saves, ends and lists stored schedules. The jobs of one share a slot, so they never overlap."""

from collections.abc import Mapping, Sequence
from datetime import UTC
from functools import lru_cache
from typing import Any, NamedTuple

from taskglass._model.declare import checks
from taskglass._model.declare.schedules import Interval, Schedule, parse_cron
from taskglass._model.errors import ConfigError
from taskglass._model.report.stored import ScheduleInfo
from taskglass._queue import rows
from taskglass._queue.lookups import read_args
from taskglass._queue.registry import Registered, Registry
from taskglass._queue.store import Store
from taskglass._util.text import identifier

_SHORTEST_INTERVAL = 0.1

# A tick's job that has not begun. A later tick takes its place, so there are two only if one was
# claimed and has gone back. A user's own job may be in a slot of the same name.
WAITING_TICK = (
    "turn IS NOT NULL AND scheduled_at IS NOT NULL AND attempts = 0 AND finished_at IS NULL"
)

_FIELDS = "name, args, labels, priority, cron, tz, every"
_READ = f"""
    SELECT next_tick, {_FIELDS} FROM taskglass_schedules
    WHERE queue = :queue AND key = :key {{lock_rows}}"""
_SAVE = f"""
    INSERT INTO taskglass_schedules (queue, key, {_FIELDS}, next_tick, due)
    VALUES (:queue, :key, :name, :args, :labels, :priority, :cron, :tz, :every, :tick, :tick)
    ON CONFLICT (queue, key) DO UPDATE SET
        name = :name, args = :args, labels = :labels, priority = :priority,
        cron = :cron, tz = :tz, every = :every, next_tick = :tick, due = :tick"""
_EDIT_WAITING_TICK = f"""
    UPDATE taskglass_jobs
    SET name = :name, args = :args, labels = :labels, priority = :priority, lane = ''
    WHERE queue = :queue AND slot = :slot AND {WAITING_TICK}"""
_DELETE = "DELETE FROM taskglass_schedules WHERE queue = :queue AND key = :key RETURNING 1"
_CANCEL_WAITING_TICK = f"""
    UPDATE taskglass_jobs SET state = 'canceled', finished_at = {{now}}
    WHERE queue = :queue AND slot = :slot AND {WAITING_TICK}"""
_LIST = """
    SELECT key, name, args, labels, cron, tz, every, next_tick, missed FROM taskglass_schedules
    WHERE queue = :queue ORDER BY key"""


class Timing(NamedTuple):
    """A schedule's ticks, as they are stored."""

    cron: str | None
    tz: str | None
    every: float | None


class Definition(NamedTuple):
    """In the order of `_FIELDS`."""

    name: str
    args: str
    labels: str | None
    priority: float
    cron: str | None
    tz: str | None
    every: float | None

    @property
    def timing(self) -> Timing:
        return Timing(self.cron, self.tz, self.every)


@lru_cache(1_024)
def schedule_of(timing: Timing) -> Schedule:
    if timing.every is None:
        return parse_cron(timing.cron, timing.tz)
    return Interval(_checked_interval(timing.every), True)


def _checked_interval(every: object) -> float:
    if (seconds := checks.seconds("every", every)) < _SHORTEST_INTERVAL:
        raise checks.wrong("every", every, f"at least {_SHORTEST_INTERVAL} seconds")
    return seconds


def slot_of(key: str) -> str:
    return identifier(f"schedule:{key}")


def define(
    registered: Registered,
    args: Sequence[Any],
    *,
    cron: object,
    every: object,
    tz: object,
    labels: Mapping[str, object] | None,
) -> Definition:
    """Raises `ConfigError`."""
    policy = registered.policy
    return Definition(
        policy.name,
        registered.codec.encode_args(args),
        rows.write_labels(checks.labels("labels", labels, policy.labels)),
        policy.priority,
        *_checked_timing(cron, every, tz),
    )


def _checked_timing(cron: object, every: object, tz: object) -> Timing:
    if (cron is None) == (every is None):
        raise ConfigError('A schedule takes either cron="0 9 * * *" or every=60.')
    if cron is None:
        return Timing(cron=None, tz=None, every=_checked_interval(every))
    parsed = parse_cron(cron, tz)
    zone = "UTC" if parsed.zone is UTC else getattr(parsed.zone, "key", None)
    if not isinstance(zone, str):
        raise checks.wrong("tz", tz, 'a zone with a name that can be stored, such as "Asia/Tokyo"')
    return Timing(cron=parsed.expression, tz=zone, every=None)


def save(store: Store, key: str, new: Definition) -> bool:
    """Returns whether that has changed anything."""
    with store.transaction(exclusive=f"schedule:{key}"):
        now = store.now()
        tick = schedule_of(new.timing).after(now)
        if found := store.run(_READ, key=key):
            old_tick, *fields = found[0]
            if (old := Definition(*fields)) == new:
                return False
            if old.timing == new.timing or old_tick <= now:  # A tick that has come is not lost.
                tick = old_tick
            store.run(_EDIT_WAITING_TICK, **new._asdict(), slot=slot_of(key))
        elif new.every is not None:
            tick = now
        store.run(_SAVE, **new._asdict(), key=key, tick=tick)
    store.connection.tell_consumers()
    return True


def delete(store: Store, key: str) -> bool:
    """A job of it that has begun goes on."""
    with store.transaction():
        if deleted := bool(store.run(_DELETE, key=key)):
            store.run(_CANCEL_WAITING_TICK, slot=slot_of(key))
    return deleted


def listed(store: Store, registry: Registry) -> list[ScheduleInfo]:
    """In the order of their keys."""
    found = store.run(_LIST)
    return [
        ScheduleInfo(
            key=key,
            name=name,
            args=read_args(args, name, registry),
            labels=rows.read_labels(labels) or checks.NO_LABELS,
            cron=cron,
            tz=tz,
            every=every,
            next_tick=next_tick,
            missed=missed,
        )
        for key, name, args, labels, cron, tz, every, next_tick, missed in found
    ]

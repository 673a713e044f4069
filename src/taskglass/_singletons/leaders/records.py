"""Reads and writes the records, in the same way for every store."""

import os
import socket
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from hashlib import sha256
from typing import NamedTuple

from taskglass._singletons.leaders import claims
from taskglass._singletons.leaders.claims import Request, StartingPoint
from taskglass._singletons.leaders.record import (
    VERSION,
    Record,
    decode,
    encode,
    process_of,
    safe_name,
)
from taskglass._singletons.leaders.store import RecordError, Store

KEEP_UNUSED = 7 * 86_400.0

_TASK = "task-"


class Answer(NamedTuple):
    """A record, after a request."""

    record: Record
    unreadable: str | None = None
    """Why the stored text cannot be used. Nothing was done then, and no other field counts."""
    was_missing: bool = False
    vacant: bool = False
    """No live process is assigned."""
    available: bool = False
    """The task that asked is not assigned, but comes before whichever is."""
    claimed_by: str | None = None
    """The process whose running code keeps this task from starting."""
    last_owner: str | None = None
    taken: bool = False
    start: StartingPoint | None = None
    notice: str | None = None
    warning: str | None = None


def key_of(name: str, identity: str) -> str:
    """Where a task's record is kept. `identity` tells tasks of one name apart."""
    digest = sha256(f"{name}\0{identity}".encode(errors="backslashreplace")).hexdigest()
    return f"{_TASK}{safe_name(name, 60)}-{digest[:16]}"


def new_process_name() -> str:
    """Unique to one run of one supervisor, and enough for a person to find it."""
    return f"{safe_name(socket.gethostname(), 63)}-pid{os.getpid()}-{os.urandom(4).hex()}"


class Records:
    """Every method may block, and raises what the store raises."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def exchange(self, requests: Sequence[Request], now: float) -> Iterator[tuple[Request, Answer]]:
        """Carry out the requests. One whose record changes meanwhile gets no answer: ask again."""
        texts = self._store.read([request.key for request in requests])
        is_alive = cache(self._store.is_alive)
        writes = []
        for request in requests:
            text = texts.get(request.key)
            old = Record(request.policy.name) if text is None else decode(text)
            if old is None or old.version > VERSION:
                why = _why_unreadable(request, old, self._store.place_of(request.key))
                yield request, Answer(Record(request.policy.name), unreadable=why)
                continue
            answer = _answer(request, old, is_alive, now)._replace(was_missing=text is None)
            if answer.record == old:  # These go first, since a write may fail.
                yield request, _with_start(request, answer, now)
            else:
                writes.append((request, answer, text))
        failure = None
        for request, answer, text in writes:
            record = answer.record
            try:
                done = self._store.swap(request.key, text, encode(record), reserve=record.running)
            except RecordError as error:  # On a full disk, the result of a run may still fit.
                failure = error
                continue
            if done:
                yield request, _with_start(request, answer, now)
        if failure is not None:
            raise failure

    def prune(self, known: Collection[str], now: float) -> Iterator[str]:
        """Mark the records that no process uses, and delete them a week later. Yields notices."""
        self._store.forget_dead()
        is_alive = cache(self._store.is_alive)
        stored = self._store.keys()
        unknown = [key for key in stored if key.startswith(_TASK) and key not in known]
        for key, text in self._store.read(unknown).items():
            if (record := decode(text)) is None or record.version > VERSION:
                continue
            if _claim_on(record, is_alive) or not _is_vacant(record, is_alive):
                continue
            if record.unused_since is None or record.unused_since > now + KEEP_UNUSED:
                if self._store.swap(key, text, encode(record._replace(unused_since=now))):
                    yield (
                        f"No task uses the record of {record.name}, which was removed or"
                        " renamed. The record is deleted after a week."
                    )
            elif now >= record.unused_since + KEEP_UNUSED and self._store.swap(key, text, None):
                yield f"The unused record of {record.name} was deleted."


def _answer(request: Request, old: Record, is_alive: Callable[[str], bool], now: float) -> Answer:
    vacant = _is_vacant(old, is_alive)
    record = claims.assign(claims.steer(old, request), request, vacant=vacant)
    assigned = record.assignee == request.owner
    claimed_by = _claim_on(old, is_alive) if assigned and old.owner != request.owner else None
    taken = assigned and request.take and claimed_by is None
    if taken:
        record = claims.take(record, request, now)
    elif request.position is not None:
        record = claims.save_position(record, request, request.position, now)
    if record.owner == request.owner:
        record = record._replace(leaving=request.leaving)
    return Answer(
        record=record,
        vacant=_is_vacant(record, is_alive),
        available=claims.is_available(record, request, vacant=vacant),
        claimed_by=claimed_by,
        last_owner=old.owner,
        taken=taken,
        warning=claims.clock_warning(old, request.policy, now) if taken else None,
    )


def _is_vacant(record: Record, is_alive: Callable[[str], bool]) -> bool:
    return record.assignee is None or not is_alive(process_of(record.assignee))


def _claim_on(record: Record, is_alive: Callable[[str], bool]) -> str | None:
    """The live process whose code runs under the record."""
    if not record.running or record.owner is None:
        return None
    process = process_of(record.owner)
    return process if is_alive(process) else None


def _why_unreadable(request: Request, record: Record | None, place: str) -> str:
    waits = f"Task {request.policy.name} waits, because its record"
    afresh = f"delete {place}, which forgets any pause and makes up no earlier tick"
    if record is None:
        return f"{waits} is damaged. Restore it, or {afresh}."
    return (
        f"{waits} has format {record.version}, and this release knows {VERSION}."
        f" Upgrade Taskglass, or {afresh}."
    )


def _with_start(request: Request, answer: Answer, now: float) -> Answer:
    """Left until each answer is due, since counting a long outage's cron ticks is slow."""
    if not answer.taken:
        return answer
    start = claims.inherit(answer.record, request, now)
    notice = start.notice
    if answer.last_owner is None and request.policy.schedule is not None:
        notice = f"Task {request.policy.name} has no record yet, so no earlier tick is made up."
    return answer._replace(start=start, notice=notice)

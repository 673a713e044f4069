"""Reads and writes the records, in the same way for every store."""

import os
import socket
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from taskglass._singletons.leaders.claims import (
    Request,
    StartingPoint,
    clock_warning,
    inherit,
    revise,
)
from taskglass._singletons.leaders.record import (
    VERSION,
    Record,
    decode,
    encode,
    process_of,
    safe_name,
)
from taskglass._singletons.leaders.store import Store

KEEP_UNUSED = 7 * 86_400.0

_TASK = "task-"
_HANDOVER = "handover"


class Answer(NamedTuple):
    """A record, after a request."""

    record: Record
    claimed_by: str | None = None
    """The process whose running code keeps this task from starting."""
    start: StartingPoint | None = None
    notice: str | None = None
    warning: str | None = None
    was_missing: bool = False
    """Or it was damaged."""
    last_owner: str | None = None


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

    def exchange(
        self, requests: Sequence[Request], known: Collection[str], now: float
    ) -> Iterator[tuple[Request, Answer]]:
        """Carry out the requests. One whose record changes meanwhile gets no answer: ask again.

        `known` has the keys of all our tasks.
        """
        texts = self._store.read([request.key for request in requests])
        starting = any(each.take and each.key not in texts for each in requests)
        stranger = self._claim_on_unknown_record(known) if starting else None
        writes = []
        for request in requests:
            text = texts.get(request.key)
            answer, new = self._prepare(request, text, stranger, now)
            if new is None:  # These go first, since a write may fail.
                yield request, _with_start(request, answer, now)
            else:
                writes.append((request, answer, text, new))
        for request, answer, old, new in writes:
            if self._store.swap(request.key, old, new):
                yield request, _with_start(request, answer, now)

    def _prepare(
        self, request: Request, text: str | None, stranger: str | None, now: float
    ) -> tuple[Answer, str | None]:
        """The answer, and the text that must first be written, if any."""
        name = request.policy.name
        stored = None if text is None else decode(text)
        old = stored or Record(name)
        claimed_by = self._claim_on(old, request.owner) if _writes(request) else None
        if text is None and request.take:  # It may be that task, under a new name.
            claimed_by = stranger
        if old.version > VERSION:
            return Answer(old, claimed_by), None
        new = revise(old, request, now, claimed=claimed_by is not None)
        answer = Answer(new, claimed_by)
        if request.take and claimed_by is None:
            notice = None
            if text is None and request.policy.schedule is not None:
                notice = f"Task {name} has no record yet, so no earlier tick is made up."
            answer = Answer(new, None, None, notice, clock_warning(old, request.policy, now))
        answer = answer._replace(was_missing=stored is None, last_owner=old.owner)
        if new == old:
            return answer, None
        if text is not None and stored is None:
            warning = (
                f"The record of {name} was damaged, and a new one began. What no live process knows"
                " is lost: no earlier tick is made up, and a pause is forgotten."
            )
            answer = answer._replace(warning=warning)
        return answer, encode(new)

    def _claim_on(self, record: Record, asker: str | None = None) -> str | None:
        if not record.running or record.owner is None or record.owner == asker:
            return None
        return process if self._store.is_alive(process := process_of(record.owner)) else None

    def _claim_on_unknown_record(self, known: Collection[str]) -> str | None:
        records = map(decode, self._unknown(known).values())
        return next(filter(None, (self._claim_on(each) for each in records if each)), None)

    def _unknown(self, known: Collection[str]) -> dict[str, str]:
        keys = [key for key in self._store.keys() if key.startswith(_TASK) and key not in known]  # noqa: SIM118
        return self._store.read(keys) if keys else {}

    def prune(self, known: Collection[str], now: float) -> Iterator[str]:
        """Mark the records that no task here uses, and delete them a week later. Yields notices."""
        self._store.forget_dead()
        for key, text in self._unknown(known).items():
            if (record := decode(text)) is None:
                self._store.swap(key, text, None)
            elif record.version > VERSION or self._claim_on(record):
                continue
            elif record.unused_since is None or record.unused_since > now + KEEP_UNUSED:
                if self._store.swap(key, text, encode(record._replace(unused_since=now))):
                    yield (
                        f"No task here uses the record of {record.name}, which was removed or"
                        " renamed. The record is deleted after a week."
                    )
            elif now >= record.unused_since + KEEP_UNUSED and self._store.swap(key, text, None):
                yield f"The unused record of {record.name} was deleted."

    def announce_handover(self) -> None:
        """Tell the next leader that all our code is under claims, so it has no lease to wait out.

        The note lasts no longer than that wait, so whoever did not take it has started nothing.
        """
        self._store.keep_alive(_HANDOVER)

    def take_handover(self) -> bool:
        """Whether the last leader has just announced one."""
        if announced := self._store.is_alive(_HANDOVER):
            self._store.forget(_HANDOVER)
        return announced


def _writes(request: Request) -> bool:
    return request.take or request.position is not None


def _with_start(request: Request, answer: Answer, now: float) -> Answer:
    """Left until each answer is due, since counting a long outage's cron ticks is slow."""
    if not request.take or answer.claimed_by is not None or answer.record.version > VERSION:
        return answer
    start = inherit(answer.record, request, now)
    return answer._replace(start=start, notice=answer.notice or start.notice)

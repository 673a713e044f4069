"""Keeps each singleton in step with its stored record. Another thread does the I/O."""

import time
from collections.abc import Iterator
from typing import Final

from taskglass._engine.dispatch.claims import Claims
from taskglass._engine.engine import Engine
from taskglass._engine.lifecycle.last_runs import was_cut_short
from taskglass._engine.lifecycle.steering import is_ending
from taskglass._engine.task import PLANNED, Failure, Task
from taskglass._engine.task.decide import Result
from taskglass._model.report.events import ErrorInfo
from taskglass._model.words import EventKind
from taskglass._singletons.leaders.claims import Request, missed_meanwhile
from taskglass._singletons.leaders.identity import identity_of, same_objects
from taskglass._singletons.leaders.record import VERSION, Record
from taskglass._singletons.leaders.records import Answer, key_of, new_process_name
from taskglass._singletons.singleton import Recording, Role, Singleton
from taskglass._singletons.starting import Starter
from taskglass._util.waiting import Waiters, wake_all

_LONG_WAIT: Final = 60.0
_LONG_ROLLOUT: Final = 600.0  # During which an older release may lead.
_WARNINGS_LAST: Final = 300.0
_FAILED_KEPT: Final = 500  # Their keys must fit into one text of the store.


class StoredClaims(Claims):
    """A claim is saved before its attempt starts. Everything else is saved after the fact."""

    def __init__(self, engine: Engine) -> None:
        self._runtime, self._events = engine.runtime, engine.events
        self._dispatcher, self._gate = engine.dispatcher, engine.leadership.gate
        self._lifecycle, self._timing = engine.lifecycle, engine.lifecycle.timing
        self._steering, self._starter = engine.steering, Starter(engine)
        self.process = new_process_name()
        self.entries: dict[Task, Singleton] = {}  # Until a task has left and is saved.
        self.changed: dict[Singleton, None] = {}
        self.waiters: Waiters = {}  # Woken when `changed` grows.
        self.failure: str | None = None  # Why the store does not work.
        self.given_up = False  # On the store, until it works again.
        self.failed: set[str] = set()  # The keys of those that ended so, and were not added again.
        self._keys: dict[str, Task] = {}  # The latest task to use each, until it leaves.
        self._warning: tuple[float, str] | None = None

    def owns(self, task: Task) -> bool:
        entry = self.entries.get(task)
        return entry is not None and entry.leads

    def claim(self, task: Task) -> bool:
        entry = self.entries[task]
        if not entry.claimed:
            entry.claim()
            self._note_position(entry, self._timing.use_tick(task))
        if self.given_up and not entry.needs_record:
            entry.recording = Recording.BEHIND
        return entry.unrecorded or entry.is_saved

    def keeps_run(self, task: Task) -> bool:
        entry = self.entries.get(task)
        return entry is not None and not entry.unrecorded

    def has_inherited_trouble(self, task: Task) -> bool:
        entry = self.entries.get(task)
        return entry is not None and entry.inherited_trouble

    def note_position(self, task: Task) -> None:
        if (entry := self.entries.get(task)) is not None:
            self._note_position(entry, None)

    def _note_position(self, entry: Singleton, claimed_tick: float | None) -> None:
        entry.follow_task(claimed_tick, self._runtime.clock.wall_offset())
        self._touch(entry)

    def note_delay(self, task: Task, until: float) -> None:
        if (entry := self.entries.get(task)) is not None:
            entry.skip_to = until

    def note_return(self, task: Task) -> None:
        if (entry := self.entries.get(task)) is not None:
            entry.note_return()

    def note_result(self, task: Task, result: Result, failure: Failure | None) -> None:
        entry = self.entries[task]
        by_us = (self._runtime.closing or entry.role is Role.FINISHING) and task.request != "cancel"
        entry.note_result(cut_short=by_us and was_cut_short(result, failure))

    def note_wait(self, task: Task) -> None:
        if (entry := self.entries.get(task)) is None:
            if task.outcome is not None:
                return
            entry = self._add(task)
        if not self._gate.is_open():
            entry.end_lead()
        entry.end_if_cut_short()
        self._note_position(entry, None)
        if task.attempt is None:
            entry.release(self._now())
        if task.state == "finished":
            self._runtime.timers.cancel(entry.expiry)
            if self._keys.get(entry.key) is task:
                del self._keys[entry.key]
                if _has_failed(task) and len(self.failed) < _FAILED_KEPT:
                    self.failed.add(entry.key)
            if entry.unrecorded or not entry.has_unsaved:
                self._remove(entry)

    def _remove(self, entry: Singleton) -> None:
        del self.entries[entry.task]
        self.changed.pop(entry, None)
        if (replacement := self._keys.get(entry.key)) is not None:
            self._touch(self.entries[replacement])  # It need not wait for its next look.

    def _add(self, task: Task) -> Singleton:
        policy, args, twins = task.policy, task.args, 0
        identity = "" if policy.unique else identity_of(task.fn, args, task.slot)
        # A task that replaces one whose code still winds down must go on with its record.
        while (key := key_of(policy.name, f"{identity}#{twins}")) in self._keys:
            if is_ending(twin := self._keys[key]):
                break
            same = twin.policy.identity is policy.identity and same_objects(twin.args, args)
            if not (twins or same):
                self._warn_for_a_while(_told_apart_by_order(policy.name), task)
            twins += 1
        self._keys[key] = task
        self.failed.discard(key)
        self.entries[task] = entry = Singleton(task, key, f"{self.process}/{task.number}")
        return entry

    def _touch(self, entry: Singleton) -> None:
        self.changed[entry] = None
        if self.waiters:
            wake_all(self.waiters)

    def _now(self) -> float:
        return self._runtime.clock.wall_ns() / 1e9

    def begin_lead(self, takeover: bool) -> None:
        for entry in self.entries.values():
            entry.takeover = takeover
            self._touch(entry)

    def end_lead(self) -> None:
        for entry in self.entries.values():
            entry.end_lead()
            entry.holder = None

    def cover_running_code(self) -> bool:
        at_work = [entry for entry in self.entries.values() if entry.task.attempt is not None]
        return all(entry.position is not None and not entry.unrecorded for entry in at_work)

    def any_claimed(self) -> bool:
        return any(entry.claimed for entry in self.entries.values())

    def any_waiting(self) -> bool:
        """Whether one waits for another process's code to end."""
        return any(entry.holder is not None for entry in self.entries.values())

    def all_saved(self) -> bool:
        """Whether the records have all that they could be given."""
        return not any(entry.has_unsaved for entry in self.entries.values())

    def requests(self, everything: bool) -> list[tuple[Task, Request]]:
        """Those of the singletons that changed, or of all. They stay changed until answered."""
        leading, now = self._gate.is_open() and not self._runtime.closing, self._now()
        found = []
        for entry in list(self.entries.values() if everything else self.changed):
            not_before = self._timing.not_before(entry.task)
            request = entry.request(leading=leading, not_before=not_before, now=now)
            found.append((entry.task, request))
        return found

    def apply(self, request: Request, answer: Answer, task: Task) -> None:
        """Act on what the record says now."""
        if (entry := self.entries.get(task)) is None:
            return
        record, newer = answer.record, entry.newer_version
        if answer.notice is not None:
            self.announce(answer.notice, task)
        if answer.warning is not None:
            self._warn_for_a_while(answer.warning, task)
        if not entry.note_answer(request, answer):
            self._replan(task)
        if entry.newer_version not in (None, newer):
            self._warn(_newer_format(entry), task)
        if task.outcome is None and not self._runtime.closing:
            self._follow_pause(entry, record)
            if self._gate.is_open() and (not entry.leads or answer.start is not None):
                moved = answer.last_owner not in (None, entry.owner)
                self._starter.drop_old_value(task, record.position.last_success, moved=moved)
            # Only the answer to a take tells whether another's code runs.
            if self._gate.is_open() and (request.take or not entry.may_take() or entry.leads):
                self._lead(entry, answer)
            if self._gate.leading or not (record.owner is None or record.unused_since):
                entry.unled_since = None
            elif entry.unled_since is None:
                entry.unled_since = self._runtime.clock.now()
        if task not in self.entries:
            return
        take_next = self._gate.is_open() and not request.take and entry.may_take()
        if entry.has_unsaved or (take_next and not self._runtime.closing):
            self._touch(entry)
        else:
            self.changed.pop(entry, None)
            if task.state == "finished":
                self._remove(entry)

    def _replan(self, task: Task) -> None:
        if task.state in PLANNED and task.outcome is None:
            self._lifecycle.replan(task)

    def _follow_pause(self, entry: Singleton, record: Record) -> None:
        if entry.pause_to_save is None and record.paused != entry.paused:
            entry.paused = record.paused
            if record.paused:
                self._steering.pause(entry.task, "record")
            else:
                delay = max((record.skip_to or 0.0) - self._now(), 0.0)
                unsaved = entry.skip_to
                self._steering.resume(entry.task, delay, "record")
                entry.skip_to = unsaved  # This delay is in the record already.

    def _lead(self, entry: Singleton, answer: Answer) -> None:
        task = entry.task
        if not entry.leads and (answer.claimed_by is not None or task.attempt is not None):
            self._wait_for_code(entry, answer.claimed_by or self.process, answer.record)
        elif entry.newer_version is not None:
            self._go_unrecorded(entry)
        elif answer.start is not None and entry.may_take():
            if entry.owns:  # It had begun without its record.
                entry.disown()
                self._replan(task)
            self._starter.inherit(entry, answer.start)
        elif entry.claimed and entry.is_saved:
            self._dispatcher.reopen(self._gate.line(task))

    def _wait_for_code(self, entry: Singleton, process: str, record: Record) -> None:
        """The leader answers for a schedule whose run hangs elsewhere, or from an earlier lead."""
        task = entry.task
        entry.wait_for(process, self._runtime.clock.now())
        if task.state == "standby" and record.position.deadline is not None:
            self._timing.restore_deadline(task, record.position.deadline)
        if entry.skip_to is None and entry.is_saved and entry.newer_version is None:
            found = missed_meanwhile(record, task.policy, self._now())
            if found is not None:
                self._timing.report_missed(task, found[0].first, found[0].ticks)
                entry.skip_to = found[1]

    def _go_unrecorded(self, entry: Singleton) -> None:
        task = entry.task
        if entry.leads and (entry.claimed or entry.newer_version is not None):
            entry.recording = Recording.BEHIND
            self._dispatcher.reopen(self._gate.line(task))
        elif not entry.owns and task.attempt is None and task.outcome is None:
            entry.own(None)
            self._starter.start_unrecorded(task, takeover=entry.takeover)

    def note_failure(self, error: ErrorInfo) -> None:
        """The store does not work. Say so once."""
        reason = f"The singletons' records cannot be kept: {' '.join(error.message.split())}"
        if self.failure is None and not self._runtime.ended:
            self._events.emit(EventKind.RECORD_NOTICE, detail="Records cannot be kept", error=error)
        self.failure = reason

    def give_up(self, timeout: float) -> None:
        """Run without records, but for those seen lately under another's claim."""
        self.given_up, long_ago = True, time.monotonic() - timeout
        if self._gate.is_open() and not self._runtime.closing:
            for entry in list(self.entries.values()):
                if entry.holder is None or entry.holder.last_seen < long_ago:
                    self._runtime.guarded(self._give_up_on, entry.task)

    def _give_up_on(self, task: Task) -> None:
        entry = self.entries[task]
        if not (entry.needs_record or (entry.leads and entry.claimed and entry.is_saved)):
            self._go_unrecorded(entry)

    def note_recovery(self) -> None:
        if self.failure is not None:
            self.announce("Records are kept again.", None)
        self.failure, self.given_up = None, False

    def announce(self, notice: str, task: Task | None) -> None:
        if not self._runtime.ended:
            self._events.emit(EventKind.RECORD_NOTICE, task, detail=notice)

    def _warn(self, warning: str, task: Task) -> None:
        if not self._runtime.ended:
            error = ErrorInfo("RecordError", warning, "", "taskglass.RecordError")
            detail = "A record needs attention"
            self._events.emit(EventKind.RECORD_NOTICE, task, detail=detail, error=error)

    def _warn_for_a_while(self, warning: str, task: Task) -> None:
        self._warning = self._runtime.clock.now(), warning
        self._warn(warning, task)

    def troubles(self, *, of_the_store: bool) -> list[str]:
        failure = [self.failure] if of_the_store and self.failure is not None else []
        return [*failure, *self._troubles_of_records()]

    def _troubles_of_records(self) -> Iterator[str]:
        now, warning = self._runtime.clock.now(), self._warning
        if warning is not None and now < warning[0] + _WARNINGS_LAST:
            yield warning[1]
        for task, entry in self.entries.items():
            if entry.newer_version is not None:
                yield _newer_format(entry)
            if task.state in ("paused", "queued"):
                continue
            name, holder, unled_since = task.policy.name, entry.holder, entry.unled_since
            if holder is not None and now > (task.deadline or holder.since + _LONG_WAIT):
                yield f"Task {name} cannot start: its code still runs in {holder.process}."
            elif self.given_up and self._gate.leading and entry.needs_record:
                yield f"Task {name} has max_retries=0, so it waits until its record can be kept."
            elif unled_since is not None and now > unled_since + _LONG_ROLLOUT:
                yield (
                    f"Task {name} runs nowhere: the process that leads does not have it. Give all"
                    " that share a lock the same singletons, and each service a lock of its own."
                )


def _has_failed(task: Task) -> bool:
    return task.outcome in ("failed", "fatal") and task.request != "cancel"


def _told_apart_by_order(name: str) -> str:
    return (
        f"Only their order tells the singletons named {name} apart, so if that changes, one gets"
        " the record of another. Give each a name=, or a plain argument of its own."
    )


def _newer_format(entry: Singleton) -> str:
    return (
        f"The record of {entry.task.policy.name} has format {entry.newer_version}, and this release"
        f" knows {VERSION}, so the task runs without it. Upgrade Taskglass, or delete {entry.key}."
    )

"""Keeps each singleton in step with its stored record. Another thread does the I/O."""

import math
from typing import Final

from taskglass._engine.base import EARLY, Timer
from taskglass._engine.dispatch.claims import Claims
from taskglass._engine.engine import Engine
from taskglass._engine.lifecycle.last_runs import was_cut_short
from taskglass._engine.lifecycle.steering import is_ending
from taskglass._engine.task import Failure, Task
from taskglass._engine.task.decide import Result
from taskglass._model.errors import ConfigError
from taskglass._singletons.bids import Bids
from taskglass._singletons.edits import fields_for
from taskglass._singletons.leaders.claims import Request, missed_meanwhile
from taskglass._singletons.leaders.identity import identity_of, same_objects
from taskglass._singletons.leaders.record import Record, process_of
from taskglass._singletons.leaders.records import Answer, key_of, new_process_name
from taskglass._singletons.notices import Notices
from taskglass._singletons.singleton import Singleton
from taskglass._singletons.starting import Starter
from taskglass._util.waiting import Waiters, wake_all

# A process that is down only while it runs a singleton looks well again as soon as that has left.
UNWELL_FOR: Final = 60.0


class StoredClaims(Claims):
    """A claim is saved before its attempt starts. Everything else is saved after the fact."""

    def __init__(self, engine: Engine, standby_wait: float) -> None:
        self._engine = engine
        self._runtime = engine.runtime
        self._leadership = engine.leadership
        self._gate = engine.leadership.gate
        self._timing = engine.lifecycle.timing
        self._starter = Starter(engine)
        self._standby_wait = standby_wait
        self.notices = Notices(engine)
        self.process = new_process_name()
        self.entries: dict[Task, Singleton] = {}  # Until a task has left and is saved.
        self.changed: dict[Singleton, None] = {}  # Since the last `requests`.
        self.unanswered: dict[Singleton, None] = {}
        self.waiters: Waiters = {}  # Woken when `changed` grows.
        self._keys: dict[str, Task] = {}  # The latest task to use each, until it leaves.
        self._next_looks: dict[Task, Timer] = {}
        self._well_from = -math.inf
        self.without_store = False
        self._following_record = False

    # What the engine asks.

    def owns(self, task: Task) -> bool:
        entry = self.entries.get(task)
        protected = self._gate.is_open() if self.without_store else self._gate.claims_hold()
        return protected and entry is not None and entry.active

    def is_meant_for_here(self, task: Task) -> bool:
        if (entry := self.entries.get(task)) is None:
            return False
        return entry.assigned or (self._gate.is_open() and not entry.assigned_elsewhere)

    def claim(self, task: Task) -> bool:
        entry = self.entries[task]
        if not entry.claimed:
            entry.claim()
            self._note_position(entry, self._timing.use_tick(task))
        return not self.awaits_record(task)

    def awaits_record(self, task: Task) -> bool:
        entry = self.entries.get(task)
        if entry is None or self.without_store or task.attempt is not None:
            return False
        return entry.claimed and not entry.is_saved

    def keeps_run(self, task: Task) -> bool:
        return task in self.entries and not self.without_store

    def has_inherited_trouble(self, task: Task) -> bool:
        entry = self.entries.get(task)
        return entry is not None and entry.inherited_trouble

    def cover_running_code(self) -> bool:
        return not self.without_store

    def troubles(self, *, of_the_store: bool) -> list[str]:
        return self.notices.troubles(self.entries.values(), of_the_store=of_the_store)

    # What the engine tells.

    def begin_lead(self, takeover: bool) -> None:
        for entry in self.entries.values():
            entry.note_lead(takeover=takeover)
            self._touch(entry)

    def resign(self) -> None:
        for entry in self.entries.values():
            entry.resign()
            self._touch(entry)

    def note_position(self, task: Task) -> None:
        if (entry := self.entries.get(task)) is not None:
            self._note_position(entry, None)

    def _note_position(self, entry: Singleton, claimed_tick: float | None) -> None:
        entry.follow_task(claimed_tick, self._runtime.clock.wall_offset())
        self._touch(entry)

    def note_delay(self, task: Task, until: float) -> None:
        if (entry := self.entries.get(task)) is not None and not self._following_record:
            entry.skip_to(until)

    def note_return(self, task: Task) -> None:
        if (entry := self.entries.get(task)) is not None:
            entry.note_return()

    def note_result(self, task: Task, result: Result, failure: Failure | None) -> None:
        entry = self.entries[task]
        by_us = (self._runtime.closing or entry.finishing) and task.request != "cancel"
        entry.note_result(cut_short=by_us and was_cut_short(result, failure))

    def note_wait(self, task: Task) -> None:
        if (entry := self.entries.get(task)) is None:
            if task.outcome is not None:
                return
            entry = self._add(task)
        if not self._gate.admits(task):
            entry.deactivate()
        entry.end_if_cut_short()
        self._note_position(entry, None)
        if task.attempt is None:
            entry.release(self._runtime.clock.unix_time())
        if task.state == "finished":
            self._starter.forget(task)
            self._runtime.timers.cancel(self._next_looks.pop(task, None))
            if self._keys.get(entry.key) is task:
                del self._keys[entry.key]
            # Any other may be assigned by now, and must first give that up.
            if self.without_store or not (entry.has_read or entry.has_unsaved):
                self._remove(entry)

    def _add(self, task: Task) -> Singleton:
        policy = task.policy
        identity = "" if policy.unique else identity_of(task.fn, task.args, task.slot)
        twins = 0
        # A task that replaces one whose code still winds down must go on with its record.
        while (key := key_of(policy.name, f"{identity}#{twins}")) in self._keys:
            if is_ending(twin := self._keys[key]):
                break
            same = twin.policy.identity is policy.identity and same_objects(twin.args, task.args)
            if not (twins or same):
                self.notices.warn_for_a_while(_told_apart_by_order(policy.name), task)
            twins += 1
        self._keys[key] = task
        self.entries[task] = Singleton(task, key, owner=f"{self.process}/{task.number}")
        return self.entries[task]

    def _remove(self, entry: Singleton) -> None:
        del self.entries[entry.task]
        self.changed.pop(entry, None)
        self.unanswered.pop(entry, None)
        if (replacement := self._keys.get(entry.key)) is not None:
            self._look_again(replacement)

    def _look_again(self, task: Task) -> None:
        if (entry := self.entries.get(task)) is not None:
            self._touch(entry)

    def _touch(self, entry: Singleton) -> None:
        self.changed[entry] = None
        if self.waiters:
            wake_all(self.waiters)

    # What the records' thread asks and tells.

    def any_waiting(self) -> bool:
        """Whether one waits for another process's code to end."""
        return any(entry.holder is not None for entry in self.entries.values())

    def all_saved(self) -> bool:
        """Whether the records have all that they could be given."""
        entries = self.entries.values()
        return self.without_store or not any(entry.has_unsaved for entry in entries)

    def note_down(self) -> None:
        """This process's health is `down`."""
        self._well_from = self._runtime.clock.now() + UNWELL_FOR

    def requests(self, *, everything: bool) -> list[tuple[Task, Request]]:
        """Those of the singletons that changed, or of all."""
        self.unanswered |= self.changed
        self.changed.clear()
        well = self._runtime.clock.now() >= self._well_from
        bids = Bids(self._engine, self.entries, well=well, wait=self._standby_wait)
        now = self._runtime.clock.unix_time()
        found = []
        for entry in self.entries.values() if everything else self.unanswered:
            not_before = self._timing.not_before(entry.task)
            request = entry.request(bids.of(entry), not_before=not_before, now=now)
            found.append((entry.task, request))
        return found

    def apply(self, request: Request, answer: Answer, task: Task) -> None:
        """Act on what the record says now."""
        if (entry := self.entries.get(task)) is None:
            return
        self.unanswered.pop(entry, None)
        if answer.unreadable is None:
            self._follow_record(entry, request, answer)
        else:
            if entry.unreadable != answer.unreadable:
                self.notices.warn(answer.unreadable, task)
            entry.note_unreadable(answer.unreadable)
        if task not in self.entries:
            return
        if entry.has_unsaved:
            self._touch(entry)
        elif task.state == "finished" and request.bid is None:
            self._remove(entry)

    def _follow_record(self, entry: Singleton, request: Request, answer: Answer) -> None:
        task = entry.task
        first_look = not entry.has_read
        if answer.notice is not None:
            self.notices.announce(answer.notice, task)
        if answer.warning is not None:
            self.notices.warn_for_a_while(answer.warning, task)
        self._follow_assignment(entry, request, answer)
        if not entry.note_saved(request, answer) and task.outcome is None:
            self._leadership.interrupt(task)
        if task.outcome is not None or self._runtime.closing:
            return
        self._follow_pause(entry, answer.record)
        self._follow_edits(entry, answer.record)
        if entry.assigned:
            self._go_on(entry, request, answer)
        if first_look or (entry.assigned and entry.may_take() and not request.take):
            self._touch(entry)

    def _follow_assignment(self, entry: Singleton, request: Request, answer: Answer) -> None:
        task = entry.task
        was_assigned = entry.assigned
        was_available = entry.available_since is not None
        was_resigning = entry.resigning
        entry.note_assignment(request, answer, self._runtime.clock.now())
        if entry.active and not entry.assigned:
            entry.deactivate()
            self._touch(entry)
        if self._runtime.closing or is_ending(task):
            return
        if entry.available_since is not None and not was_available:
            self._runtime.timers.cancel(self._next_looks.get(task))
            when = entry.available_since + self._standby_wait + 2 * EARLY
            self._next_looks[task] = self._runtime.timers.set(when, self._look_again, task)
        if was_resigning:
            self._touch(entry)
        if entry.assigned != was_assigned:
            self._note_move(entry, answer.record)

    def _note_move(self, entry: Singleton, record: Record) -> None:
        task = entry.task
        if not entry.assigned:
            where = "another process" if record.assignee is None else process_of(record.assignee)
            self.notices.announce(f"Task {task.policy.name} moves to {where}.", task)
            self._leadership.wind_down(task)
        elif not self._gate.leading:
            self.notices.announce(f"Task {task.policy.name} runs in this standby.", task)
        for dependent in self._engine.needs.dependents_of(task):
            self._look_again(dependent)

    def _follow_pause(self, entry: Singleton, record: Record) -> None:
        if entry.pause_to_save is not None or record.paused == entry.paused:
            return
        entry.follow_pause(record.paused)
        if record.paused:
            self._engine.steering.pause(entry.task, "record")
            return
        self._following_record = True  # This delay is in the record already.
        try:
            delay = max((record.skip_to or 0.0) - self._runtime.clock.unix_time(), 0.0)
            self._engine.steering.resume(entry.task, delay, "record")
        finally:
            self._following_record = False

    def _follow_edits(self, entry: Singleton, record: Record) -> None:
        task = entry.task
        if entry.edits_to_save or not (news := entry.options.news_in(record.edits)):
            return
        try:
            fields = fields_for(task.policy, news)
        except (ConfigError, TypeError, ValueError, OverflowError) as error:
            warning = f"An update() of {task.policy.name} cannot be followed here: {error}"
            self.notices.warn_for_a_while(warning, task)
        else:
            self._engine.steering.update(task, fields, ", ".join(news))
            entry.options.note_applied(task.policy)
            self._touch(entry)

    def _go_on(self, entry: Singleton, request: Request, answer: Answer) -> None:
        """The task is assigned here."""
        task = entry.task
        if entry.active:
            if entry.claimed and entry.is_saved:
                self._engine.dispatcher.reopen(self._gate.line(task))
            return
        moved = answer.last_owner not in (None, entry.owner)
        self._starter.drop_old_value(task, answer.record.position.last_success, moved=moved)
        if answer.claimed_by is not None or task.attempt is not None:
            self._wait_for_code(entry, answer.claimed_by or self.process, answer.record)
        elif task.policy is not request.policy:  # The starting point is for other options.
            self._touch(entry)
        elif answer.start is not None and entry.may_take():
            self._starter.inherit(entry, answer.start)

    def _wait_for_code(self, entry: Singleton, process: str, record: Record) -> None:
        """This process answers for a schedule whose run hangs elsewhere, or from earlier."""
        task = entry.task
        entry.wait_for(process, self._runtime.clock.now())
        if task.state == "standby" and record.position.deadline is not None:
            self._timing.restore_deadline(task, record.position.deadline)
        if entry.has_unsaved:
            return
        now = self._runtime.clock.unix_time()
        if (found := missed_meanwhile(record, task.policy, now)) is not None:
            missed, next_tick = found
            self._timing.report_missed(task, missed.first, missed.ticks)
            entry.skip_to(next_tick)

    def note_no_store(self, *, may_start: bool) -> None:
        """There is none, and none can be made. So the lock alone decides."""
        self.without_store = True
        if may_start and self._gate.is_open() and not self._runtime.closing:
            self._engine.registry.for_each(self.entries, self._start_without_store)

    def _start_without_store(self, task: Task) -> None:
        entry = self.entries[task]
        if not entry.owns and task.attempt is None:
            entry.activate_without_store()
            self._starter.start_unrecorded(task, takeover=entry.takeover)

    def note_store(self) -> None:
        """There is one. What ran without it goes on only if claims can be kept in it."""
        if self.without_store:
            self.without_store = False
            if not self._gate.claims_hold():
                self._leadership.interrupt_all()


def _told_apart_by_order(name: str) -> str:
    return (
        f"Only their order tells the singletons named {name} apart, so if that changes, one gets"
        " the record of another. Give each a name=, or a plain argument of its own."
    )

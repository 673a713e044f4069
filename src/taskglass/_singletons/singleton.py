"""What this process knows of one singleton's record, and what it has yet to save there."""

import time
from enum import Enum, auto
from typing import NamedTuple

from taskglass._engine.base import Timer
from taskglass._engine.dispatch.position import Position
from taskglass._engine.task import Task
from taskglass._singletons.leaders.claims import Request
from taskglass._singletons.leaders.record import VERSION, Record
from taskglass._singletons.leaders.records import Answer
from taskglass._singletons.positions import position_of


class Role(Enum):
    """A singleton goes round these in order, and may skip `FINISHING`."""

    STANDBY = auto()
    LEADING = auto()  # It has taken the record, or goes without.
    FINISHING = auto()  # The lead has ended, and it only saves how its attempt ends.


class Recording(Enum):
    """Whether a singleton waits for its record. A save makes it `ON` again."""

    ON = auto()
    OFF = auto()  # It has not run since, so it can still inherit.
    BEHIND = auto()  # It has run without its record, and knows better than that.


class Claim(Enum):
    """It lasts from before an attempt until that attempt's code has ended."""

    NONE = auto()
    OPEN = auto()  # The attempt has no result of its own.
    CONCLUDED = auto()


class Holder(NamedTuple):
    """The process whose code keeps a singleton from starting."""

    process: str
    since: float  # On the engine's clock.
    last_seen: float  # In real time.


class Singleton:
    """One task's side of its record."""

    def __init__(self, task: Task, key: str, owner: str) -> None:
        self.task, self.key, self.owner = task, key, owner
        self.role, self.recording, self._claim = Role.STANDBY, Recording.ON, Claim.NONE
        self.takeover = False  # Another process may have run its ticks.
        self.inherited_trouble = False
        self.position: Position | None = None  # None if there is nothing to save.
        self.paused = False  # As the record had it when we last looked.
        self.skip_to: float | None = None  # To be saved.
        self.holder: Holder | None = None
        self.unled_since: float | None = None  # While it stands by, and no leader takes the record.
        self.expiry: Timer | None = None  # When the tick that it makes up is too late.
        self._seen: Record | None = None
        self._saved: tuple[Position, bool] | None = None
        self._claimed_attempt = 0
        self._returned = False

    @property
    def owns(self) -> bool:
        return self.role is not Role.STANDBY

    @property
    def leads(self) -> bool:
        return self.role is Role.LEADING

    @property
    def unrecorded(self) -> bool:
        return self.recording is not Recording.ON

    @property
    def claimed(self) -> bool:
        return self._claim is not Claim.NONE

    @property
    def newer_version(self) -> int | None:
        """The record's version, if this release must leave it alone."""
        return self._seen.version if self._seen and self._seen.version > VERSION else None

    @property
    def is_saved(self) -> bool:
        """Whether the record has its position and its claim as they are now."""
        return self.position is None or self._saved == (self._to_save(), self.claimed)

    @property
    def has_unsaved(self) -> bool:
        """Whether the record lacks anything that it could be given."""
        wishes = self.pause_to_save is not None or self.skip_to is not None
        return self.newer_version is None and (wishes or not self.is_saved)

    @property
    def needs_record(self) -> bool:
        """Whether a later leader would repeat, from the record, a tick that may run only once."""
        has_ticks = self._seen is not None and self._seen.position.next_tick is not None
        return has_ticks and self.task.policy.max_retries == 0 and not self.unrecorded

    @property
    def pause_to_save(self) -> bool | None:
        paused = self.task.request == "pause"
        return None if paused == self.paused or self.task.request == "cancel" else paused

    def _to_save(self) -> Position | None:
        """A claimed attempt counts as cut short until it has a result, since a crash saves none."""
        position = self.position
        if position is None or position.run_at is None or self._claim is not Claim.OPEN:
            return position
        return position._replace(cut_short=True)

    def own(self, position: Position | None, troubled: bool = False) -> None:
        """Go on from the record's `position`, or with `None`, without the record."""
        self.disown()
        self.role, self.holder, self._saved = Role.LEADING, None, None
        self.recording = Recording.OFF if position is None else Recording.ON
        self.position, self.inherited_trouble = position, troubled

    def disown(self) -> None:
        """Another has the record, so nothing more is ours to save."""
        if self.recording is Recording.BEHIND and self.position is not None:
            self.skip_to = self.position.next_tick  # Or the record would have them run again.
        self.role, self.recording, self.position = Role.STANDBY, Recording.ON, None

    def end_lead(self) -> None:
        if self.leads:
            self.role = Role.FINISHING

    def wait_for(self, process: str, now: float) -> None:
        """Code of this task still runs there."""
        since = self.holder.since if self.holder and self.holder.process == process else now
        self.holder = Holder(process, since, time.monotonic())

    def follow_task(self, claimed_tick: float | None, wall_offset: float) -> None:
        """Bring the position up to date."""
        if self.owns:
            last = self.position or Position()
            self.position = position_of(self.task, last, claimed_tick, wall_offset)

    def claim(self) -> None:
        self._claim, self._claimed_attempt = Claim.OPEN, self.task.attempts + 1
        if self.unrecorded:
            self.recording = Recording.BEHIND

    def note_return(self) -> None:
        """Its code has done all its work, though it was told to stop."""
        self._returned = True

    def note_result(self, *, cut_short: bool) -> None:
        self.inherited_trouble = False
        if self.claimed and not cut_short:
            self._claim = Claim.CONCLUDED

    def end_if_cut_short(self) -> None:
        """Leave an attempt that began and has no result of its own to whoever takes the record."""
        if self.owns and self._claim is Claim.OPEN and self._claimed_attempt <= self.task.attempts:
            self.role = Role.STANDBY
            self.position = self._to_save()

    def release(self, now: float) -> None:
        """No code of the task runs. `now` is Unix time."""
        position, over = self.position, not self.owns or self.task.outcome is not None
        if self._returned and over and position is not None and position.run_at is not None:
            self.position = Position(
                position.schedule, position.last_tick, position.next_tick, last_success=now
            )
        self._claim, self._returned = Claim.NONE, False
        if self.role is Role.FINISHING:
            self.role = Role.STANDBY

    def may_take(self) -> bool:
        """Whether it would inherit now."""
        if self.task.attempt is not None or self.task.outcome is not None:
            return False
        if self.unrecorded:
            return self.recording is Recording.OFF and not self.claimed and self._saved is None
        return not self.owns and self.is_saved

    def request(self, *, leading: bool, not_before: float, now: float) -> Request:
        """What it wants of its record now. Times are Unix time."""
        # It reads first: a take may fail to write, and would then not show a pause.
        take = leading and self._seen is not None and self.may_take()
        position = None if take or self.is_saved else self._to_save()
        if position is not None:
            self._saved = None  # Until the answer, the record may hold either.
        pause = self.pause_to_save
        skip_to = max(not_before, now, self.skip_to or 0.0) if pause is False else self.skip_to
        return Request(
            self.key, self.owner, self.task.policy, leading, take, position, self.claimed,
            self.recording is Recording.BEHIND and self.leads, pause, skip_to, not_before,
        )  # fmt: skip

    def note_answer(self, request: Request, answer: Answer) -> bool:
        """Take in what was saved. False if another has taken the record from it."""
        self._seen = record = answer.record
        if self.newer_version is not None:
            return True
        if answer.was_missing:  # What this process knows must be saved again.
            self.paused, self._saved = False, None
        if request.pause is not None:
            self.paused = request.pause
        if request.skip_to == self.skip_to or request.pause is False:
            self.skip_to = None
        if request.position is not None and record.owner == self.owner:
            self._saved, self.recording = (request.position, request.running), Recording.ON
        elif request.position is not None or (
            self.owns and not self.unrecorded and record.owner not in (None, self.owner)
        ):
            self.disown()
            return False
        return True

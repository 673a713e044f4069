"""What this process knows of one singleton's record, and what it has yet to save there."""

from enum import Enum, auto
from typing import NamedTuple

from taskglass._engine.dispatch.position import Position
from taskglass._engine.lifecycle.steering import is_ending
from taskglass._engine.task import Task
from taskglass._singletons.edits import SharedOptions
from taskglass._singletons.leaders.assignment import Bid
from taskglass._singletons.leaders.claims import Request
from taskglass._singletons.leaders.record import Edits
from taskglass._singletons.leaders.records import Answer
from taskglass._singletons.positions import position_of


class Role(Enum):
    """A singleton goes round these in order, and may skip `FINISHING`."""

    STANDBY = auto()
    ACTIVE = auto()  # It has taken the record, or there is no store.
    FINISHING = auto()  # It is to run here no more, and only saves how its attempt ends.


class Claim(Enum):
    """It lasts from before an attempt until that attempt's code has ended."""

    NONE = auto()
    OPEN = auto()  # The attempt has no result of its own.
    CONCLUDED = auto()


class Holder(NamedTuple):
    """The process whose code keeps a singleton from starting."""

    process: str
    since: float


class Singleton:
    """One task's side of its record. Only its own methods change it.

    Attributes:
        assigned: The record says that this task is the one to run.
        assigned_elsewhere: It says so of another process's.
        resigning: It must give up its assignment before it may ask for one again.
        available_since: Since when it could have been assigned, and was not.
        vacant_since: Since when no live process has been assigned.
        takeover: Another process may have run its ticks.
        paused: As the record had it at the last look.
        unreadable: Why the record cannot be used.
    """

    def __init__(self, task: Task, key: str, owner: str) -> None:
        self.task = task
        self.key = key
        self.owner = owner
        self.options = SharedOptions(task.policy)
        self.assigned = False
        self.assigned_elsewhere = False
        self.resigning = False
        self.available_since: float | None = None
        self.vacant_since: float | None = None
        self.takeover = False
        self.inherited_trouble = False
        self.paused = False
        self.holder: Holder | None = None
        self.unreadable: str | None = None
        self._role = Role.STANDBY
        self._claim = Claim.NONE
        self._position: Position | None = None  # None if there is nothing to save.
        self._saved: tuple[Position, bool] | None = None
        self._skip_to: float | None = None  # To be saved.
        self.has_read = False
        self._claimed_attempt = 0
        self._returned = False

    @property
    def owns(self) -> bool:
        return self._role is not Role.STANDBY

    @property
    def active(self) -> bool:
        return self._role is Role.ACTIVE

    @property
    def finishing(self) -> bool:
        return self._role is Role.FINISHING

    @property
    def claimed(self) -> bool:
        return self._claim is not Claim.NONE

    @property
    def is_saved(self) -> bool:
        """Whether the record has its position and its claim as they are now."""
        return self._position is None or self._saved == (self._to_save(), self.claimed)

    @property
    def has_unsaved(self) -> bool:
        """Whether the record lacks anything that it could be given."""
        if self.unreadable is not None:
            return False
        steered = self.pause_to_save is not None or bool(self.edits_to_save)
        return steered or self._skip_to is not None or not self.is_saved

    @property
    def pause_to_save(self) -> bool | None:
        paused = self.task.request == "pause"
        return None if paused == self.paused or self.task.request == "cancel" else paused

    @property
    def edits_to_save(self) -> Edits:
        return self.options.unsaved(self.task.policy)

    def _to_save(self) -> Position | None:
        """A claimed attempt counts as cut short until it has a result, since a crash saves none."""
        position = self._position
        if position is None or position.run_at is None or self._claim is not Claim.OPEN:
            return position
        return position._replace(cut_short=True)

    def note_lead(self, *, takeover: bool) -> None:
        """This process has begun to lead."""
        self.takeover = takeover
        self.assigned_elsewhere = False

    def activate(self, position: Position, *, troubled: bool) -> None:
        """Go on from the record's `position`."""
        self._role = Role.ACTIVE
        self._position = position
        self._saved = None
        self.holder = None
        self.inherited_trouble = troubled

    def activate_without_store(self) -> None:
        """Only the lock says that it runs here. If a store appears, it begins a record."""
        self.activate(Position(), troubled=False)
        self.assigned = True
        self.resigning = False

    def deactivate(self) -> None:
        """Start nothing more."""
        if self.active:
            self._role = Role.FINISHING

    def resign(self) -> None:
        """Start nothing more, and leave the task to whichever process comes first."""
        self.deactivate()
        self.assigned = False
        self.resigning = True
        self.available_since = None
        self.holder = None

    def _disown(self) -> None:
        """Another has the record, so nothing more is ours to save."""
        self._role = Role.STANDBY
        self._position = None

    def wait_for(self, process: str, now: float) -> None:
        """Code of this task still runs there."""
        if self.holder is None or self.holder.process != process:
            self.holder = Holder(process, now)

    def follow_task(self, claimed_tick: float | None, wall_offset: float) -> None:
        """Bring the position up to date."""
        if self.owns and self._position is not None:
            self._position = position_of(self.task, self._position, claimed_tick, wall_offset)

    def follow_pause(self, paused: bool) -> None:
        """The task was paused or resumed because the record says so."""
        self.paused = paused

    def skip_to(self, moment: float) -> None:
        """No process is to run or count the ticks before this Unix time."""
        self._skip_to = moment

    def claim(self) -> None:
        self._claim = Claim.OPEN
        self._claimed_attempt = self.task.attempts + 1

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
            self._role = Role.STANDBY
            self._position = self._to_save()

    def release(self, now: float) -> None:
        """No code of the task runs. `now` is Unix time."""
        position = self._position
        over = not self.owns or self.task.outcome is not None
        if self._returned and over and position is not None and position.run_at is not None:
            self._position = Position(
                schedule=position.schedule,
                last_tick=position.last_tick,
                next_tick=position.next_tick,
                last_success=now,
            )
        self._claim = Claim.NONE
        self._returned = False
        if self.finishing:
            self._role = Role.STANDBY

    def may_take(self) -> bool:
        """Whether it would go on from the record now, if it is assigned."""
        idle = self.task.attempt is None and not is_ending(self.task)
        return idle and not self.owns and self.is_saved

    def request(self, bid: Bid | None, *, not_before: float, now: float) -> Request:
        """What it wants of its record now. Times are Unix time."""
        # It first only reads, so that it sees a pause even if no write succeeds.
        if not (self.has_read or self.assigned):
            bid = None
        take = bid is not None and self.may_take()
        position = None if self.is_saved else self._to_save()
        if position is not None:
            self._saved = None  # Until the answer, the record may hold either.
        pause = self.pause_to_save
        skip_to = self._skip_to
        if pause is False:
            skip_to = max(not_before, now, skip_to or 0.0)
        return Request(
            key=self.key,
            owner=self.owner,
            policy=self.task.policy,
            spec_options=self.options.of_spec,
            edits=self.edits_to_save,
            bid=bid,
            take=take,
            position=position,
            running=self.claimed,
            leaving=self.claimed and not self.active,
            pause=pause,
            skip_to=skip_to,
            not_before=not_before,
        )

    def note_unreadable(self, why: str) -> None:
        self.unreadable = why
        self.available_since = None
        self.vacant_since = None

    def note_assignment(self, request: Request, answer: Answer, now: float) -> None:
        """Take in who is to run it."""
        if request.bid is None:
            self.resigning = False
        ours = answer.record.assignee == self.owner
        self.assigned = ours and not self.resigning
        self.assigned_elsewhere = not (ours or answer.vacant)
        if not self.assigned:
            self.holder = None
        if not answer.available:
            self.available_since = None
        elif self.available_since is None:
            self.available_since = now
        if not answer.vacant:
            self.vacant_since = None
        elif self.vacant_since is None:
            self.vacant_since = now

    def note_saved(self, request: Request, answer: Answer) -> bool:
        """Take in what was saved. False if another has taken the record from it."""
        self.has_read = True
        self.unreadable = None
        if answer.was_missing:  # What this process knows must be saved again.
            self.paused = False
            self._saved = None
            self.options.note_record_lost()
        if request.pause is not None:
            self.paused = request.pause
        if request.edits:
            self.options.note_saved(request.edits)
        if request.skip_to == self._skip_to or request.pause is False:
            self._skip_to = None
        owner = answer.record.owner
        if request.position is not None and owner == self.owner:
            self._saved = (request.position, request.running)
        elif request.position is not None or (self.owns and owner not in (None, self.owner)):
            self._disown()
            return False
        return True

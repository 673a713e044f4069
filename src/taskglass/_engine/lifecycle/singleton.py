"""What this process knows of one singleton's record, and what it has yet to save there."""

from taskglass._engine.base import Timer
from taskglass._engine.task import Task
from taskglass._leaders.claims import Request
from taskglass._leaders.position import Position
from taskglass._leaders.record import Record


class Singleton:
    """It is the owner from taking the record until its lead and its attempt have both ended."""

    def __init__(self, task: Task, key: str, owner: str) -> None:
        self.task, self.key, self.owner = task, key, owner
        self.was_read = False  # A take may fail to write, and would then not show a pause.
        self.owns = False
        self.lost = False  # The lead has ended since it became the owner.
        self.takeover = False  # Another process may have run its ticks.
        self.unrecorded = False  # It runs as if there were no record.
        self.inherited_trouble = False
        self.position: Position | None = None  # None if there is nothing to save.
        self.claimed = False
        self.paused = False  # As the record had it when we last looked.
        self.skip_to: float | None = None  # To be saved.
        self.held_by: str | None = None  # The process whose code keeps it from starting,
        self.held_since = self.held_seen = 0.0  # on the engine's clock and in real time.
        self.unled_since: float | None = None  # While it stands by, and no leader takes the record.
        self.expiry: Timer | None = None  # When the tick that it makes up is too late.
        self.newer_version: int | None = None
        self._saved: tuple[Position, bool] | None = None
        self._open_attempt = 0  # The number of the attempt that is claimed and has no result.
        self._has_ticks = False  # The record has, as we last saw it.
        self._returned = False
        self._ran_unrecorded = False

    @property
    def leads(self) -> bool:
        return self.owns and not self.lost

    @property
    def is_saved(self) -> bool:
        """Whether the record has its position and its claim as they are now."""
        return self.position is None or self._saved == (self.position, self.claimed)

    @property
    def needs_record(self) -> bool:
        """Whether a later leader would repeat, from the record, a tick that may run only once."""
        return self._has_ticks and self.task.policy.max_retries == 0 and not self.unrecorded

    @property
    def pause_to_save(self) -> bool | None:
        paused = self.task.request == "pause"
        return None if paused == self.paused or self.task.request == "cancel" else paused

    def own(self, position: Position | None, troubled: bool = False) -> None:
        """Go on from the record's `position`, or with `None`, without the record."""
        self.owns, self.lost, self.held_by, self._saved = True, False, None, None
        self._drop_position()
        self.unrecorded, self.inherited_trouble = position is None, troubled
        self.position = position

    def disown(self) -> None:
        """Another has the record, so nothing more is ours to save."""
        self.owns = self.unrecorded = False
        self._drop_position()

    def _drop_position(self) -> None:
        if self._ran_unrecorded and self.position is not None:
            self.skip_to = self.position.next_tick  # Or the record would have them run again.
        self.position, self._ran_unrecorded = None, False

    def note_answer(self, record: Record) -> None:
        self.was_read, self._has_ticks = True, record.position.next_tick is not None

    def note_missing(self) -> None:
        """The record was gone or damaged, so what this process knows must be saved again."""
        self.paused, self._saved = False, None

    def note_unled(self, now: float | None) -> None:
        if now is None or self.unled_since is None:
            self.unled_since = now

    def claim(self) -> None:
        self.claimed, self._open_attempt = True, self.task.attempts + 1
        self._ran_unrecorded = self._ran_unrecorded or self.unrecorded

    def note_return(self) -> None:
        self._returned = True

    def note_result(self, *, cut_short: bool) -> None:
        self.inherited_trouble = False
        if not cut_short:
            self._open_attempt = 0

    def end_if_cut_short(self) -> None:
        """Leave an attempt that began and has no result of its own to whoever takes the record."""
        if self.owns and 0 < self._open_attempt <= self.task.attempts:
            self.owns = False
            if self.position is not None and self.position.run_at is not None:
                self.position = self.position._replace(cut_short=True)

    def release(self, now: float) -> None:
        """No code of the task runs. `now` is Unix time."""
        position, over = self.position, not self.owns or self.task.outcome is not None
        if self._returned and over and position is not None and position.run_at is not None:
            self.position = Position(
                position.schedule, position.last_tick, position.next_tick, last_success=now
            )
        self.claimed = self._returned = False
        self._open_attempt = 0
        self.owns = self.owns and not self.lost

    def may_take(self) -> bool:
        """Whether it would inherit now. One that ran without its record knows better than that."""
        if self.task.attempt is not None or self.task.outcome is not None:
            return False
        if self.unrecorded:
            return not self._ran_unrecorded and not self.claimed and self._saved is None
        return not self.owns and self.is_saved

    def request(self, *, leading: bool, not_before: float, now: float) -> Request:
        """What it wants of its record now. Times are Unix time."""
        take = leading and self.was_read and self.may_take()
        position = None if take or self.is_saved else self.position
        if position is not None:
            self._saved = None  # Until the answer, the record may hold either.
        pause = self.pause_to_save
        skip_to = max(not_before, now, self.skip_to or 0.0) if pause is False else self.skip_to
        return Request(
            self.key, self.owner, self.task.policy, leading, take, position, self.claimed,
            self._ran_unrecorded and self.leads, pause, skip_to, not_before,
        )  # fmt: skip

    def note_saved(self, position: Position, claimed: bool) -> None:
        self._saved = position, claimed
        self.unrecorded = self._ran_unrecorded = False

    def run_unrecorded(self) -> None:
        """Go on without waiting for the record."""
        self.unrecorded = self._ran_unrecorded = True

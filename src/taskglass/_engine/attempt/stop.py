"""How far the stop of an attempt has got."""


class Stop:
    """Exists from the moment that an attempt is told to stop."""

    def __init__(self) -> None:
        # Why.
        self.canceled = False  # The attempt counts as canceled, whatever the code does now.
        self.timeout_message: str | None = None
        self.need_lost = False  # The first reason for it was that a need is no longer ready.
        self.after_function = False  # It is only for calls that the function has left running.
        self.stack: str | None = None

        # How far.
        self.seen = False  # The code noticed, so it may have cut its work short.
        self.cancel_pending = False  # One CancelledError is to be raised in the code.
        self.urgent = False  # protect() may not hold that back.
        self.cancel_held = False
        self.cancel_sent = False
        self.force_at: float | None = None
        self.forced = False

    @property
    def interrupted(self) -> bool:
        """Whether it is more than a shutdown's request to finish."""
        return self.cancel_pending or self.cancel_sent or self.forced

    def count_as_canceled(self) -> None:
        self.canceled = True

    def note_timeout(self, message: str) -> None:
        self.timeout_message = self.timeout_message or message

    def note_need_lost(self) -> None:
        self.need_lost = True

    def note_function_ended(self) -> None:
        """Calls that it made run on. Its result stands, unless it was being stopped already."""
        if not (self.seen or self.interrupted):
            self.after_function = True

    def note_result_lost(self) -> None:
        """What the function returned or raised will not reach us."""
        self.after_function = False

    def note_stack(self, stack: str | None) -> None:
        self.stack = stack or None

    def note_seen(self) -> None:
        self.seen = True

    def request_cancel(self, *, urgent: bool) -> None:
        self.cancel_pending = not self.cancel_sent
        self.urgent = self.urgent or urgent

    def hold_cancel(self) -> None:
        self.cancel_held = True

    def note_cancel_raised(self, *, own_task: bool = True) -> None:
        """If it was raised in a child task, the attempt's own still needs one."""
        self.seen = True
        self.cancel_sent = self.cancel_sent or own_task

    def note_remote_end(self, *, seen: bool, canceled: bool, stack: str) -> None:
        """Code in another process has ended, and this is how it took its stop."""
        self.seen = self.seen or seen
        self.cancel_sent = canceled
        if stack and (self.timeout_message or self.canceled or self.forced):
            self.stack = stack

    def force_by(self, when: float) -> bool:
        """True if that brings the force-abort forward."""
        sooner = not self.forced and (self.force_at is None or when < self.force_at)
        if sooner:
            self.force_at = when
        return sooner

    def note_forced(self) -> None:
        self.forced = True

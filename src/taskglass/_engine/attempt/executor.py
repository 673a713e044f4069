"""The interface between the engine and the places where functions run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from taskglass._engine.attempt.attempt import Attempt


class AttemptHost(ABC):
    """What an executor reports to. Call these without the lock."""

    @abstractmethod
    def begin(self, attempt: Attempt) -> bool:
        """Call this in the attempt's context, before its function. False: do not call that."""

    @abstractmethod
    def end(self, attempt: Attempt, value: Any, error: Any, survives: bool = False) -> None:
        """The code returned or raised. If it `survives`, call this again when it really ends."""

    @abstractmethod
    def read_error(self, attempt: Attempt, error: BaseException) -> object:
        """Do the slow part of `end` early. Give `end` the result in place of the error."""

    @abstractmethod
    def continue_on_loop(self, attempt: Attempt, coroutine: Any) -> None:
        """A plain function returned something to await."""

    @abstractmethod
    def wait_for_call(self, attempt: Attempt, call: Future[Any]) -> bool:
        """The function has ended, but not this executor's call. False: wait no longer."""

    @abstractmethod
    def abandon(self, attempt: Attempt) -> None:
        """End an attempt whose code cannot be stopped. For this one alone, hold the lock."""


class Executor(ABC):
    """Runs the attempts of one `run_in`. Its methods hold the lock unless they say otherwise."""

    can_interrupt: bool = False
    can_kill: bool = False  # It ends the code itself, after a timeout or a force-abort.

    @abstractmethod
    def start(self, attempt: Attempt) -> None:
        """Have the function called soon, between the host's `begin` and `end`."""

    @abstractmethod
    def stack(self, attempt: Attempt) -> str:
        """Where the code is now, if that can be told without waiting."""

    def request_stack(self, attempt: Attempt, receiver: Callable[[str], object]) -> None:
        """Call `receiver` once, under the lock, with the unmasked stack; "" if there is none.

        That is at once, unless another process must be asked. Then it is within a second, on
        another thread, and the attempt may have ended meanwhile.
        """
        receiver(self.stack(attempt))

    @abstractmethod
    def recover(self) -> None:
        """Start what could not be started, or fail it. Called every second, without the lock."""

    def notify_stop(self, attempt: Attempt) -> None:  # noqa: B027
        """The attempt's `Stop` is new, or has changed."""

    def interrupt(self, attempt: Attempt) -> None:  # noqa: B027
        """If it `can_interrupt`: raise a cancel in the code. On the loop, without the lock."""

    def kill(self, attempt: Attempt) -> None:  # noqa: B027
        """If it `can_interrupt`: end the code by force. On the loop, without the lock."""

    def note_outlasting(self, attempt: Attempt, call: Future[Any]) -> None:  # noqa: B027
        """The function has ended, and this executor's call of it runs on. Without the lock."""

    def trouble(self) -> str | None:
        """A reason for health to be degraded."""
        return None

    def is_busy(self) -> bool:
        """Whether code is at work beside the loop, so that virtual time and a shutdown wait."""
        return False

    def close(self) -> None:  # noqa: B027
        """The run has ended."""

"""What a leader supplies to keep records. It knows nothing of what is in them."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from taskglass._model.errors import TaskglassError

MAX_TEXT = 65_536  # No more of a record is read. One of ours has about 500 characters.


class RecordError(TaskglassError):
    """The records cannot be kept until somebody acts. Any other error may pass by itself."""


class NoStoreError(RecordError):
    """It is certain that there is no store, so that no record exists, and none can be made."""


class Store(ABC):
    """Texts under keys, and which processes live. One thread at a time calls it.

    Keys and names are safe as they are in a file's name. Another process may be frozen in the
    middle of a call, so none may wait for it without a limit.
    """

    @abstractmethod
    def keys(self) -> list[str]:
        """Every key that has a text."""

    @abstractmethod
    def read(self, keys: Collection[str]) -> dict[str, str]:
        """The texts of those keys that have one."""

    @abstractmethod
    def swap(self, key: str, old: str | None, new: str | None, *, reserve: bool = False) -> bool:
        """Atomically and durably replace `old` with `new`, where `None` is no text.

        False if the key holds something else. With `reserve`, a store that can sets room aside
        for the key's next text, so that a full disk does not lose the result of a run.
        """

    @abstractmethod
    def place_of(self, key: str) -> str:
        """Where a person finds the key's text."""

    @abstractmethod
    def keep_alive(self, name: str) -> None:
        """Make `is_alive(name)` true: for the leader's lease and margin, or else until we exit."""

    @abstractmethod
    def is_alive(self, name: str) -> bool:
        """Whether the last `keep_alive(name)`, of any process, still holds."""

    @abstractmethod
    def forget(self, name: str) -> None:
        """Undo `keep_alive`."""

    @abstractmethod
    def forget_dead(self) -> None:
        """Remove what is left of the names that are no longer alive."""

    def close(self) -> None:  # noqa: B027
        """Give back what is open. A later call opens it again."""

"""What the engine asks of a lock that elects a leader."""

from abc import ABC, abstractmethod
from collections.abc import Generator

from taskglass._singletons.leaders.store import Store

# Interrupting a coroutine and then closing it takes 0.6 s. The rest is for a busy machine.
STOP_MARGIN = 1.0


class Leader(ABC):
    """A lock that one process holds at a time. Subclass it to elect through another system.

    It holds only settings, so several supervisors and forked processes can share one.
    """

    poll_interval: float = 0.2
    """Seconds between two steps of `campaign`."""

    lease: float | None = None
    """For a lock that can be lost unnoticed: the seconds for which one `True` is trusted.

    A leader with no newer `True` stops its singletons, and the next waits this long, plus a
    second, before it starts any that has no record.
    """

    # With records: how long a standby leaves a singleton to the leader, or to the next one.
    _standby_wait: float = 3.0

    @abstractmethod
    def campaign(self) -> Generator[bool, None, None]:
        """Try for the lock, yielding `False` until it is won and `True` while it is still held.

        Raise if it is lost or cannot be reached; a new campaign follows. Release it when the
        generator is closed. It runs on a thread of its own and may block, though not forever.
        """

    def _new_store(self, *, durable: bool) -> Store | None:
        """Where one supervisor keeps its singletons' records, if anywhere. It does no I/O yet.

        In virtual time they need not be `durable` through a loss of power.
        """
        return None

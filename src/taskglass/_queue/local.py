"""Lets the users of a queue and its consumers in the same process wake each other at once.

Those in other processes hear through the database, which takes a little longer.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from taskglass._engine.engine import Engine


class LocalPeers:
    """Any thread may use it. Each change is one step, so it needs no lock."""

    def __init__(self) -> None:
        self._consumers: dict[Callable[[], None], Engine] = {}
        self._waiters: dict[Callable[[], None], str] = {}

    def add_consumer(self, wake: Callable[[], None], engine: Engine) -> None:
        self._consumers[wake] = engine

    def remove_consumer(self, wake: Callable[[], None]) -> None:
        self._consumers.pop(wake, None)

    def wake_consumers(self) -> None:
        for wake in self._consumers.copy():
            wake()

    def engines(self) -> list[Engine]:
        return list(self._consumers.copy().values())

    @contextmanager
    def waiting_for(self, job_id: str, wake: Callable[[], None]) -> Iterator[None]:
        self._waiters[wake] = job_id
        try:
            yield
        finally:
            del self._waiters[wake]

    def wake_waiters(self, finished: Iterable[str] | None = None) -> None:
        """Those that wait for these jobs, or for any."""
        if waiters := self._waiters.copy():
            ids = set(waiters.values() if finished is None else finished)
            for wake, job_id in waiters.items():
                if job_id in ids:
                    wake()

"""Caps the task names that a table keeps apart, so that generated names cannot fill it."""

from collections.abc import Iterable
from typing import Final

from taskglass._model.words import OTHER_NAME

MAX_NAMES: Final = 1_000


class NameCap:
    """Admits the first so many names of `jobs`, and of `long_lived` tasks, and no more.

    The two are counted apart, so that a flood of jobs cannot hide a worker or a schedule.
    The names that are `known` already take no room.
    """

    def __init__(
        self, jobs: int = MAX_NAMES, long_lived: int = MAX_NAMES, known: Iterable[str] = ()
    ) -> None:
        self._room = {False: jobs, True: long_lived}
        self._admitted = {OTHER_NAME, *known}

    def key(self, name: str, long_lived: bool) -> str:
        """The name itself if it has a place, otherwise `OTHER_NAME`."""
        if name not in self._admitted:
            if self._room[long_lived] <= 0:
                return OTHER_NAME
            self._room[long_lived] -= 1
            self._admitted.add(name)
        return name

"""How a leader that cannot do its work asks for a successor, and a standby offers itself."""

import json
from collections.abc import Collection
from typing import NamedTuple

from taskglass._singletons.leaders.record import VERSION
from taskglass._singletons.leaders.store import Store

_KEY = "successor"
_OFFERED = json.dumps({"version": VERSION, "successor": "offered"})


class Wanted(NamedTuple):
    """Why a leader would step down."""

    down: bool
    failed: frozenset[str]
    """The keys of its singletons that have ended by failure."""

    def gains_from(self, active: Collection[str], failed: frozenset[str]) -> bool:
        """Whether a standby with these singletons would run one more, and none less.

        So each such handover leaves fewer that have failed, and the lead cannot go round.
        """
        return failed < self.failed and any(key in active for key in self.failed)


class Succession:
    """Every method may block, and raises what the store raises."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seeking = False

    def seek(self, why: Wanted) -> bool:
        """As the leader, ask for one or stop asking. True once a standby has offered itself."""
        if not ((wanted := why.down or bool(why.failed)) or self._seeking):
            return False
        text = self._read()
        found = wanted and self._seeking and text == _OFFERED
        new = _encode(why) if wanted and not found else None
        if new == text or self._store.swap(_KEY, text, new):
            self._seeking = new is not None
        return found

    def wanted(self) -> Wanted | None:
        """As a standby, the leader's request, if it has made one that can be read."""
        self._seeking = False
        try:
            fields = json.loads(self._read() or "{}")
            return Wanted(fields["down"], frozenset(map(str, fields["failed"])))
        except (KeyError, RecursionError, TypeError, ValueError):
            return None

    def offer(self, request: Wanted) -> None:
        """Answer that request, unless it has changed."""
        self._store.swap(_KEY, _encode(request), _OFFERED)

    def _read(self) -> str | None:
        return self._store.read([_KEY]).get(_KEY)


def _encode(why: Wanted) -> str:
    fields = {"successor": "wanted", "down": why.down, "failed": sorted(why.failed)}
    return json.dumps({"version": VERSION} | fields)

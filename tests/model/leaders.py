"""A leader whose lock and records are in memory, and which a plan can take the lock from."""

import asyncio
import json
import threading
import time

from taskglass import Leader
from taskglass._singletons.leaders.store import RecordError, Store

RIVAL = "a process outside the model"
ELECTION_WAIT = 10  # Real seconds.


class Database:
    """What the processes share."""

    def __init__(self):
        self.mutex = threading.RLock()
        self.holder = None
        self.is_full = False
        self.texts = {}
        self.alive = set()


class MemoryLeader(Leader, Store):
    """One process's connection to the database."""

    poll_interval = 0.002
    _standby_wait = 1e6  # The rival stands for a leader that has every singleton.

    def __init__(self, database):
        self._database = database
        self._mutex = database.mutex
        self._names = set()
        self._clock = asyncio.get_running_loop().clock
        self.reads = 0
        self.inherited_runs = []  # The ticks that were claimed already in the records that it took.
        self.took_at = []  # When it became the owner of a record.

    def campaign(self):
        while not self._acquire():
            yield False
        try:
            while self.holds:
                yield True
            raise ConnectionError("The lock was taken away.")
        finally:
            self.give_lock_to(None)

    @property
    def holds(self):
        return self._database.holder is self

    def _acquire(self):
        with self._mutex:
            self._database.holder = self._database.holder or self
            return self.holds

    def give_lock_to(self, holder):
        with self._mutex:
            if self.holds:
                self._database.holder = holder

    def crash(self):
        """To the others it has died. What it does from now on goes to a copy that nobody reads."""
        with self._mutex:
            self.give_lock_to(None)
            self._database.alive -= self._names
            texts = self._database.texts
            self._database = Database()
            self._database.texts = dict(texts)
            self._database.holder = RIVAL

    def _new_store(self, *, durable):
        return self

    def keys(self):
        with self._mutex:
            return list(self._database.texts)

    def read(self, keys):
        with self._mutex:
            self.reads += bool(keys)
            return {key: self._database.texts[key] for key in keys if key in self._database.texts}

    def place_of(self, key):
        return key

    def swap(self, key, old, new, *, reserve=False):
        with self._mutex:
            texts = self._database.texts
            if texts.get(key) != old:
                return False
            if self._database.is_full:
                raise RecordError("The disk is full.")
            if _owner_in(new) not in (None, _owner_in(old)):
                self.took_at.append(self._clock.wall_ns() / 1e9)
                self.inherited_runs.append(json.loads(new)["run_at"])
            if new is None:
                texts.pop(key, None)
            else:
                texts[key] = new
            return True

    def keep_alive(self, name):
        with self._mutex:
            self._names.add(name)
            self._database.alive.add(name)

    def is_alive(self, name):
        return name in self._database.alive

    def forget(self, name):
        self._database.alive.discard(name)

    def forget_dead(self):
        pass  # Nothing is kept of them.


def _owner_in(text):
    return json.loads(text or "{}").get("owner")


async def let_records_settle(leaders):
    """Return once each has read its records twice more, and has acted on them."""
    before = {leader: leader.reads for leader in leaders}

    def check():
        assert all(leader.reads >= reads + 2 for leader, reads in before.items())
        assert not is_any_thread_at_work()

    await in_real_time(check)


def is_any_thread_at_work():
    """Such as one that has a record to save."""
    return any(hold() for hold in tuple(asyncio.get_running_loop().clock.holds))


async def in_real_time(check):
    """Run the check until it passes, since elections keep real time. No virtual time passes."""
    deadline = time.monotonic() + ELECTION_WAIT
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.0005)
        await asyncio.sleep(0)

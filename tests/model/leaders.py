"""A leader whose lock and records are in memory, and which a plan can take the lock from."""

import asyncio
import threading
import time

from taskglass import Leader
from taskglass._singletons.leaders.store import Store

RIVAL = "a process outside the model"
ELECTION_WAIT = 10  # Real seconds.


class Database:
    """What the processes share."""

    def __init__(self):
        self.mutex = threading.RLock()
        self.holder = None
        self.texts, self.alive = {}, set()


class MemoryLeader(Leader, Store):
    """One process's connection to the database."""

    poll_interval = 0.002

    def __init__(self, database):
        self._database, self._mutex = database, database.mutex
        self._names = set()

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
            texts, self._database = self._database.texts, Database()
            self._database.texts, self._database.holder = dict(texts), RIVAL

    def _new_store(self, *, durable):
        return self

    def keys(self):
        with self._mutex:
            return list(self._database.texts)

    def read(self, keys):
        with self._mutex:
            return {key: self._database.texts[key] for key in keys if key in self._database.texts}

    def swap(self, key, old, new):
        with self._mutex:
            texts = self._database.texts
            if texts.get(key) != old:
                return False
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

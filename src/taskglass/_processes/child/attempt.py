"""One attempt in the child: its stop, and what it tells and asks the parent."""

import threading
from typing import Any

from taskglass._calling.stand_in import AttemptFacts
from taskglass._model.errors import NotRunningError
from taskglass._processes.child.imports import Imports
from taskglass._processes.child.link import Link
from taskglass._processes.child.reports import Reports
from taskglass._processes.child.stopping import Stopping
from taskglass._processes.exceptions import SentException, unpack_exception
from taskglass._processes.messages import Done, Options, Question, Stopped
from taskglass._processes.pickling import pickled_value


class ChildAttempt:
    """It runs from when it is made until `end`."""

    def __init__(self, facts: AttemptFacts, options: Options, link: Link, imports: Imports) -> None:
        self.facts = facts
        self.options = options
        self.stop = Stopping()
        self.reports = Reports(link, facts)
        self._link = link
        self._imports = imports
        self._asking = threading.Lock()
        link.running = facts

    @property
    def is_running(self) -> bool:
        """A thread that it has started may outlive it."""
        return self._link.running is self.facts

    def ask(self, method: str, *args: object) -> Any:
        """Call a method of the parent's `current()`."""
        arguments = pickled_value(f"What {self.facts.name} gave to current().{method}()", args)
        if self._link.forked:
            raise NotRunningError(f"current().{method}() cannot be called in a fork of a task.")
        with self._asking:
            if not self.is_running:
                raise NotRunningError(f"current().{method}() was called after its attempt's end.")
            self.reports.flush()
            self._link.send(Question(method), arguments)
            answer, data = self._link.calls.receive()
        if answer.error is not None:
            raise unpack_exception(answer.error)
        return self._imports.unpickle(data)

    def end(self, error: list[SentException] | None) -> Done:
        """The function has ended. Returns the message that says so."""
        with self._asking, self._link.lock:
            self.reports.flush()
            self._link.running = None
        stop = self.stop
        stopped = Stopped(stop.seen, stop.cancel_raised, stop.places) if stop.requested else None
        stop.request()  # For the threads that it leaves behind.
        return Done(error, stopped, thread_runs_on=stop.call_runs_on)

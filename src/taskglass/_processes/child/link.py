"""The child's way to its parent, for any of its threads."""

import threading
from collections import deque

from taskglass._calling.stand_in import FACTS_IN_CHILD, AttemptFacts
from taskglass._processes.bridges import current_span
from taskglass._processes.channel import Channel, Closed
from taskglass._processes.messages import Output


class Link:
    """`lock` keeps messages whole, and lets an attempt end between two of them."""

    def __init__(self, calls: Channel) -> None:
        self.calls = calls
        self.lock = threading.RLock()  # A finalizer may log.
        self.running: AttemptFacts | None = None
        self.forked = False
        self._sending = False
        self._unsent: deque[tuple[object, bytes]] = deque()

    def send(self, message: object, value: bytes = b"") -> bool:
        """False in a fork, or if the parent has gone. Then this process is about to end."""
        if self.forked:
            return False
        with self.lock:
            self._unsent.append((message, value))
            # A signal handler or a finalizer may log in the middle of another message.
            while self._unsent and not self._sending:
                self._sending = True
                try:
                    while self._unsent:
                        self.calls.send(*self._unsent.popleft())
                except Closed:
                    return False
                finally:
                    self._sending = False
        return True

    def send_output(self, bridge: str, payload: object) -> bool:
        """For that bridge's other half."""
        of_attempt = self.running is not None and FACTS_IN_CHILD.get(None) is self.running
        return self.send(Output(bridge, payload, of_attempt=of_attempt, span=current_span()))

    def leave_in_fork(self) -> None:
        """Two processes must not write to one channel."""
        self.forked = True
        self.lock = threading.RLock()
        self.calls.socket.close()

"""The gate that holds singletons back in the processes that may not run them."""

import math
import time

from taskglass._engine.attempt import Gate
from taskglass._engine.dispatch.claims import Claims
from taskglass._engine.task import Task
from taskglass._model.declare.policy import Policy


class LeaderGate(Gate):
    """Open to the singletons that this process is to run. Those that it holds stand by."""

    def __init__(self) -> None:
        self.leading = False
        self.lease_ends = math.inf  # On time.monotonic, even in virtual time.
        self.claims_end: float | None = None  # Likewise. Until then, our claims keep others out.
        self.claims = Claims()

    def applies_to(self, policy: Policy) -> bool:
        return policy.singleton

    def is_open(self) -> bool:
        """Whether this process leads, and can still trust its lease."""
        # A process that was frozen may get here before the thread that watches the lease wakes.
        return self.leading and time.monotonic() < self.lease_ends

    def claims_hold(self) -> bool:
        return self.claims_end is not None and time.monotonic() < self.claims_end

    def admits(self, task: Task) -> bool:
        """Whether the singleton need not stand by."""
        lease_ran_out = self.leading and not self.is_open()
        return not lease_ran_out and self.claims.owns(task)

    def enter(self, task: Task) -> bool:
        return self.admits(task) and self.claims.claim(task)

    def held_by(self, task: Task) -> str:
        return "leader"

    def line(self, task: Task) -> object:
        return task  # Each waits for its own claim.

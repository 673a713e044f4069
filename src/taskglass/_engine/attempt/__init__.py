"""Attempts: where they run, and how they are stopped."""

from taskglass._engine.attempt.attempt import (
    CURRENT,
    Attempt,
    AttemptOwner,
    attempt_of,
    has_thread,
    running_attempt,
)
from taskglass._engine.attempt.executor import AttemptHost, Executor
from taskglass._engine.attempt.gate import Gate
from taskglass._engine.attempt.stop import Stop

__all__ = [
    "CURRENT",
    "Attempt",
    "AttemptHost",
    "AttemptOwner",
    "Executor",
    "Gate",
    "Stop",
    "attempt_of",
    "has_thread",
    "running_attempt",
]

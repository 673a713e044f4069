"""Attempts: where they run, and how they are stopped."""

from taskglass._engine.attempt.attempt import (
    CURRENT,
    Attempt,
    attempt_of,
    has_thread,
    running_attempt,
)
from taskglass._engine.attempt.executor import AttemptHost, Executor

__all__ = [
    "CURRENT",
    "Attempt",
    "AttemptHost",
    "Executor",
    "attempt_of",
    "has_thread",
    "running_attempt",
]

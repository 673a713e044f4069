"""What `current()` returns where no supervisor runs the attempt: in a child process, or a test."""

from contextvars import ContextVar

STAND_IN: ContextVar[object] = ContextVar("taskglass_stand_in")

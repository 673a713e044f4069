"""Keeps secrets out of what the command prints."""

from __future__ import annotations

import logging
import sys

from taskglass_cli._masked_stream import MaskedStream
from taskglass_cli._masker import mask_output, masker

__all__ = ["mask_log_handlers", "mask_output", "mask_standard_error", "masker"]


def mask_standard_error() -> None:
    """Tracebacks come there by many ways: imports, threads, finalizers and exit handlers."""
    if sys.stderr is not None and not isinstance(sys.stderr, MaskedStream):
        sys.stderr = MaskedStream(sys.stderr)


def mask_log_handlers() -> None:
    """Mask the lines of every `logging` handler for a stream or a file, whenever it is made.

    A filter would not do: it sees a record before its arguments and traceback are rendered.
    """

    def format_masked(self: logging.Handler, record: logging.LogRecord) -> str:
        return mask_output(logging.Handler.format(self, record))

    logging.StreamHandler.format = format_masked  # type: ignore[method-assign]

"""Keeps secrets out of what the command prints, with one masker for its process."""

from __future__ import annotations

import json
import logging
from contextlib import suppress

from taskglass.exporting import Masker

masker = Masker()


def mask_output(text: str) -> str:
    """Mask what other code has rendered. JSON is masked value by value, and so stays valid."""
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
            if (masked := masker.mask_data(data)) == data:
                return text
            body = text.rstrip()
            return json.dumps(masked, indent=4 if "\n" in body else None) + text[len(body) :]
    return masker.mask(text)


def mask_log_handlers() -> None:
    """Mask the lines of every `logging` handler for a stream or a file, whenever it is made.

    A filter would not do: it sees a record before its arguments and traceback are rendered.
    """

    def format_masked(self: logging.Handler, record: logging.LogRecord) -> str:
        return mask_output(logging.Handler.format(self, record))

    logging.StreamHandler.format = format_masked  # type: ignore[method-assign]

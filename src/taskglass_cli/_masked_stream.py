"""A text stream that masks secrets, however they are split over writes."""

from __future__ import annotations

import atexit
import os
import re
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TextIO

from taskglass_cli._secrets import mask_output, masker

HOLD_SECONDS = 0.2
MAX_HELD = 65_536
MAX_CONTEXT = 8_192

# Only an indented line or a single word can be the value of a name on the line before.
_MAY_CONTINUE = re.compile(r"[ \t]|(?!\{)\S*+[ \t]*+(?:[\r\n]|\Z)")
_LINE_ENDS = ("\n", "\r")


class _Writer:
    """What one thread has written lately. Threads' writes interleave, so each is read apart."""

    def __init__(self) -> None:
        self.held = ""
        self._context = ""  # Text that is out already, and may name a secret that is yet to come.

    def take_masked(self) -> str:
        """The held text, masked as the continuation of what went before."""
        text = self.held
        self.held = ""
        starts_a_line = self._context.endswith(_LINE_ENDS)
        if not self._context or (starts_a_line and not _MAY_CONTINUE.match(text)):
            self._context = text[-MAX_CONTEXT:]
            return mask_output(text)
        whole = self._context + text
        masked = _after(masker.mask(self._context), masker.mask(whole))
        is_all_hidden = not masked.strip("* \t\r\n")
        if is_all_hidden and len(whole) > MAX_CONTEXT:  # A private key is known by its first line.
            self._context = whole[: MAX_CONTEXT // 2] + whole[-MAX_CONTEXT // 2 :]
        elif starts_a_line and not is_all_hidden:
            self._context = text[-MAX_CONTEXT:]
        else:
            self._context = whole[-MAX_CONTEXT:]
        return masked


def _after(shown: str, whole: str) -> str:
    """What `whole` has beyond the beginning that it shares with `shown`."""
    shared = os.path.commonprefix([shown, whole])  # noqa: RUF071  # These are no paths.
    return whole[len(shared) :]


class MaskedStream:
    """Holds a thread's unfinished line until its end, a flush, `HOLD_SECONDS` or the exit."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._exiting = False
        self._reset()
        atexit.register(self._stop_holding)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)  # The parent prints what was held.

    def _reset(self) -> None:
        self._lock = threading.RLock()  # A signal handler or a finalizer may write in a write.
        self._local = threading.local()
        self._held_since: dict[_Writer, float] = {}
        self._timer_is_set = False

    def write(self, text: str) -> int:
        """Take the text, and pass it on if it ends a line."""
        if not isinstance(text, str):
            # click writes bytes to learn the stream's kind, and must get the stream's own error.
            return self._stream.write(text)
        with self._locked():
            writer = self._writer()
            writer.held += text
            if "\n" in text or "\r" in text or len(writer.held) > MAX_HELD or self._exiting:
                self._release(writer)
            else:
                self._held_since.setdefault(writer, time.monotonic())
                self._set_timer()
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        """Write them as one text."""
        self.write("".join(lines))

    def flush(self) -> None:
        """Pass on the caller's unfinished line. Another thread may be in the middle of its own."""
        with self._locked():
            self._release(self._writer())
        self._stream.flush()

    def close(self) -> None:
        """Pass on what is held, and close the stream."""
        self._stop_holding()
        self._stream.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _locked(self) -> AbstractContextManager[object]:
        """As the interpreter ends, it may freeze a daemon thread that has the lock."""
        return nullcontext() if sys.is_finalizing() else self._lock

    def _writer(self) -> _Writer:
        if not hasattr(self._local, "writer"):
            self._local.writer = _Writer()
        writer: _Writer = self._local.writer
        return writer

    def _release(self, writer: _Writer) -> None:
        self._held_since.pop(writer, None)
        if writer.held:
            self._stream.write(writer.take_masked())

    def _release_older_than(self, seconds: float) -> None:
        now = time.monotonic()
        for writer, since in list(self._held_since.items()):
            if now - since >= seconds:
                with suppress(OSError, ValueError):  # The stream is closed, or its reader gone.
                    self._release(writer)
                    self._stream.flush()

    def _set_timer(self) -> None:
        if self._timer_is_set:
            return
        self._timer_is_set = True
        timer = threading.Timer(HOLD_SECONDS, self._on_timer)
        timer.name = "taskglass-stderr"
        timer.daemon = True
        try:
            timer.start()
        except RuntimeError:  # No thread can be started.
            self._timer_is_set = False
            self._release_older_than(0)

    def _on_timer(self) -> None:
        with self._lock:
            self._timer_is_set = False
            self._release_older_than(HOLD_SECONDS)
            if self._held_since:
                self._set_timer()

    def _stop_holding(self) -> None:
        with self._lock:
            self._exiting = True
            self._release_older_than(0)


def mask_standard_error() -> None:
    """Tracebacks come there by many ways: imports, threads, finalizers and exit handlers."""
    if sys.stderr is not None and not isinstance(sys.stderr, MaskedStream):
        sys.stderr = MaskedStream(sys.stderr)

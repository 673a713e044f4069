"""What a child prints goes to the parent's `sys.stdout` and `sys.stderr`, as a thread's does.

So whatever captures or masks those sees it, and no line lands in the middle of another process's.
"""

import io
import logging
import sys
import threading
from typing import Any

from taskglass._processes.bridges.bridge import Bridge, Send

# Not below "taskglass", whose handlers are for our own lines.
_logger = logging.getLogger("taskglass_prints")
_LONGEST_HELD = 1 << 16


class _Forwarder(io.TextIOWrapper):
    """Its `buffer` and `fileno()` are the real ones, for bytes and for other programs."""

    def __init__(self, name: str, stream: io.TextIOWrapper, send: Send) -> None:
        super().__init__(stream.buffer, stream.encoding, stream.errors, line_buffering=True)
        vars(self)["mode"] = "w"  # As `open` sets it.
        self._name = name
        self._send = send
        self._original = stream  # Its finalizer would close the buffer.
        self.forget()

    def forget(self) -> None:
        self._lock = threading.RLock()
        self._held = ""

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            return super().write(text)  # It raises the usual error, by which click knows it.
        with self._lock:
            self._held += text
            if "\n" in text or len(self._held) > _LONGEST_HELD:
                self._forward(self._held.rfind("\n") + 1 or len(self._held))
        return len(text)

    def flush(self) -> None:
        if self._held:
            with self._lock:
                self._forward(len(self._held))
        super().flush()

    def _forward(self, length: int) -> None:
        text = self._held[:length]
        self._held = self._held[length:]
        if text and not self._send((self._name, text)):  # In a fork, or as the child exits.
            super().write(text)


class _Prints(Bridge):
    def __init__(self) -> None:
        self._forwarders: list[_Forwarder] | None = None

    def settings(self, *, integrations: bool) -> Any:
        return True

    def before_import(self, settings: Any, send: Send) -> None:
        if self._forwarders is None:
            self._forwarders = []
            for name in "stdout", "stderr":
                if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
                    self._forwarders.append(forwarder := _Forwarder(name, stream, send))
                    setattr(sys, name, forwarder)

    def after_fork(self) -> None:
        for each in self._forwarders or ():
            each.forget()

    def deliver(self, payload: Any, child: object) -> None:
        name, text = payload
        if name == "stdout" and _logger.level and _logger.isEnabledFor(logging.INFO):
            if line := text.rstrip("\n"):
                _logger.info(line)
        elif (stream := getattr(sys, name)) is not None:
            try:
                stream.write(text)
                stream.flush()
            except BrokenPipeError:
                return


BRIDGE = _Prints()

"""The thread that takes the parent's stops, and tells it where the main thread is."""

import threading
from contextlib import suppress
from typing import Any

from taskglass._model.report.stacks import Place, awaiting_frames
from taskglass._model.report.threads import frames_of
from taskglass._processes.channel import Channel, Closed
from taskglass._processes.child.stopping import Stopping
from taskglass._processes.messages import Stack, Stop
from taskglass._processes.places import places_of


class Control:
    """Make it on the main thread."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._main_thread = threading.get_ident()
        self._lock = threading.Lock()
        self._number = 0  # Of the call that is being served, or of the last.
        self._stopping: Stopping | None = None
        self._early_stop: Stop | None = None  # It overtook its call.

    def start(self) -> None:
        """Until the parent closes the channel."""
        threading.Thread(target=self._serve, name="taskglass-control", daemon=True).start()

    def note_call(self, number: int, *, stop: Stopping | None) -> None:
        """The main thread begins a call: an attempt with its `stop`, or an import."""
        with self._lock:
            self._number = number
            self._stopping = stop
            early = self._early_stop
        if stop is not None and early is not None and early.number == number:
            stop.request(cancel=early.cancel, urgent=early.urgent)

    def _serve(self) -> None:
        with self._channel.socket, suppress(Closed):
            while True:
                message, _ = self._channel.receive()
                if isinstance(message, Stop):
                    self._stop(message)
                else:
                    places = self._places() if message.number == self._number else []
                    self._channel.send(Stack(message.number, places))

    def _stop(self, message: Stop) -> None:
        with self._lock:
            stopping = self._stopping
            if message.number != self._number or stopping is None:
                self._early_stop = message
                return
        stopping.places = self._places()
        stopping.request(cancel=message.cancel, urgent=message.urgent)

    def _places(self) -> list[Place]:
        task = self._stopping.task if self._stopping else None
        coroutine: Any = task.get_coro() if task else None
        if coroutine is not None and coroutine.cr_suspended:
            frames = list(awaiting_frames(coroutine))
        else:
            frames = frames_of(self._main_thread)[::-1]
        return places_of((frame, frame.f_lineno) for frame in frames)

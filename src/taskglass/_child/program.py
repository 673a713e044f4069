"""Serves the parent's calls on the main thread, and its stops on a second one."""

import faulthandler
import io
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from types import ModuleType
from typing import Any

from taskglass._calling.child_imports import refusing_supervisors
from taskglass._calling.stand_in import STAND_IN
from taskglass._child.context import ChildContext
from taskglass._child.imports import Imports
from taskglass._child.parent import Parent, exit_now, flush_output
from taskglass._child.running import Runner
from taskglass._model.errors import ConfigError, FatalError
from taskglass._model.report.stacks import Place, awaiting_frames, frames_of
from taskglass._processes.bridges import bridge
from taskglass._processes.channel import Channel, Closed
from taskglass._processes.dumps import DUMP_SIGNAL, places_of
from taskglass._processes.exceptions import pack_exception
from taskglass._processes.messages import RETURNED, Facts, Setup
from taskglass._processes.pickling import Pickled, framed, pickled, pickled_in_child
from taskglass._processes.sending import pickled_value, reason, set_variables
from taskglass._util.forks import at_fork
from taskglass._util.signals import handle_stop_signals

_NOTHING = pickled(None)


def main() -> None:
    """The arguments are the descriptors for calls, control and dumps."""
    calls, control, dumps = descriptors = [int(each) for each in sys.argv[1:]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    sys.modules["__main__"] = ModuleType("__main__")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    # systemd signals every process of a service. The parent's grace decides when this one ends.
    handle_stop_signals(lambda: None)
    os.set_blocking(dumps, False)  # A dying process must not wait for a reader.
    faulthandler.enable(dumps, all_threads=False)
    faulthandler.register(DUMP_SIGNAL, dumps, all_threads=True)
    with socket.socket(fileno=calls) as connection, suppress(Closed):
        Program(Parent(Channel(connection))).serve(Channel(socket.socket(fileno=control)))


class Program:
    """One call at a time, until the parent closes the channel."""

    def __init__(self, parent: Parent) -> None:
        self._parent, self._imports = parent, Imports()
        self._main_thread = threading.get_ident()
        self._lock = threading.Lock()
        self._number = 0  # Of the call that is being served, or of the last.
        self._early_stop: tuple[int, bool, bool] | None = None  # It overtook its call.
        self._setup: Setup
        self._runner: Runner | None = None
        at_fork(after_in_child=self._leave_in_fork)

    def serve(self, control: Channel) -> None:
        """Raises `Closed` at the end."""
        name = "taskglass-control"
        threading.Thread(target=self._control, args=(control,), name=name, daemon=True).start()
        # So that the control thread takes it. Here it would cut a C call's sleep short.
        signal.pthread_sigmask(signal.SIG_BLOCK, [DUMP_SIGNAL])
        self._parent.send(framed(("started", self._main_thread)))
        calls = self._parent.calls
        while True:
            kind, number, *parts = calls.receive()
            # Read whole, then unpickled: an import may log, and the parent must be reading.
            if kind == "load":
                self._load(number, parts[0], calls.receive_bytes())
            else:
                facts, variables, captured, short = parts
                call = short or [calls.receive_bytes()]
                copy_context().run(self._attempt, number, Facts(*facts), variables, captured, call)

    def _load(self, number: int, setup: Setup, data: bytes) -> None:
        self._number, self._setup, self._imports.setup = number, setup, setup
        self._runner = self._runner or Runner(integrations=setup.integrations)
        sys.path[:] = dict.fromkeys([*setup.path, *sys.path])
        sys.argv[:] = setup.argv
        try:
            with refusing_supervisors():
                self._call_import(setup, data)
        except FatalError as error:
            self._finish(error, None, _NOTHING)
        except BaseException as error:
            failure = ImportError(
                f"The child process could not import {setup.name} ({reason(error)})."
            )
            failure.__cause__ = error
            self._finish(failure, None, _NOTHING)
        else:
            self._finish(None, None, _NOTHING)

    def _call_import(self, setup: Setup, data: bytes) -> None:
        bridges = [
            (bridge(name), settings, partial(self._parent.send_for_bridge, name))
            for name, settings in setup.bridges.items()
        ]
        for each, settings, send in bridges:
            each.before_import(settings, send)
        try:
            self._imports.unpickle(data)
        finally:
            for each, settings, send in bridges:
                each.after_import(settings, send)

    def _attempt(self, number: int, facts: Facts, variables: Any, captured: Any, call: Any) -> None:
        attempt = ChildContext(facts, self._setup, self._parent, self._imports)
        with self._lock:
            self._number, self._parent.attempt = number, attempt
            if self._early_stop and self._early_stop[0] == number:
                attempt._stop.request(cancel=self._early_stop[1], urgent=self._early_stop[2])
        try:
            if type(call) is tuple:
                fn, args, around = getattr(sys.modules[call[0]], call[1]), call[2], ()
            else:
                fn, args, around = self._call_unpickle(facts.name, call)
            STAND_IN.set(attempt)
            if variables:
                set_variables(variables)
            for name, each in captured:
                bridge(name).restore(each)
            assert self._runner is not None  # A "load" always comes first.
            result = self._runner.run(attempt, fn, args, around)
            value = pickled_value(f"The result of {facts.name}", result, pickled_in_child)
        except BaseException as error:
            self._finish(error, attempt, _NOTHING)
        else:
            self._finish(None, attempt, value)

    def _call_unpickle(self, name: str, data: list[bytes]) -> Any:
        try:
            with refusing_supervisors():
                return self._imports.unpickle(data.pop())  # Popped, so that its memory is freed.
        except FatalError:
            raise
        except Exception as error:
            raise ConfigError(
                f"An argument of {name} cannot be unpickled in the child process"
                f" ({reason(error)}). Use plain data, or a class that pickle can rebuild."
            ) from error

    def _finish(
        self, error: BaseException | None, attempt: ChildContext | None, value: Pickled
    ) -> None:
        if self._parent.forked:
            exit_now()
        packed = None if error is None else pack_exception(error)
        flush_output()
        stopped = attempt and attempt._end()
        self._parent.send(
            framed(("done", packed, stopped)) if packed or stopped else RETURNED, value
        )

    def _control(self, control: Channel) -> None:
        with control.socket, suppress(Closed):
            while True:
                kind, number, *how = control.receive()
                if kind == "stack":
                    control.send(framed((number, self._places() if number == self._number else [])))
                else:
                    self._stop(number, *how)

    def _stop(self, number: int, cancel: bool, urgent: bool) -> None:
        with self._lock:
            if number != self._number or (attempt := self._parent.attempt) is None:
                self._early_stop = number, cancel, urgent
                return
        attempt._stop.places = self._places()
        attempt._stop.request(cancel=cancel, urgent=urgent)

    def _places(self) -> list[Place]:
        attempt = self._parent.attempt
        coroutine = attempt and attempt._stop.task and attempt._stop.task.get_coro()
        if coroutine and coroutine.cr_suspended:
            return places_of((frame, frame.f_lineno) for frame in awaiting_frames(coroutine))
        return places_of((frame, frame.f_lineno) for frame in frames_of(self._main_thread)[::-1])

    def _leave_in_fork(self) -> None:
        self._parent.leave_in_fork()
        faulthandler.disable()
        for name in self._imports.setup.bridges if self._imports.setup else ():
            bridge(name).after_fork()

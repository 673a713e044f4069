"""Serves the parent's calls on the main thread, and its stops on a second one."""

import atexit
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
from importlib import import_module
from types import ModuleType
from typing import Any

from taskglass._calling.child_imports import refusing_supervisors
from taskglass._calling.stand_in import FACTS_IN_CHILD, STAND_IN, AttemptFacts
from taskglass._model.errors import ConfigError, FatalError
from taskglass._processes.bridges import bridge
from taskglass._processes.channel import Channel, Closed
from taskglass._processes.child.attempt import ChildAttempt
from taskglass._processes.child.context import ChildContext
from taskglass._processes.child.control import Control
from taskglass._processes.child.imports import Imports
from taskglass._processes.child.link import Link
from taskglass._processes.child.running import Caller
from taskglass._processes.dumps import DUMP_SIGNAL
from taskglass._processes.exceptions import pack_exception
from taskglass._processes.folder import enter_folder
from taskglass._processes.messages import Done, Load, Run, Setup, Started
from taskglass._processes.multiprocessing_state import inherit
from taskglass._processes.pickling import pickled_value, reason
from taskglass._processes.variables import set_variables
from taskglass._util.forks import at_fork
from taskglass._util.signals import handle_stop_signals


def main() -> None:
    """The arguments are the descriptors for calls, control and dumps."""
    descriptors = [int(each) for each in sys.argv[1:]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    calls, control, dumps = descriptors
    sys.modules["__main__"] = ModuleType("__main__")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    # systemd signals every process of a service. The parent's grace decides when this one ends.
    handle_stop_signals(lambda: None)
    os.set_blocking(dumps, False)  # A dying process must not wait for a reader.
    faulthandler.enable(dumps, all_threads=False)
    faulthandler.register(DUMP_SIGNAL, dumps, all_threads=True)
    connection = socket.socket(fileno=calls)
    atexit.register(connection.close)  # After the application's exit handlers, which may log.
    with suppress(Closed):
        Program(Link(Channel(connection)), Control(Channel(socket.socket(fileno=control)))).serve()


class Program:
    """One call at a time, until the parent closes the channel."""

    def __init__(self, link: Link, control: Control) -> None:
        self._link = link
        self._control = control
        self._imports = Imports()
        self._setup: Setup | None = None
        self._caller: Caller | None = None
        at_fork(after_in_child=self._leave_in_fork)

    def serve(self) -> None:
        """Raises `Closed` at the end."""
        self._control.start()
        # So that the control thread takes it. Here it would cut a C call's sleep short.
        signal.pthread_sigmask(signal.SIG_BLOCK, [DUMP_SIGNAL])
        self._link.send(Started(main_thread=threading.get_ident()))
        while True:
            message, data = self._link.calls.receive()
            if isinstance(message, Load):
                self._load(message, data)
            else:
                copy_context().run(self._attempt, message, data)

    def _load(self, load: Load, data: memoryview) -> None:
        self._control.note_call(load.number, stop=None)
        self._adopt(load.setup)
        try:
            with refusing_supervisors():
                self._call_import(load, data)
        except FatalError as error:
            self._finish(error)
        except BaseException as error:
            failure = ImportError(
                f"The child process could not import {load.name} ({reason(error)})."
            )
            failure.__cause__ = error
            self._finish(failure)
        else:
            self._finish(None)

    def _adopt(self, setup: Setup) -> None:
        if self._setup is None:
            inherit(setup.inheritance)
            self._caller = Caller(integrations=setup.options.integrations)
        self._setup = setup
        self._imports.setup = setup
        sys.path[:] = dict.fromkeys([*setup.path, *sys.path])
        sys.argv[:] = setup.argv

    def _call_import(self, load: Load, data: memoryview) -> None:
        enter_folder(load.folder)
        bridges = [
            (bridge(name), settings, partial(self._link.send_output, name))
            for name, settings in load.setup.bridges.items()
        ]
        try:
            for each, settings, send in bridges:
                each.before_import(settings, send)
            self._imports.unpickle(data)
            for module in load.modules:
                with suppress(Exception):  # Then the function cannot import it either.
                    import_module(module)
        finally:
            for each, settings, send in bridges:
                each.after_import(settings, send)

    def _attempt(self, run: Run, data: memoryview) -> None:
        assert self._setup is not None and self._caller is not None  # A `Load` comes first.
        facts = AttemptFacts(*run.facts)
        name = facts.name
        attempt = ChildAttempt(facts, self._setup.options, self._link, self._imports)
        self._control.note_call(run.number, stop=attempt.stop)
        try:
            enter_folder(run.folder)
            fn, args, around = self._call_unpickle(name, data)
            self._enter_context(run, attempt)
            result = self._caller.run(attempt, fn, args, around)
            value = pickled_value(f"The result of {name}", result)
        except BaseException as error:
            self._finish(error, attempt)
        else:
            self._finish(None, attempt, value)

    def _call_unpickle(self, name: str, data: memoryview) -> Any:
        try:
            with data, refusing_supervisors():  # Its release frees a large pickle's memory.
                return self._imports.unpickle(data)
        except FatalError:
            raise
        except Exception as error:
            raise ConfigError(
                f"An argument of {name} cannot be unpickled in the child process"
                f" ({reason(error)}). Use plain data, or a class that pickle can rebuild."
            ) from error

    def _enter_context(self, run: Run, attempt: ChildAttempt) -> None:
        set_variables(run.variables, self._imports.unpickle)
        STAND_IN.set(ChildContext(attempt))
        FACTS_IN_CHILD.set(attempt.facts)
        for name, captured in run.captured.items():
            bridge(name).restore(captured)

    def _finish(
        self, error: BaseException | None, attempt: ChildAttempt | None = None, value: bytes = b""
    ) -> None:
        _flush_output()  # A later kill must not lose what has been printed.
        if self._link.forked:  # The user's code made a fork, and that has returned.
            os._exit(0)
        packed = None if error is None else pack_exception(error)
        self._link.send(Done(packed) if attempt is None else attempt.end(packed), value)

    def _leave_in_fork(self) -> None:
        self._link.leave_in_fork()
        faulthandler.disable()
        for name in self._setup.bridges if self._setup else ():
            bridge(name).after_fork()


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):  # There is none, or it is closed.
            continue

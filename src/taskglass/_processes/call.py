"""One attempt in a child, seen from the parent."""

import signal
import sys
import threading
import time
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from taskglass._errors import ConfigError, ProcessDied
from taskglass._masking import Masker
from taskglass._processes import bridges
from taskglass._processes.channel import Closed, pickled
from taskglass._processes.exceptions import pack_exception, traceback_of, unpack_exception
from taskglass._processes.messages import Setup, Stopped
from taskglass._processes.pool import Runner
from taskglass._processes.process import ChildProcess, import_path
from taskglass._processes.sending import pack_variables, pickled_call, reason
from taskglass._processes.starts import FailedStarts
from taskglass._report.stacks import Place, render

START_TIMEOUT = 60.0

_numbers = count(1)


class Calls:
    """What the calls of one supervisor share."""

    def __init__(self, masker: Masker, *, integrations: bool, virtual_time: bool) -> None:
        self.starts = FailedStarts()
        self._options = masker, integrations, virtual_time

    def new(self, name: str) -> "Call":
        """For one attempt of the task of this name."""
        return Call(self, name)

    def setup(self, name: str) -> Setup:
        """The parent's settings as they are now."""
        main = sys.modules.get("__main__")
        file = getattr(main, "__file__", None)
        module = getattr(getattr(main, "__spec__", None), "name", None)
        settings = bridges.settings(integrations=self._options[1])
        return Setup(name, import_path(), sys.argv, file, module, *self._options, settings)


class Call:
    """Its runner's thread calls `prepare` and then `run`. Any thread may call the rest."""

    def __init__(self, calls: Calls, name: str) -> None:
        self.stopped: Stopped | None = None
        self._calls, self._name, self._number = calls, name, next(_numbers)
        self._child: ChildProcess | None = None
        self._failure: BaseException | None = None
        self._told: tuple[bool, bool] | None = None
        self._killed = False
        self._killed_at: list[Place] = []

    def prepare(self, runner: Runner, fn: Any, around: Sequence[Any]) -> None:
        """Have a child that has imported the function. `run` raises what went wrong here.

        This comes before the attempt begins, so that its timeout is not spent on imports.
        """
        try:
            self._prepare(runner, fn, around)
        except BaseException as error:
            self._failure = error.with_traceback(None)

    def _prepare(self, runner: Runner, fn: Any, around: Sequence[Any]) -> None:
        child, settings = runner.child, bridges.version()
        if child and child.calls.wait(0):
            runner.check_child()
            child = runner.child
        if child and child.settings == settings and self._name in child.loaded:
            self._take(child)
            return
        starts = self._calls.starts
        if (failure := starts.refusal(self._name)) is not None:
            self._failure = failure
            return
        function = pickled_call(self._name, fn, (), around)
        try:
            runner.child = child = child or ChildProcess()
            self._take(child)
            child.calls.send(("load", self._number, self._calls.setup(self._name)), function)
            error = self._converse(child, None, time.monotonic() + START_TIMEOUT)[0]
        except OSError as refused:
            refused.add_note(f"No child process could be started for {self._name}.")
            starts.note_failure(self._name, refused)
            raise
        except Closed:
            if self._failure is None:
                self._failure = self._death(runner, f" before it had imported {self._name}")
            runner.end_child()
            starts.note_failure(self._name, self._failure)
            return
        starts.note_success(self._name)
        if error is not None:
            self._failure = unpack_exception(error)
            return
        if child.settings != settings or len(child.loaded) >= 1_024:
            child.settings, child.loaded = settings, set()
        child.loaded.add(self._name)

    def _take(self, child: ChildProcess) -> None:
        child.take(self._number)
        self._child = child
        if self._killed:
            child.kill(self._number)

    def run(
        self, runner: Runner, fn: Any, args: Sequence[Any], around: Sequence[Any],
        context: Any, more_facts: tuple[Any, ...], variables: dict[Any, Any],
    ) -> tuple[Any, ...]:  # fmt: skip
        """The value, and the exception after it if there is one.

        `context` is the attempt's `current()` in this process, to which the child's turns.
        """
        if self._failure is not None or (child := self._child) is None:
            failure, self._failure = self._failure, None
            return None, failure
        call = pickled_call(self._name, fn, args, around)
        facts = (
            context.task_id, self._name, context.attempt, context.slot, dict(context.labels),
            context.scheduled_at, *more_facts,
        )  # fmt: skip
        packed = pack_variables(variables) if variables else None
        try:
            child.calls.send(("call", self._number, facts, packed, bridges.capture()), call)
            del call
            error, value = self._converse(child, context, None)
        except Closed:
            return None, self._death(runner, "")
        return (value,) if error is None else (None, unpack_exception(error))

    def finish(self, runner: Runner) -> None:
        """Let go of the child. One that was killed just as it answered must get no other call."""
        if (child := self._child) is not None:
            child.take(None)
            if child.killed:
                runner.end_child()

    def _converse(self, child: ChildProcess, context: Any, deadline: float | None) -> Any:
        """Serve the child until it is done. Returns its packed exception and its value."""
        channel = child.calls
        while True:
            if deadline is not None and not channel.wait(deadline - time.monotonic()):
                self._give_up_start(child)
            kind, *parts = channel.receive()
            if kind == "done":
                if parts[1] is not None:
                    self.stopped = Stopped(*parts[1])
                return parts[0], self._receive_value(child, "result")
            if kind == "tell":
                getattr(context, parts[0])(*parts[1], **parts[2])
            elif kind == "ask":
                self._answer(child, getattr(context, parts[0]))
            elif kind == "bridge":
                bridges.deliver(*parts)
            else:
                [child.main_thread] = parts

    def _receive_value(self, child: ChildProcess, what: str) -> Any:
        try:
            return child.calls.receive()
        except Exception as error:
            raise ConfigError(
                f"The {what} of {self._name} cannot be unpickled in the parent process"
                f" ({reason(error)}). Use plain data, or a class that pickle can rebuild."
            ) from None

    def _answer(self, child: ChildProcess, method: Callable[..., Any]) -> None:
        try:
            error, value = None, pickled(method(*self._receive_value(child, "value")))
        except Exception as raised:
            error, value = pack_exception(raised), pickled(None)
        child.calls.send(("answer", error), value)

    def _give_up_start(self, child: ChildProcess) -> None:
        self._failure = ProcessDied(
            f"The child process was killed, since it had not imported {self._name} after"
            f" {START_TIMEOUT:g} s.",
            exit_code=-signal.SIGKILL,
        ).with_traceback(traceback_of(child.stack(self._number), {}))
        child.kill(self._number)
        raise Closed

    def _death(self, runner: Runner, when: str) -> BaseException:
        code, places = runner.end_child()
        if self._killed:  # To the engine, it was canceled where it stood.
            earlier = self.stopped.places if self.stopped else []
            self.stopped = Stopped(True, True, places := self._killed_at or earlier)
            return CancelledError().with_traceback(traceback_of(places, {}))
        error = ProcessDied(_how_it_ended(code, when), exit_code=code)
        return error.with_traceback(traceback_of(places, {}))

    def stop(self, *, cancel: bool, urgent: bool) -> None:
        """Set the flag in the child. `cancel` and `urgent` are as for a coroutine on the loop."""
        if self._child is not None and self._told != (cancel, urgent):
            self._told = cancel, urgent
            self._child.tell_stop(self._number, cancel, urgent)

    def request_stack(self, receiver: Callable[[str], object]) -> None:
        """Call `receiver` soon, on another thread, with where the code is."""
        if not _in_background(lambda: receiver(render(self._places()))):
            receiver("")

    def _places(self) -> list[Place]:
        return [] if self._child is None else self._child.stack(self._number)

    def kill(self) -> None:
        """Kill the child now."""
        self._killed = True
        if self._child is not None:
            self._child.kill(self._number)

    def kill_after_stack(self) -> None:
        """Take the stack and then kill the child, while the caller goes on."""

        def work() -> None:
            self._killed_at = self._places()
            self.kill()

        if not _in_background(work):
            self.kill()


def _in_background(work: Callable[[], object]) -> bool:
    """Call it on a new thread. False if the system has none to give."""
    with suppress(RuntimeError):
        threading.Thread(target=work, name="taskglass-stack", daemon=True).start()
        return True
    return False


def _how_it_ended(code: int, when: str) -> str:
    if code >= 0:
        return f"The child process exited with code {code}{when}."
    name = f"signal {-code}"
    with suppress(ValueError):
        name = signal.Signals(-code).name
    hint = " The system does that when memory runs out." if name == "SIGKILL" else ""
    return f"The child process was killed by {name}{when}.{hint}"

"""One attempt in a child, seen from the parent."""

import pickle
import signal
import sys
import threading
import time
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from math import inf
from time import sleep
from typing import Any

from taskglass._model.declare.policy import Policy
from taskglass._model.errors import ConfigError, ProcessDied
from taskglass._model.masking import Masker
from taskglass._model.report.stacks import Place, render_position
from taskglass._processes import bridges
from taskglass._processes.channel import Closed
from taskglass._processes.exceptions import pack_exception, traceback_of, unpack_exception
from taskglass._processes.inert import unpickle_if_inert
from taskglass._processes.large_dumps import TooLarge
from taskglass._processes.messages import RETURNED, TOLD, Setup, Stopped
from taskglass._processes.pickling import Pickled, framed, pickled
from taskglass._processes.pool import Runner
from taskglass._processes.process import ChildProcess, import_path
from taskglass._processes.sending import (
    pack_variables,
    pickled_call,
    pickled_value,
    reason,
    short_call,
)
from taskglass._processes.starts import FailedStarts

START_TIMEOUT = 60.0
_FITS_A_SOCKET = 8_000  # The smallest buffer of a Unix socket, which is that of macOS.
_MAX_LOADED = 1_024

_numbers = count(1)


class Calls:
    """What the calls of one supervisor share."""

    def __init__(
        self, masker: Masker, grace: float, *, integrations: bool, virtual_time: bool
    ) -> None:
        self.starts = FailedStarts()
        self._options = masker, integrations, virtual_time, grace

    def new(self, policy: Policy, fn: Any, args: Sequence[Any]) -> "Call":
        """For one attempt."""
        return Call(self, policy, fn, args)

    def setup(self, name: str) -> Setup:
        """The parent's settings as they are now."""
        main = sys.modules.get("__main__")
        file = getattr(main, "__file__", None)
        module = getattr(getattr(main, "__spec__", None), "name", None)
        settings = bridges.settings(integrations=self._options[1])
        return Setup(name, import_path(), sys.argv, file, module, *self._options, settings)


class Call:
    """In order: `prepare` or `take_if_warm`, `describe`, `run`, `finish`.

    The loop may try `send_if_small` and `hear` before `run`, and needs no `run` if it has a result.
    Any thread may call the methods that follow those.
    """

    def __init__(self, calls: Calls, policy: Policy, fn: Any, args: Sequence[Any]) -> None:
        self.stopped: Stopped | None = None
        self._calls, self._name, self._number = calls, policy.name, next(_numbers)
        self._parts, self._needs = (policy.name, fn, args, policy.around), policy.needs
        self._singleton = policy.singleton
        self._child: ChildProcess | None = None
        self._failure: BaseException | None = None
        self._told: tuple[bool, bool] | None = None
        self._sent = self._killed = self._spent = False
        self._killed_at: list[Place] = []

    def take_if_warm(self, runner: Runner) -> bool:
        """Use the runner's child if that has imported the function. It never blocks."""
        child = runner.child
        if child and self._function() in child.loaded and child.settings == bridges.version():
            self._take(child)
            return True
        return False

    def _function(self) -> tuple[str, object]:
        fn = self._parts[1]
        return self._name, getattr(fn.func if isinstance(fn, partial) else fn, "__module__", None)

    def prepare(self, runner: Runner) -> None:
        """Have a child that has imported the function. `run` reports what went wrong here.

        This comes before the attempt begins, so that its timeout is not spent on imports.
        """
        try:
            if not self.take_if_warm(runner):
                self._failure = self._wait_out_pause() or self._load(runner)
        except BaseException as error:
            self._failure = error.with_traceback(None)

    def _wait_out_pause(self) -> BaseException | None:
        starts = self._calls.starts
        while starts.is_paused(self._name) and not self._killed:
            if (refusal := starts.refusal(self._name)) is not None:
                return refusal
            sleep(0.05)
        return CancelledError() if self._killed else None

    def _load(self, runner: Runner) -> BaseException | None:
        (name, fn, _, around), starts = self._parts, self._calls.starts
        function, setup = pickled_call(name, fn, (), around), self._calls.setup(name)
        settings = bridges.version()
        runner.check_child()
        try:
            runner.child = child = runner.child or ChildProcess()
            self._take(child)
            child.calls.send(framed(("load", self._number, setup)), function)
            error = self._converse(child, time.monotonic() + START_TIMEOUT)[0]
        except OSError as refused:
            refused.add_note(f"No child process could be started for {name}.")
            return starts.note_failure(name, refused.with_traceback(None))
        except Closed:
            death = self._death(runner, f" before it had imported {name}")
            return starts.note_failure(name, self._failure or death)
        starts.note_success(name)
        if error is not None:
            return unpack_exception(error)
        if child.settings != settings or len(child.loaded) >= _MAX_LOADED:
            child.settings, child.loaded = settings, set()
        child.loaded.add(self._function())
        return None

    def _take(self, child: ChildProcess) -> None:
        child.take(self._number)
        self._child = child
        if self._told:
            child.tell_stop(self._number, *self._told)
        if self._killed:
            child.kill(self._number)

    def describe(self, context: Any, trace_id: str | None, variables: dict[Any, Any]) -> None:
        """The attempt has begun. `context` is its `current()` here, to which the child's turns."""
        self._context, self._variables = context, variables
        self._facts = (
            context.task_id, self._name, context.attempt, context.slot, dict(context.labels),
            context.scheduled_at, self._singleton, trace_id,
        )  # fmt: skip

    def _messages(self, limit: float) -> tuple[bytes, Pickled]:
        name, fn, args, around = self._parts
        variables = pack_variables(self._variables) if self._variables else None
        short = short_call(fn, args, around)
        message = framed(("call", self._number, self._facts, variables, bridges.capture(), short))
        return message, b"" if short else pickled_call(name, fn, args, around, limit)

    def send_if_small(self, only_plain: bool) -> bool:
        """In the attempt's context. It never blocks; on a failure, `run` will meet that again."""
        try:
            if self._child is not None and (not only_plain or short_call(*self._parts[1:])):
                message, call = self._messages(_FITS_A_SOCKET)
                if isinstance(call, bytes) and len(message) + len(call) <= _FITS_A_SOCKET:
                    self._child.calls.send(message, call)
                    self._sent = True
        except (Exception, TooLarge, Closed):
            return False
        return self._sent

    def hear(self, child: ChildProcess) -> tuple[Any, ...] | None:
        """Take the reports and the plain result that have come. It never blocks.

        Returns the value, or nothing while that is yet to come. `None` leaves the rest to `run`.
        """
        calls = child.calls
        try:
            calls.read_some(block=False)
        except Closed:
            return None
        while (result := calls.receive_inert(RETURNED)) is None:
            if (report := calls.receive_inert(TOLD)) is None:
                return () if calls.is_drained else None
            self._tell(*report[0])
        return result

    def run(self, runner: Runner) -> tuple[Any, ...]:
        """In the attempt's context. Returns the value, and after it any exception."""
        try:
            if (result := self._exchange()) is None and not self._killed:
                runner.end_child()  # It died while it was idle, which is no fault of this attempt.
                self.prepare(runner)
                result = self._exchange()
        except Closed:
            result = None
        except ConfigError as unsendable:
            return None, unsendable.with_traceback(None)
        return result or (None, self._death(runner, ""))

    def _exchange(self) -> tuple[Any, ...] | None:
        """`None` if the child has gone without reading the call, so that nothing has run."""
        if self._failure is not None or (child := self._child) is None:
            failure, self._failure = self._failure, None
            return None, failure
        sent, self._sent = self._sent, False
        try:
            if not sent:
                child.calls.send(*self._messages(inf))
        except Closed:
            return None
        try:
            child.calls.read_some(block=True)
        except Closed:
            if child.calls.unread:
                return None
            raise
        error, value = self._converse(child, None)
        return (value,) if error is None else (None, unpack_exception(error))

    def finish(self, runner: Runner) -> None:
        """Let go of the child. One that was killed just as it answered must get no other call."""
        if (child := self._child) is not None:
            if self._spent:
                child.kill(self._number)
            child.take(None)
            if child.killed:
                runner.end_child()

    def _converse(self, child: ChildProcess, deadline: float | None) -> Any:
        """Serve the child until it is done. Returns its packed exception and its value."""
        child.answered_plainly = deadline is None
        try:
            error, stopped, data = self._serve_until_done(child, deadline)
        except Closed:
            raise
        except BaseException:  # It is still at work, and its answer must not reach another call.
            child.kill(self._number)
            raise
        if stopped is not None:
            self.stopped = Stopped(*stopped)
        if child.answered_plainly and data and (result := unpickle_if_inert(data)):
            return None, result[0]
        child.answered_plainly = False
        return error, self._receive_value(child, "result", data)

    def _serve_until_done(self, child: ChildProcess, deadline: float | None) -> Any:
        """Returns the parts of "done", and the pickled value if that has been received too."""
        calls = child.calls
        while True:
            if deadline is not None and not calls.wait(deadline - time.monotonic()):
                self._give_up_start(child)
            calls.read_some(block=True)
            if data := calls.receive_after(RETURNED):
                return None, None, data
            kind, *parts = calls.receive()
            if kind == "tell":
                self._tell(*calls.receive())
                continue
            child.answered_plainly = False
            if kind == "done":
                return *parts, None
            if kind == "ask":
                self._answer(child, parts[0])
            elif kind == "spent":
                self._spent = True
            elif kind == "bridge":
                bridges.deliver(*parts)
            else:
                [child.main_thread] = parts

    def _tell(self, method: str, args: Any, kwargs: Any) -> None:
        getattr(self._context, method)(*args, **kwargs)

    def _receive_value(self, child: ChildProcess, what: str, data: bytes | None = None) -> Any:
        try:
            return child.calls.receive() if data is None else pickle.loads(data)
        except Exception as error:
            raise ConfigError(
                f"The {what} of {self._name} cannot be unpickled in the parent process"
                f" ({reason(error)}). Use plain data, or a class that pickle can rebuild."
            ) from None

    def _answer(self, child: ChildProcess, method: str) -> None:
        try:
            args = self._receive_value(child, f"value for current().{method}()")
            call = self._need if method == "need" else getattr(self._context, method)
            error, value = None, pickled_value(f"What {self._name} needs", call(*args))
        except Exception as raised:
            error, value = pack_exception(raised.with_traceback(None)), pickled(None)
        child.calls.send(framed(("answer", error)), value)

    def _need(self, name: str) -> Any:
        if len(specs := [spec for spec in self._needs if spec.name == name]) != 1:
            raise ConfigError(
                f"{self._name} must list exactly one spec named {name} in needs=[...], since a"
                " child process knows a spec by its name."
            )
        return self._context.need(specs[0])

    def _give_up_start(self, child: ChildProcess) -> None:
        self._failure = ProcessDied(
            f"The child process was killed, since it had not imported {self._name} after"
            f" {START_TIMEOUT:g} s.",
            exit_code=-signal.SIGKILL,
        ).with_traceback(traceback_of(child.stack(self._number), {}))
        child.kill(self._number)
        raise Closed

    def _death(self, runner: Runner, when: str) -> BaseException:
        child, (code, places) = runner.child, runner.end_child()
        if self._killed:  # To the engine, it was canceled where it stood.
            earlier = self.stopped.places if self.stopped else []
            self.stopped = Stopped(True, True, places := self._killed_at or earlier)
            return CancelledError().with_traceback(traceback_of(places, {}))
        how = _how_it_ended(code, when)
        if child and child.killed and code == -signal.SIGKILL:
            how = f"The child process closed its connection to the parent{when}, and was killed."
        error = ProcessDied(how, exit_code=code)
        return error.with_traceback(traceback_of(places, {}))

    def stop(self, *, cancel: bool, urgent: bool) -> None:
        """Set the flag in the child. `cancel` and `urgent` are as for a coroutine on the loop."""
        if self._child is not None and self._told != (cancel, urgent):
            self._told = cancel, urgent
            self._child.tell_stop(self._number, cancel, urgent)

    def request_stack(self, receiver: Callable[[str], object]) -> None:
        """Call `receiver` soon, on another thread, with where the code is."""
        if not _in_background(lambda: receiver(render_position(self._places()))):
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
            self._killed_at = self._places() or self._killed_at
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

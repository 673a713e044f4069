"""One attempt in a child, seen from the parent."""

import signal
import sys
import threading
import time
from asyncio import CancelledError
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import count
from time import sleep
from typing import Any, TypeAlias

from taskglass._calling.stand_in import AttemptFacts
from taskglass._model.declare.policy import Policy
from taskglass._model.errors import ConfigError, ProcessDied
from taskglass._model.report.stacks import Place, render_position
from taskglass._processes import bridges
from taskglass._processes.channel import Closed, ClosedUnread
from taskglass._processes.exceptions import traceback_of, unpack_exception
from taskglass._processes.folder import current_folder
from taskglass._processes.messages import (
    Done,
    Load,
    Options,
    Output,
    Question,
    Report,
    Run,
    Setup,
    Started,
    Stop,
    Stopped,
)
from taskglass._processes.parent.answers import AttemptContext, answer, unpickled
from taskglass._processes.parent.deaths import death_of
from taskglass._processes.parent.process import ChildProcess, import_path
from taskglass._processes.parent.runner import Runner
from taskglass._processes.parent.sending import pickled_call
from taskglass._processes.parent.starts import FailedStarts
from taskglass._processes.variables import modules_holding, pack_variables
from taskglass._util.main_file import main_file

START_TIMEOUT = 60.0
_PAUSE_CHECK = 0.05

Variables: TypeAlias = Mapping[ContextVar[Any], object]
Result: TypeAlias = tuple[object] | tuple[None, BaseException]

_numbers = count(1)


class Calls:
    """What the calls of one supervisor share."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.starts = FailedStarts()

    def new(self, policy: Policy, fn: object, args: Sequence[object]) -> "Call":
        """For one attempt."""
        return Call(self, policy, fn, args)

    def setup(self, child: ChildProcess) -> Setup:
        """The parent's settings as they are now."""
        main = sys.modules.get("__main__")
        return Setup(
            options=self.options,
            path=import_path(),
            argv=sys.argv,
            main_file=main_file(),
            main_module=getattr(getattr(main, "__spec__", None), "name", None),
            inheritance=child.shared.inheritance,
            bridges=bridges.settings(integrations=self.options.integrations),
        )


class Call:
    """A runner's thread calls `prepare`, `describe`, `run` and `finish`, in that order.

    Any thread may call the methods that follow those.
    """

    def __init__(self, calls: Calls, policy: Policy, fn: object, args: Sequence[object]) -> None:
        self.stopped: Stopped | None = None
        self._calls = calls
        self._policy = policy
        self._name = policy.name
        self._fn = fn
        self._args = args
        self._number = next(_numbers)
        self._child: ChildProcess | None = None
        self._failure: BaseException | None = None  # Of `prepare`.
        self._stop: Stop | None = None
        self._has_asked = False
        self._killed = False
        self._killed_at: list[Place] = []

    def prepare(self, runner: Runner, variables: Variables) -> None:
        """Have a child that has imported the function. `run` reports what went wrong here.

        This comes before the attempt begins, so that its timeout is not spent on imports.
        """
        try:
            self._failure = self._prepare(runner, modules_holding(variables))
        except BaseException as error:
            self._failure = error.with_traceback(None)

    def _prepare(self, runner: Runner, modules: frozenset[str]) -> BaseException | None:
        function = self._fn.func if isinstance(self._fn, partial) else self._fn
        wanted = (self._name, getattr(function, "__module__", None), modules)
        if runner.child and runner.child.fixed_settings != bridges.fixed_settings():
            runner.retire_child()
        version = bridges.version()
        if runner.child and runner.child.loaded.has(wanted, version):
            self._take(runner.child)
            return None
        failure = self._wait_out_pause() or self._load(runner, modules)
        if failure is None and runner.child:
            runner.child.loaded.add(wanted, version)
        return failure

    def _wait_out_pause(self) -> BaseException | None:
        starts = self._calls.starts
        while starts.is_paused(self._name) and not self._killed:
            if (refusal := starts.refusal(self._name)) is not None:
                return refusal
            sleep(_PAUSE_CHECK)
        return CancelledError() if self._killed else None

    def _load(self, runner: Runner, modules: frozenset[str]) -> BaseException | None:
        name = self._name
        starts = self._calls.starts
        function = pickled_call(name, self._fn, (), self._policy.around)
        runner.check_child()
        try:
            child = runner.child = runner.child or ChildProcess(bridges.fixed_settings())
            self._take(child)
            load = Load(
                number=self._number,
                name=name,
                folder=current_folder(),
                setup=self._calls.setup(child),
                modules=modules,
            )
            child.calls.send(load, function)
            done, _ = self._listen(child, deadline=time.monotonic() + START_TIMEOUT)
        except OSError as refused:
            refused.add_note(f"No child process could be started for {name}.")
            return starts.note_failure(name, refused.with_traceback(None))
        except _TooSlow as too_slow:
            runner.end_child()
            return starts.note_failure(name, _start_timeout(name, too_slow.places))
        except Closed:
            death = self._death(runner, f" before it had imported {name}")
            return starts.note_failure(name, death)
        starts.note_success(name)
        return None if done.error is None else unpack_exception(done.error)

    def _take(self, child: ChildProcess) -> None:
        child.take(self._number)
        self._child = child
        if self._stop:
            child.tell(self._stop)
        if self._killed:
            child.kill(self._number)

    def describe(self, context: AttemptContext, trace_id: str | None, variables: Variables) -> None:
        """The attempt has begun. `context` is its `current()` here, to which the child's turns."""
        self._context = context
        self._variables = variables
        self._facts = AttemptFacts(
            task_id=context.task_id,
            name=self._name,
            attempt=context.attempt,
            slot=context.slot,
            labels=dict(context.labels),
            scheduled_at=context.scheduled_at,
            singleton=self._policy.singleton,
            trace_id=trace_id,
        )

    def run(self, runner: Runner) -> Result:
        """In the attempt's context. Returns the value, and after it any exception."""
        try:
            try:
                return self._exchange()
            except ClosedUnread:
                if self._killed:
                    raise
            runner.end_child()  # It died while it was idle, which is no fault of this attempt.
            self.prepare(runner, self._variables)
            return self._exchange()
        except Closed:
            pass
        except ConfigError as unsendable:
            return None, unsendable.with_traceback(None)
        return None, self._death(runner)

    def _exchange(self) -> Result:
        """It raises `ClosedUnread` only if nothing has run."""
        if (failure := self._failure) is not None:
            self._failure = None
            return None, failure
        child = self._child
        assert child is not None
        run = Run(
            number=self._number,
            folder=current_folder(),
            facts=tuple(self._facts),
            variables=pack_variables(self._variables),
            captured=bridges.capture(),
        )
        child.calls.send(run, pickled_call(self._name, self._fn, self._args, self._policy.around))
        child.attempts += 1
        done, data = self._listen(child, deadline=None)
        self.stopped = done.stopped
        if done.thread_runs_on:
            child.kill(self._number)
        if done.error is not None:
            return None, unpack_exception(done.error)
        return (unpickled(f"The result of {self._name}", data),)

    def _listen(self, child: ChildProcess, *, deadline: float | None) -> tuple[Done, memoryview]:
        """Serve the child until it is done."""
        try:
            while True:
                if deadline is not None and not child.calls.wait(deadline - time.monotonic()):
                    raise _TooSlow(child.stack(self._number))
                message, data = child.calls.receive()
                if isinstance(message, Done):
                    return message, data
                self._handle(child, message, data)
        except Closed as closed:
            if isinstance(closed, ClosedUnread) and self._has_asked:
                raise Closed from None  # What it has not read is an answer, so it has run.
            raise
        except BaseException:  # It is still at work, and its answer must not reach another call.
            child.kill(self._number)
            raise

    def _handle(self, child: ChildProcess, message: object, data: memoryview) -> None:
        match message:
            case Output():
                child.deliver(message)
            case Report():
                getattr(self._context, message.method)(*message.args, **message.keywords)
            case Question():
                self._has_asked = True
                child.calls.send(*answer(message, data, self._context, self._policy.needs))
            case Started():
                child.main_thread = message.main_thread

    def _death(self, runner: Runner, when: str = "") -> BaseException:
        ending = runner.end_child()
        if not self._killed:
            return death_of(ending, when)
        # To the engine, it was canceled where it stood.
        self.stopped = Stopped(seen=True, cancel_raised=True, places=self._killed_at)
        return CancelledError().with_traceback(traceback_of(self._killed_at, {}))

    def finish(self, runner: Runner) -> None:
        """Let go of the child. One that was killed just as it answered must get no other call."""
        if (child := runner.child) is not None:
            child.take(None)
            if child.killed:
                runner.end_child()

    def stop(self, *, cancel: bool, urgent: bool) -> None:
        """Set the flag in the child. `cancel` and `urgent` are as for a coroutine on the loop."""
        stop = Stop(self._number, cancel=cancel, urgent=urgent)
        if self._child is not None and stop != self._stop:
            self._stop = stop
            self._child.tell(stop)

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


class _TooSlow(Exception):
    def __init__(self, places: list[Place]) -> None:
        self.places = places


def _start_timeout(name: str, places: list[Place]) -> ProcessDied:
    error = ProcessDied(
        f"The child process was killed, since it had not imported {name} after"
        f" {START_TIMEOUT:g} s.",
        exit_code=-signal.SIGKILL,
    )
    return error.with_traceback(traceback_of(places, {}))


def _in_background(work: Callable[[], object]) -> bool:
    """Call it on a new thread. False if the system has none to give."""
    try:
        threading.Thread(target=work, name="taskglass-stack", daemon=True).start()
    except RuntimeError:
        return False
    return True

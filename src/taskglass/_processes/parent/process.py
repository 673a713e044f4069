"""One child process, seen from the parent: its start, its channels, its stack and its end."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from multiprocessing import spawn  # Its import also gives `__main__` the alias `__mp_main__`.
from typing import NamedTuple
from weakref import WeakSet

from taskglass._model.report.stacks import Place
from taskglass._processes import bridges, dumps
from taskglass._processes.channel import Channel, Closed
from taskglass._processes.messages import Output, StackRequest, Stop
from taskglass._processes.multiprocessing_state import SharedState
from taskglass._util.forks import at_fork
from taskglass._util.sockets import readable

EXIT_WAIT = 0.5  # For a child that is ending by itself.
_KILL_WAIT = 5.0  # The system may need seconds to take a large process apart.
_ANSWER_WAIT = 0.1  # After this, the child's interpreter lock is taken to be held by native code.
_DUMP_WAIT = 0.2
_MAX_LOADED = 1_024

_CONTROL_TOKEN = "TASKGLASS_CONTROL_TOKEN"  # The status page's. A child serves none.
_KEEPER = os.path.join(os.path.dirname(__file__), "keeper.py")
_PROGRAM = (
    "import os, sys; sys.path[:] = os.environ.pop('TASKGLASS_PATH').split(os.pathsep);"
    " from taskglass._processes.child.program import main; main()"
)

_alive: WeakSet["ChildProcess"] = WeakSet()


def import_path() -> list[str]:
    """`sys.path`, in a form that holds in any working directory."""
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


class Exit(NamedTuple):
    """How a child ended."""

    code: int
    crashed_at: list[Place]
    killed_by_us: bool


class Loaded:
    """The functions that a child has imported, under one version of the parent's settings."""

    def __init__(self) -> None:
        self._functions: set[object] = set()
        self._version: object = None

    def has(self, function: object, version: object) -> bool:
        """Whether a call needs no `Load` before it."""
        return function in self._functions and version == self._version

    def add(self, function: object, version: object) -> None:
        """A `Load` has succeeded."""
        if version != self._version or len(self._functions) >= _MAX_LOADED:
            self._functions.clear()
        self._version = version
        self._functions.add(function)


class ChildProcess:
    """One thread owns it. Any other may only call `tell`, `stack` and `kill`."""

    def __init__(self, fixed_settings: object) -> None:
        self.fixed_settings = fixed_settings  # The bridges', which it cannot be told again.
        self.main_thread: int | None = None  # Known once its program has started.
        self.loaded = Loaded()
        self.attempts = 0
        self.killed = False
        self.shared = SharedState()
        self._call: int | None = None
        self._state = threading.RLock()  # For short steps. A signal handler may cancel a task.
        self._asking = threading.Lock()  # Held while a stack is awaited.
        self._stack_is_due = False
        self._calls_closed = False
        self._ended = False
        self._sockets: list[socket.socket] = []
        with ExitStack() as on_failure, ExitStack() as far_ends:
            descriptors = []
            for _ in range(4):
                near, far = socket.socketpair()
                near.setblocking(True)  # Whatever `setdefaulttimeout` says.
                far.setblocking(True)
                self._sockets.append(on_failure.enter_context(near))
                descriptors.append(far_ends.enter_context(far).fileno())
            self._lifeline, calls, control, self._dumps = self._sockets
            self.calls = Channel(calls)
            self._control = Channel(control)
            _alive.add(self)
            self._keeper = _start(descriptors, self.shared.inheritance.tracker_descriptor)
            on_failure.pop_all()

    def take(self, call: int | None) -> None:
        """It works for this call from now on, or for none."""
        with self._state:
            self._call = call

    def deliver(self, output: Output) -> None:
        """Pass on what it has logged, printed or traced."""
        bridges.deliver(
            output.bridge,
            output.payload,
            child=self,
            of_attempt=output.of_attempt,
            span=output.span,
        )

    def pass_on_output(self) -> bool:
        """Between calls: `deliver` the next message. False if it has closed the channel instead."""
        try:
            message, _ = self.calls.receive()
        except Closed:
            return False
        if isinstance(message, Output):
            self.deliver(message)
        return True

    def tell(self, message: Stop | StackRequest) -> bool:
        """Never blocks: a call has a few of these at most, and the socket has room for them."""
        with self._state, suppress(Closed):
            if message.number == self._call:
                self._control.send(message)
                return True
        return False

    def stack(self, call: int) -> list[Place]:
        """Where that call is. It takes up to 0.3 s."""
        with self._asking, suppress(Closed, OSError):
            if self._ended or self.main_thread is None:
                return []
            if (places := self._ask_for_stack(call)) is not None:
                return places
            # Not the first choice: reading the frames of a thread that runs could crash it.
            if call == self._call:
                dumps.read_waiting(self._dumps.fileno())
                self._lifeline.send(bytes([dumps.DUMP_SIGNAL]))
                return dumps.read_thread(self._dumps.fileno(), self.main_thread, _DUMP_WAIT)
        return []

    def _ask_for_stack(self, call: int) -> list[Place] | None:
        if self._stack_is_due and self._control.wait(0):  # It came too late for the last request.
            self._control.receive()
            self._stack_is_due = False
        if not self._stack_is_due:
            self._stack_is_due = self.tell(StackRequest(call))
        if not (self._stack_is_due and self._control.wait(_ANSWER_WAIT)):
            return None
        self._stack_is_due = False
        stack, _ = self._control.receive()
        return stack.places if stack.number == call else []

    def kill(self, call: int) -> None:
        """Kill it and its descendants, unless it has finished that call. Never blocks."""
        with self._state:
            if call == self._call:
                self.killed = True
                _shut(self._lifeline, socket.SHUT_WR)
                _shut(self.calls.socket, socket.SHUT_RDWR)  # Wakes the thread that owns it.

    def ask_to_exit(self) -> None:
        """Between calls. What its exit handlers log still arrives."""
        _shut(self.calls.socket, socket.SHUT_WR)

    def wait_for_exit(self, timeout: float) -> bool:
        """Whether it has exited. It returns early after it has passed on some output."""
        if self._calls_closed:
            return readable([self._lifeline], timeout)
        if self.calls.wait(timeout):
            self._calls_closed = not self.pass_on_output()
        return False

    def end(self, *, patience: float) -> Exit:
        """Kill it unless it exits in so many seconds, and leave nothing of it behind."""
        self.take(None)
        _shut(self.calls.socket, socket.SHUT_RDWR)
        if not readable([self._lifeline], patience):
            self.killed = True
            _shut(self._lifeline, socket.SHUT_WR)
        code = self._reported_code()
        if code is None:  # The keeper was killed, or is stuck. The child is in its process group.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
        keepers_code = self._keeper.wait()
        with self._asking:
            self._ended = True
            places = dumps.read_crash(self._dumps.fileno())
            self.close_sockets()
        self.shared.remove_semaphores()
        bridges.note_exit(self)
        return Exit(keepers_code if code is None else code, places, killed_by_us=self.killed)

    def _reported_code(self) -> int | None:
        with suppress(OSError, ValueError):
            if readable([self._lifeline], _KILL_WAIT):
                return int(self._lifeline.recv(32))
        return None

    def close_sockets(self) -> None:
        """In a fork of the parent, this leaves the parent's own connections alone."""
        for each in self._sockets:
            each.close()


def _start(sockets: list[int], tracker: int) -> subprocess.Popen[bytes]:
    """The first socket is the keeper's lifeline, and the others are the child's."""
    python = os.fsdecode(spawn.get_executable())  # An embedding server can set it.
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    descriptors = [*sockets, tracker]
    keeper = [python, "-I", "-S", _KEEPER, str(os.getpid()), ",".join(map(str, descriptors))]
    child = [python, *flags, "-c", _PROGRAM, *map(str, sockets[1:])]
    ours = {"TASKGLASS_CHILD": "1", "TASKGLASS_PATH": os.pathsep.join(import_path())}
    inherited = {name: value for name, value in os.environ.items() if name != _CONTROL_TOKEN}
    return subprocess.Popen(
        keeper + child,
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        env=inherited | ours,
        start_new_session=True,  # The terminal's Ctrl-C reaches only the parent.
    )


def _shut(connection: socket.socket, how: int) -> None:
    with suppress(OSError):
        connection.shutdown(how)


def _close_in_fork() -> None:
    for child in list(_alive):
        child.close_sockets()


at_fork(after_in_child=_close_in_fork)

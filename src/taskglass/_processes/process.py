"""One child process, seen from the parent: its start, its channels, its stack and its end."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from multiprocessing import spawn  # Its import also gives `__main__` the alias `__mp_main__`.
from pathlib import Path
from time import sleep
from weakref import WeakSet

from taskglass._model.report.stacks import Place
from taskglass._processes import dumps
from taskglass._processes.channel import Channel, Closed, readable
from taskglass._processes.pickling import framed
from taskglass._util.forks import at_fork

EXIT_WAIT = 0.5  # For a child that is ending by itself.
_KILL_WAIT = 5.0  # The system may need seconds to take a large process apart.
_ANSWER_WAIT = 0.1  # After this, the child's interpreter lock is taken to be held by native code.
_DUMP_WAIT = 0.2

_CONTROL_TOKEN = "TASKGLASS_CONTROL_TOKEN"  # The status page's. A child serves none.
_KEEPER = os.path.join(os.path.dirname(__file__), "keeper.py")
_PROGRAM = (
    "import os, sys; sys.path[:] = os.environ.pop('TASKGLASS_PATH').split(os.pathsep);"
    " from taskglass._child.program import main; main()"
)

_alive: WeakSet["ChildProcess"] = WeakSet()


def import_path() -> list[str]:
    """`sys.path`, in a form that holds in any working directory."""
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


class ChildProcess:
    """One thread owns it, and alone uses `calls` and `end`. Any thread may use the rest."""

    def __init__(self) -> None:
        self.main_thread: int | None = None  # Known once its program has started.
        self.loaded: set[object] = set()  # The functions that it has imported,
        self.settings: object = None  # and the parent's settings that it was given for them.
        self.answered_plainly = self.killed = False
        self._call: int | None = None
        self._state = threading.RLock()  # For short steps. A signal handler may cancel a task.
        self._asking = threading.Lock()  # Held while a stack is awaited.
        self._unanswered = self._ended = False
        self._mark = os.urandom(8).hex()  # In the environment of all its descendants.
        with ExitStack() as ours, ExitStack() as theirs:
            near, far = [], []
            for _ in range(4):
                pair = socket.socketpair()
                near.append(ours.enter_context(pair[0]))
                far.append(theirs.enter_context(pair[1]).fileno())
                for end in pair:
                    end.setblocking(True)
            self._sockets = self._lifeline, calls, control, self._dumps = near
            self.calls, self._control = Channel(calls), Channel(control)
            _alive.add(self)
            self._keeper = _start(far, self._mark)
            ours.pop_all()

    def take(self, call: int | None) -> None:
        """It works for this call from now on, or for none."""
        with self._state:
            self._call = call

    def tell_stop(self, call: int, *how: bool) -> None:
        """Never blocks: a call has a few of these at most, and the socket has room for them."""
        self._tell(call, ("stop", call, *how))

    def _tell(self, call: int, message: object) -> bool:
        with self._state, suppress(Closed):
            if call == self._call:
                self._control.send(framed(message))
                return True
        return False

    def stack(self, call: int) -> list[Place]:
        """Where that call is. It takes up to 0.3 s."""
        with self._asking, suppress(Closed, OSError):
            if self._ended or self.main_thread is None:
                return []
            if self._unanswered and self._control.wait(0):
                self._control.receive()
                self._unanswered = False
            if not self._unanswered and self._tell(call, ("stack", call)):
                self._unanswered = True
            if self._unanswered and self._control.wait(_ANSWER_WAIT):
                self._unanswered = False
                answered, places = self._control.receive()
                return places if answered == call else []
            # Not the first choice: reading the frames of a thread that runs could crash it.
            if call == self._call:
                dumps.read_waiting(self._dumps.fileno())
                self._lifeline.send(bytes([dumps.DUMP_SIGNAL]))
                return dumps.read_thread(self._dumps.fileno(), self.main_thread, _DUMP_WAIT)
        return []

    def kill(self, call: int) -> None:
        """Kill it and its descendants, unless it has finished that call. Never blocks."""
        with self._state:
            if call == self._call:
                self.killed = True
                _shut(self._lifeline, socket.SHUT_WR)
                _shut(self.calls.socket, socket.SHUT_RDWR)  # Wakes the thread that owns it.

    def end(self) -> tuple[int, list[Place]]:
        """Let it exit, or else kill it. Returns its exit code, and where it crashed if it did."""
        self.take(None)
        _shut(self.calls.socket, socket.SHUT_RDWR)
        if not readable(self._lifeline, EXIT_WAIT):
            self.killed = True
            _shut(self._lifeline, socket.SHUT_WR)
        code = self._reported_code()
        if code is None:  # The keeper was killed, or is stuck.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            _kill_marked(self._mark)
        keepers_code = self._keeper.wait()
        with self._asking:
            self._ended = True
            places = dumps.read_crash(self._dumps.fileno())
            self.close_sockets()
        return keepers_code if code is None else code, places

    def _reported_code(self) -> int | None:
        with suppress(OSError, ValueError):
            if readable(self._lifeline, _KILL_WAIT):
                return int(self._lifeline.recv(32))
        return None

    def close_sockets(self) -> None:
        """In a fork of the parent, this leaves the parent's own connections alone."""
        for each in self._sockets:
            each.close()


def _start(descriptors: list[int], mark: str) -> subprocess.Popen[bytes]:
    python = os.fsdecode(spawn.get_executable())  # An embedding server can set it.
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    child = [python, *flags, "-c", _PROGRAM, *map(str, descriptors[1:])]
    keeper = [python, "-I", "-S", _KEEPER, str(os.getpid()), ",".join(map(str, descriptors))]
    ours = {"TASKGLASS_CHILD": mark, "TASKGLASS_PATH": os.pathsep.join(import_path())}
    inherited = {name: value for name, value in os.environ.items() if name != _CONTROL_TOKEN}
    return subprocess.Popen(
        keeper + child,
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        env=inherited | ours,
        start_new_session=True,  # The terminal's Ctrl-C reaches only the parent.
    )


def _kill_marked(mark: str) -> None:
    """Without the keeper, only their environment tells of descendants in other sessions."""
    entry, clean_looks = f"TASKGLASS_CHILD={mark}\0".encode(), 0
    deadline = time.monotonic() + _KILL_WAIT
    while clean_looks < 2 and time.monotonic() < deadline:  # One inside `exec` shows none.
        clean_looks += 1
        sleep(0.01)
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if entry in (folder / "environ").read_bytes():
                    os.kill(int(folder.name), signal.SIGKILL)
                    clean_looks = 0


def _shut(connection: socket.socket, how: int) -> None:
    with suppress(OSError):
        connection.shutdown(how)


def _close_in_fork() -> None:
    for child in list(_alive):
        child.close_sockets()


at_fork(after_in_child=_close_in_fork)

"""A small program that starts one child, and sees to it that nothing of that child is left.

The child cannot do so itself: it may have crashed, or be stuck in native code. The keeper kills
it and its descendants when the lifeline closes, which the parent's death does too, and then writes
the child's exit code to the lifeline. Any byte that it reads there is a signal for the child.

It runs as `python -I -S keeper.py PARENT LIFELINE,FD... COMMAND...`, and imports little.
"""

import os
import select
import signal
import sys

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PARENT_CHECK_MS = 500  # A fork that native code made of the parent may hold the lifeline open.


def _prctl(option: int, value: int) -> None:
    """Where there is none, descendants are known by their process group alone."""
    try:
        import ctypes

        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
    except (ImportError, OSError, AttributeError):
        return


def _start(command: list[str]) -> int:
    if child := os.fork():
        return child
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.execv(command[0], command)


def _watch(child: int, parent: int, lifeline: int, signals: int) -> int | None:
    """The child's wait status, or `None` if it is to be killed."""
    poll = select.poll()
    poll.register(lifeline, select.POLLIN)
    poll.register(signals, select.POLLIN)
    while os.getppid() == parent:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return status
        for ready, _ in () if pid else poll.poll(_PARENT_CHECK_MS):
            numbers = os.read(ready, 256)
            if not numbers:
                return None
            for number in numbers if ready == lifeline else ():
                os.kill(child, number)
    return None


def _own_children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(pid))
        except (OSError, IndexError):  # It has ended meanwhile.
            continue
    return found


def _kill_orphans() -> None:
    """Each descendant becomes our child when its parent dies, even from another session."""
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for pid in _own_children():
                try:
                    os.kill(pid, signal.SIGKILL)
                except PermissionError:  # It has changed its user.
                    continue
            os.waitpid(-1, 0)
    except ChildProcessError:
        return


def _keep(parent: int, lifeline: int, inherited: list[int], command: list[str]) -> None:
    os.set_inheritable(lifeline, False)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    child = _start(command)
    for descriptor in inherited:
        os.close(descriptor)
    if (status := _watch(child, parent, lifeline, signals)) is None:
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
    _kill_orphans()
    os.write(lifeline, b"%d" % os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    _lifeline, *_inherited = map(int, sys.argv[2].split(","))
    try:
        _keep(int(sys.argv[1]), _lifeline, _inherited, sys.argv[3:])
    finally:  # Also if the write fails, for want of a parent.
        os.killpg(0, signal.SIGKILL)

"""What the tests run in child processes. It imports little, since every child imports it."""

import asyncio
import atexit
import contextvars
import ctypes
import dataclasses
import logging
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from multiprocessing.shared_memory import SharedMemory

from taskglass import FatalError, TaskError, TaskSpec, current

REQUEST = ContextVar("request", default=None)
SESSION = ContextVar("session", default=None)
ENTERED = []
log = logging.getLogger("bodies")


def once(fn, **options):
    return TaskSpec.once(fn, run_in="process", **options)


def echo(value):
    return value


def call(fn, *args):
    return fn(*args)


def pid():
    return os.getpid()


def facts():
    me = current()
    return me.task_id, me.name, me.attempt, me.slot, dict(me.labels), me.stopping


async def facts_on_a_loop():
    await asyncio.sleep(0)
    return facts()


def variables():
    return REQUEST.get(), SESSION.get()


class Locale:
    of_class = ContextVar("locale", default="en")

    def __init__(self):
        self.of_instance = ContextVar("locale", default="en")


class SlottedLocale:
    __slots__ = ("variable",)

    def __init__(self):
        self.variable = ContextVar("locale", default="en")


def _closure():
    variable = ContextVar("locale", default="en")
    return lambda: variable


LOCALE = Locale()
SLOTTED_LOCALE = SlottedLocale()
LOCALES = {"site": [ContextVar("locale", default="en")]}
HELD_VARIABLES = {
    "class": lambda: Locale.of_class,
    "instance": lambda: LOCALE.of_instance,
    "slot": lambda: SLOTTED_LOCALE.variable,
    "containers": lambda: LOCALES["site"][0],
    "closure": _closure(),
}


def held_variable(holder):
    return HELD_VARIABLES[holder]()


def read_held_variable(holder):
    return held_variable(holder).get()


def read_late_variable():
    return import_module("processes.imported_late").TENANT.get()


def members_of_current():
    return dir(current())


def sum_of_values(mapping):
    return sum(mapping.values())


class Prefix(logging.Filter):
    def __init__(self, prefix):
        super().__init__()
        self.prefix = prefix

    def filter(self, record):
        record.msg = f"[{self.prefix}] {record.msg}"
        return True


filtered = logging.getLogger("filtered")
filtered.addFilter(Prefix("at import"))


def log_through_filters():
    filtered.warning("hello")
    import_module("processes.imported_late").log.warning("hello")
    own = logging.getLogger("only_in_the_child")
    own.addFilter(Prefix("in the child"))
    own.warning("hello")


def append_to(shared_list):
    shared_list.append("from the child")


def read_shared_memory(name):
    memory = SharedMemory(name)
    try:
        return bytes(memory.buf[:5])
    finally:
        memory.close()


def die_with_a_semaphore():
    semaphore = multiprocessing.get_context("spawn").Semaphore()
    file = f"/dev/shm/sem.{semaphore._semlock.name[1:]}"
    current().progress(1, file=file, existed=os.path.exists(file))
    kill_itself()


def exit_slowly(seconds):
    def handler():
        time.sleep(seconds)
        log.warning("flushed")

    atexit.register(handler)
    return os.getpid()


def exit_once_there_is(path):
    def handler():
        while not os.path.exists(path):
            time.sleep(0.01)

    atexit.register(handler)
    return os.getpid()


@contextmanager
def noted():
    ENTERED.append("in")
    try:
        yield
    except Exception as error:
        ENTERED.append(type(error).__name__)


class App:
    """Like a Flask application, it cannot be pickled."""

    def __init__(self):
        self.lock = threading.Lock()

    def context(self):
        return self.lock


APP = App()


def entered():
    return ENTERED, APP.lock.locked()


def runaway_pattern():
    if current().attempt == 1:
        re.match(r"(a+)+$", "a" * 64 + "b")


def sleep_in_c():
    if current().attempt == 1:
        ctypes.PyDLL(None).sleep(600)


def deadlock():
    lock = threading.Lock()
    with lock:
        lock.acquire(current().attempt == 1)


def steady(path):
    """Runs until the file exists."""
    while not os.path.exists(path):
        current().heartbeat()
        time.sleep(0.01)
    return os.getpid()


def sleep_holding_the_lock(seconds):
    current().progress(1)
    return ctypes.PyDLL(None).sleep(seconds)


def spin():
    current().progress(1)
    while not current().stopping:
        pass
    return "stopped"


def wait_for_stop(seconds=None):
    current().progress(1)
    return current().wait(seconds)


async def hang_on_a_loop():
    current().progress(1)
    await asyncio.Event().wait()


async def protected(path):
    with current().protect():
        current().progress(1)
        await current().stopped()
        await asyncio.sleep(0.05)
        open(path, "x").close()
    await asyncio.Event().wait()


async def await_a_thread(path):
    def write():
        current().progress(1)
        current().wait()
        time.sleep(0.1)
        open(path, "x").close()

    await asyncio.to_thread(write)


async def give_up_on_a_thread(path, seconds):
    began = threading.Event()

    def write():
        began.set()
        time.sleep(seconds)
        open(path, "x").close()

    task = asyncio.create_task(asyncio.to_thread(write))
    await asyncio.to_thread(began.wait)
    task.cancel()
    return os.getpid()


def cancel_itself():
    return current().cancel(), current().stopping


def flood(count):
    for done in range(1, count + 1):
        current().progress(done, count, token="hunter2")


def provide():
    current().ready({"port": 5432})
    current().wait()


PROVIDER = TaskSpec.worker(provide, run_in="process")


def need(which):
    return current().need(PROVIDER if which == "provider" else TaskSpec.worker(lock))


def use(method):
    getattr(current(), method)(print)


def segfault():
    ctypes.string_at(0)


def kill_itself(number=signal.SIGKILL):
    os.kill(os.getpid(), number)
    return "survived"


def kill_its_keeper():
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


def lock():
    return threading.Lock()


def _refuse():
    raise ValueError("cannot be rebuilt")


class OneWay:
    def __reduce__(self):
        return _refuse, ()


def one_way(padding=0):
    return [OneWay(), bytes(padding)]


class Keywords(Exception):
    def __init__(self, *, code):
        super().__init__(f"refused with {code}")
        self.code = code


class Formatted(Exception):
    def __init__(self, what):
        super().__init__(f"no such {what}")


class Holding(ConnectionError):
    def __init__(self):
        super().__init__("the connection was lost")
        self.connection = threading.Lock()
        self.host = "db"


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


def fail(kind):
    class Local(KeyError):
        pass

    raise {
        "keywords": lambda: Keywords(code=7),
        "formatted": lambda: Formatted("order"),
        "holding": Holding,
        "frozen": lambda: Frozen(3),
        "local": lambda: Local("gone"),
        "file": lambda: FileNotFoundError(2, "No such file", "a.txt"),
        "secret": lambda: ValueError("postgres://app:hunter2@db/shop"),
        "task": lambda: TaskError("busy", exit_code=75, retry_after=0.25),
        "fatal": lambda: FatalError("no"),
        "exit": lambda: SystemExit(4),
    }[kind]()


def fail_with_causes():
    try:
        fail("holding")
    except ConnectionError as error:
        group = ExceptionGroup("several", [ValueError("first"), Keywords(code=7)])
        raise group from error


def generator():
    return (each for each in range(3))


def awaitable():
    return facts_on_a_loop()


def logs():
    log.debug("quiet")
    log.warning("hello %s", "there", extra={"lock": threading.Lock(), "rows": [1, 2]})
    try:
        fail("file")
    except OSError:
        log.exception("it failed for %r", threading.Lock)
    thread = threading.Thread(target=contextvars.Context().run, args=(log.warning, "nobody's"))
    thread.start()
    thread.join()
    print("printed")


def prints():
    print("one", 1)
    print("trouble", file=sys.stderr)
    sys.stdout.buffer.write(b"bytes\n")
    subprocess.run(["echo", "program"], stdout=sys.stdout, check=True)
    if not (child := os.fork()):
        print("fork")
        os._exit(0)
    os.waitpid(child, 0)
    print("no end of line", end="")


def print_and_crash():
    print("last words")
    os._exit(1)


def print_from_a_signal_handler(size):
    signal.signal(signal.SIGALRM, lambda *_: print("tick"))
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    try:
        for _ in range(3):
            log.warning("long", extra={"data": bytes(size)})
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return size


def terminate_at_once():
    """The exit codes of processes that get SIGTERM as soon as they are there."""
    codes = set()
    for _ in range(10):
        process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(1,))
        process.start()
        process.terminate()
        process.join()
        codes.add(process.exitcode)
    with subprocess.Popen(["sleep", "5"]) as program:
        program.terminate()
    return codes | {program.returncode}


def start_family(then):
    """A child, one in a session of its own, and one whose parent has gone."""
    sleep = ["sleep", "600"]
    pids = [subprocess.Popen(sleep, start_new_session=own).pid for own in (False, True)]
    script = "sleep 600 >/dev/null 2>&1 & echo $!"
    pids.append(int(subprocess.check_output(["sh", "-c", script], start_new_session=True)))
    print("family", os.getppid(), os.getpid(), *pids, file=sys.stderr)
    current().progress(1, pids=" ".join(map(str, [os.getppid(), os.getpid(), *pids])))
    if then == "hang":
        ctypes.PyDLL(None).sleep(600)
    {"crash": segfault, "keeper": kill_its_keeper, "return": int}[then]()


def fork_and_log():
    if not (child := os.fork()):
        log.warning("from the fork")
        return "fork"
    os.waitpid(child, 0)
    return "child"


def chance(number, fate, folder):
    """Only the first attempt meets its fate. Each process leaves its id in the folder."""
    _leave_id(os.getpid(), folder)
    if current().attempt == 1 and fate:
        if fate == "grandchild":
            _leave_id(subprocess.Popen(["sleep", "60"]).pid, folder)
        {"exit": lambda: os._exit(3), "hang": deadlock, "raise": _refuse}.get(fate, kill_itself)()
    return number


def _leave_id(pid, folder):
    open(os.path.join(folder, str(pid)), "w").close()

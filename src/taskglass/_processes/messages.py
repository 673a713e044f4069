"""What the two processes tell each other.

On the `calls` channel the parent sends a `Load` or a `Run`, and listens until `Done`. The `control`
channel is read by a second thread of the child, so it works while the user's code runs.

A user's value travels beside its message, so that one that cannot be unpickled loses nothing else.
"""

import pickle
from typing import Any, NamedTuple

from taskglass._model.masking import Masker
from taskglass._model.report.stacks import Place
from taskglass._processes.exceptions import SentException
from taskglass._processes.multiprocessing_state import Inheritance
from taskglass._processes.pickling import pickled
from taskglass._processes.variables import SentVariable


class Options(NamedTuple):
    """The supervisor's settings that a child needs."""

    masker: Masker
    integrations: bool
    virtual_time: bool
    grace: float


class Setup(NamedTuple):
    """What a child must know of its parent, before it imports anything."""

    options: Options
    path: list[str]
    argv: list[str]
    main_file: str | None
    main_module: str | None  # For `python -m`.
    inheritance: Inheritance
    bridges: dict[str, Any]


class Stopped(NamedTuple):
    """How an attempt that was told to stop took it."""

    seen: bool
    cancel_raised: bool
    places: list[Place]  # Where it was when it was told.


# On `calls`, to the child.


class Load(NamedTuple):
    """Import what the value names: a function and its `around`."""

    number: int
    name: str
    folder: str | None
    setup: Setup
    modules: frozenset[str]  # They hold the job's context variables.


class Run(NamedTuple):
    """Make an attempt. The value is the function, its arguments and its `around`."""

    number: int
    folder: str | None
    facts: tuple[Any, ...]  # The fields of an `AttemptFacts`.
    variables: list[SentVariable]
    captured: dict[str, Any]  # By each bridge.


class Answer(NamedTuple):
    """To a `Question`. Without an error, the value is what the method returned."""

    error: list[SentException] | None


# On `calls`, from the child.


class Started(NamedTuple):
    """Its program runs."""

    main_thread: int


class Done(NamedTuple):
    """The end of a `Load` or a `Run`. Without an error, the value is the result."""

    error: list[SentException] | None
    stopped: Stopped | None = None
    thread_runs_on: bool = False  # Then the process must end, or attempts could overlap.


class Question(NamedTuple):
    """Call this method of the parent's `current()`, and answer. The value is its arguments."""

    method: str


class Report(NamedTuple):
    """The same, with plain data and no answer."""

    method: str
    args: tuple[object, ...]
    keywords: dict[str, Any]


class Output(NamedTuple):
    """A log line or the like, for a bridge."""

    bridge: str
    payload: Any
    of_attempt: bool  # And not of some other thread of the child.
    span: Any


# On `control`.


class Stop(NamedTuple):
    """Set the flag, and perhaps raise a cancel in a coroutine."""

    number: int
    cancel: bool
    urgent: bool


class StackRequest(NamedTuple):
    """It is answered with a `Stack`."""

    number: int


class Stack(NamedTuple):
    """Where that call is."""

    number: int
    places: list[Place]


_KINDS = (Run, Done, Output, Report, Question, Answer, Load, Started, Stop, StackRequest, Stack)


def encode(message: Any) -> bytes:
    """As a plain tuple. To pickle its class by name would be a large part of a short call."""
    return pickled((_KINDS.index(type(message)), tuple(message)))


def decode(data: memoryview) -> Any:
    """The reverse of `encode`."""
    kind, fields = pickle.loads(data)
    return _KINDS[kind](*fields)

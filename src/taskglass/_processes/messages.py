"""What the two processes tell each other. A message is a tuple that begins with its kind.

On the `calls` channel, to the child:
    ("load", number, Setup), then the function and its `around`: import them
    ("call", number, Facts, variables, captured, short): make an attempt. The function, arguments
        and `around` follow, unless `short` has the function's module, its name and the arguments
    ("answer", error), then a value: what a method of the parent's `current()` raised or returned
From the child:
    ("started", thread): its program runs, on this thread
    ("done", error, Stopped), then a value: the end of a "load" or a "call"
    ("ask", method), then arguments: call this method of the parent's `current()`, and answer
    ("tell",), then (method, args, kwargs): the same, with plain data and no answer
    ("spent",): a thread of the attempt runs on, so end this process after its "done"
    ("bridge", name, payload, own, span): a log line or the like, of the attempt's `own` code or not

On the `control` channel, which a thread of the child reads while the user's code runs:
    ("stop", number, cancel, urgent): set the flag, and perhaps raise a cancel in a coroutine
    ("stack", number), which is answered with (number, places)

Users' values travel apart, so that one that cannot be unpickled loses nothing else. The tuples
that every attempt sends travel as plain ones, which are several times quicker to pickle.
"""

from datetime import datetime
from typing import Any, NamedTuple

from taskglass._model.masking import Masker
from taskglass._model.report.stacks import Place
from taskglass._processes.pickling import framed

RETURNED = framed(("done", None, None))
TOLD = framed(("tell",))


class Setup(NamedTuple):
    """What a child must know of its parent, before it imports anything."""

    name: str
    path: list[str]
    argv: list[str]
    main_file: str | None
    main_module: str | None  # For `python -m`.
    masker: Masker
    integrations: bool
    virtual_time: bool
    grace: float
    bridges: dict[str, Any]


class Facts(NamedTuple):
    """What `current()` tells about an attempt."""

    task_id: str
    name: str
    attempt: int
    slot: str | None
    labels: dict[str, str]
    scheduled_at: datetime | None
    singleton: bool
    trace_id: str | None


class Stopped(NamedTuple):
    """How an attempt that was told to stop took it."""

    seen: bool
    cancel_raised: bool
    places: list[Place]  # Where it was when it was told.

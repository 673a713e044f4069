"""The error for a child that was lost."""

import signal
from contextlib import suppress

from taskglass._model.errors import ProcessDied
from taskglass._processes.exceptions import traceback_of
from taskglass._processes.parent.process import Exit


def death_of(ending: Exit, when: str = "") -> ProcessDied:
    """`when` goes on the sentence, as in " before it had imported f"."""
    error = ProcessDied(_describe(ending, when), exit_code=ending.code)
    return error.with_traceback(traceback_of(ending.crashed_at, {}))


def _describe(ending: Exit, when: str) -> str:
    if ending.code >= 0:
        return f"The child process exited with code {ending.code}{when}."
    if ending.code == -signal.SIGKILL and ending.killed_by_us:
        return f"The child process closed its connection to the parent{when}, and was killed."
    name = f"signal {-ending.code}"
    with suppress(ValueError):
        name = signal.Signals(-ending.code).name
    hint = " The system does that when memory runs out." if name == "SIGKILL" else ""
    return f"The child process was killed by {name}{when}.{hint}"

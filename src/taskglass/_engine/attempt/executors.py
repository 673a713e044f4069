"""The executors of a run, by the `run_in` that selects each."""

from collections.abc import Callable
from contextvars import Context
from typing import Any

from taskglass._engine.attempt.attempt import Attempt
from taskglass._engine.attempt.executor import AttemptHost, Executor
from taskglass._engine.attempt.in_processes import ProcessExecutor
from taskglass._engine.attempt.on_loop import LoopExecutor
from taskglass._engine.attempt.on_threads import ThreadExecutor
from taskglass._engine.attempt.stopping import Stopper
from taskglass._engine.base import Runtime


def make_executors(
    runtime: Runtime,
    *,
    host: AttemptHost,
    stopper: Stopper,
    context_of: Callable[[Attempt], Any],
    carried: Callable[[Context], dict[Any, Any]],
) -> dict[str, Executor]:
    return {
        "loop": LoopExecutor(runtime, host),
        "thread": ThreadExecutor(runtime, host),
        "process": ProcessExecutor(
            runtime, host, stopper=stopper, context_of=context_of, carried=carried
        ),
    }

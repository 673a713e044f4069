"""The parent's side of `run_in="process"`, and what it shares with the child's program.

Nothing imports it until a task asks for a process. It knows nothing of tasks or their state.
"""

from taskglass._processes.call import Call, Calls
from taskglass._processes.pool import Pool, Runner
from taskglass._processes.sending import check_arguments, check_function
from taskglass._processes.shortcut import Shortcut
from taskglass._processes.wakeups import Wakeups

__all__ = [
    "Call", "Calls", "Pool", "Runner", "Shortcut", "Wakeups", "check_arguments", "check_function",
]  # fmt: skip

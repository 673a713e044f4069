"""The supervisor's side: its pool of children, and one attempt's call to one of them."""

from taskglass._processes.messages import Options
from taskglass._processes.parent.call import Call, Calls
from taskglass._processes.parent.pool import Pool
from taskglass._processes.parent.runner import Runner
from taskglass._processes.parent.sending import check_arguments, check_function

__all__ = ["Call", "Calls", "Options", "Pool", "Runner", "check_arguments", "check_function"]

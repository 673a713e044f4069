"""The parent has imported this. A child's function does so only as it runs."""

import logging
from contextvars import ContextVar

from processes.bodies import Prefix

TENANT = ContextVar("tenant", default="public")
log = logging.getLogger("imported_late")
log.addFilter(Prefix("late"))

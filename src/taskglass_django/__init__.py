"""A backend for `django.tasks` that stores jobs in the project's own database."""

from taskglass_django._backend import Backend
from taskglass_django._options import supervised
from taskglass_django._worker import job_queue, supervisor

__all__ = ["Backend", "job_queue", "supervised", "supervisor"]

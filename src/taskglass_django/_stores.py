"""The one `Catalog` of each entry in TASKS, and what Django's database signals mean for them.

Django makes a backend for each thread, so they are kept here.
"""

from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from django.apps import apps
from django.db import connections
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from taskglass import JobQueue, Supervisor
from taskglass_django import _test_runs
from taskglass_django._catalog import Catalog
from taskglass_django._location import VENDORS, location_of
from taskglass_django._sqlite import make_patient

supervisors: WeakSet[Supervisor] = WeakSet()
_catalogs: dict[tuple[str, str, str], Catalog] = {}


def catalog_for(
    backend: str, database: str, queue_names: set[str], queue_options: dict[str, Any]
) -> Catalog:
    """The aliases are keys of TASKS and DATABASES. Nothing is read of the database yet."""
    settings = repr([sorted(queue_names), queue_options])  # A test may override TASKS.
    key = (backend, database, settings)
    if key not in _catalogs:
        locate = partial(_locate, database)
        queue = JobQueue(locate, name=backend, **queue_options)
        _catalogs.setdefault(key, Catalog(queue))
    return _catalogs[key]


def _locate(database: str) -> str | Path:
    location = location_of(database)
    if _test_runs.is_test_run():
        _test_runs.refuse_real_database(database)
        _test_runs.before_teardown(_disconnect)
    return location


def _disconnect() -> None:
    for supervisor in list(supervisors):
        supervisor.shutdown_blocking()
    for catalog in list(_catalogs.values()):
        catalog.queue.close()


def _queues_in(database: str) -> list[JobQueue]:
    return [
        catalog.queue for (_, alias, _), catalog in _catalogs.copy().items() if alias == database
    ]


def _on_connection(connection: Any, **_: object) -> None:
    if _queues_in(connection.alias):
        make_patient(connection)


def _on_migrate_or_flush(sender: object, using: str, plan: object = None, **_: object) -> None:
    """Django sends it for each app that has models. After a flush it has no `plan`."""
    first_app = next(app for app in apps.get_app_configs() if app.models_module is not None)
    if sender is not first_app or connections[using].vendor not in VENDORS:
        return
    for queue in _queues_in(using):
        if plan is not None:
            queue.close()  # The test runner may have just put another database under this alias.
            queue.get_blocking("", connection=connections[using])  # Makes the tables.
            queue.close()  # PostgreSQL copies a database for parallel tests only if it is unused.
        elif _test_runs.is_test_run() and _test_runs.is_test_database(using):
            _test_runs.flush(queue, using)


connection_created.connect(_on_connection)
post_migrate.connect(_on_migrate_or_flush)

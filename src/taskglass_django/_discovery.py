"""Imports the modules in which a project keeps its tasks, since Django has no list of them."""

import logging
import pkgutil
import sys
from collections.abc import Iterable
from importlib import import_module

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

from taskglass_django._django_tasks import Task
from taskglass_django._results import AnyTask

_logger = logging.getLogger("taskglass")


def find_tasks(modules: Iterable[str]) -> list[AnyTask]:
    """Import `modules`, each app's `tasks` and the URLconf. Returns all tasks, of any backend."""
    for name in modules:
        _import_with_submodules(name)
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, "tasks"):
            _import_tasks_of(app.name)
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)
    return [
        value
        for module in sys.modules.copy().values()
        if type(module) is type(sys)  # A module of another class may import when it is read.
        for value in vars(module).copy().values()
        if issubclass(type(value), Task)  # `isinstance` would wake Django's lazy objects.
    ]


def _import_tasks_of(app: str) -> None:
    """Somebody else's app may have tasks for a library, such as Celery, that is not installed."""
    try:
        _import_with_submodules(f"{app}.tasks")
    except ModuleNotFoundError as error:
        _logger.warning("The tasks of %s cannot run here: %s.", app, error)


def _import_with_submodules(name: str) -> None:
    module = import_module(name)
    for each in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if each.name not in ("__main__", "conftest", "tests") and not each.name.startswith("test_"):
            _import_with_submodules(f"{name}.{each.name}")

"""`django.tasks` where Django has it, and otherwise the backport."""

from importlib import import_module

import django

PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"

api = import_module(PACKAGE)
exceptions = import_module(f"{PACKAGE}.exceptions")
signals = import_module(f"{PACKAGE}.signals")
task = api.task

"""Sets Django up in the child, so that the function's module can import models."""

import os
from typing import Any

import django
from django.apps import apps
from django.conf import settings as django_settings
from django.db import connections

from taskglass._processes.bridges.bridge import Bridge, Send


class _DjangoSetup(Bridge):
    def settings(self) -> Any:
        if not apps.ready:
            return None
        names = {alias: str(each.get("NAME", "")) for alias, each in connections.settings.items()}
        return django_settings.SETTINGS_MODULE, names

    def before_import(self, settings: Any, send: Send) -> None:
        module = settings[0]  # With none, the import will call `settings.configure` itself.
        if module and not apps.ready:
            os.environ["DJANGO_SETTINGS_MODULE"] = module
            self._use_parents_databases(settings[1])
            django.setup()

    def after_import(self, settings: Any, send: Send) -> None:
        if apps.ready:
            self._use_parents_databases(settings[1])

    def _use_parents_databases(self, names: dict[str, str]) -> None:
        """A test runner renames them in memory, and a test must never reach the real ones."""
        for alias, each in connections.settings.items():
            each["NAME"] = names.get(alias, each["NAME"])


BRIDGE = _DjangoSetup()

"""Gives the child the parent's Django settings, and then sets Django up.

The settings module is not enough. A test runner, `override_settings` or the application changes
settings in memory, and a test must never reach the real database, cache or mail server.
"""

import os
from typing import Any, NamedTuple

import django
from django.apps import apps
from django.conf import Settings, UserSettingsHolder, global_settings
from django.conf import settings as django_settings
from django.db import connections
from django.db.backends.signals import connection_created

from taskglass._model.errors import ConfigError
from taskglass._processes.bridges.bridge import Bridge, Send
from taskglass._processes.pickling import try_pickle, try_unpickle

_ABSENT = object()


class _ParentsDjango(NamedTuple):
    module: str | None  # There is none after `settings.configure()`.
    values: dict[str, Any]  # As `_packed` makes them.
    overridden: set[str]  # For these, the module's value cannot stand in.
    set_up: bool


class _NotSent(Exception):
    """A value could not be pickled, and the child has none of its own."""


class _DjangoSetup(Bridge):
    def __init__(self) -> None:
        self._databases: dict[str, Any] | None = None  # In the child, once it has the settings.

    def fixed_settings(self) -> object:
        """Connections, pools and caches are made from them, so a change takes a new child."""
        if not django_settings.configured:
            return None
        return _copied([*map(vars, _layers()), connections.settings])

    def version(self) -> object:
        return apps.ready

    def settings(self, *, integrations: bool) -> _ParentsDjango | None:
        if not django_settings.configured:
            return None
        *overrides, base = layers = _layers()
        values = {name: getattr(layers[0], name) for name in dir(layers[0]) if name.isupper()}
        values.pop("SETTINGS_MODULE", None)
        values["DATABASES"] = connections.settings  # What a new connection here is made from.
        # A script that is an app itself can be set up only while it runs, and then does that.
        script_is_app = "__main__" in values.get("INSTALLED_APPS", ())
        return _ParentsDjango(
            module=base.SETTINGS_MODULE,
            values={name: _packed(value) for name, value in values.items()},
            overridden={name for layer in overrides for name in vars(layer)},
            set_up=integrations and apps.ready and not script_is_app,
        )

    def before_import(self, settings: _ParentsDjango, send: Send) -> None:
        if self._databases is None:
            if settings.module is None:
                _configure(settings)
            else:
                _load_module(settings)
            self._databases = _copied(django_settings.DATABASES)
            self._use_parents_databases()
            connection_created.connect(_refuse_memory_database)
        if settings.set_up and not apps.ready:
            django.setup()

    def after_import(self, settings: _ParentsDjango, send: Send) -> None:
        if self._databases is not None and connections.settings != self._databases:
            self._use_parents_databases()  # The import has changed them, as it did in the parent.

    def _use_parents_databases(self) -> None:
        for connection in connections.all(initialized_only=True):
            connection.close()
            del connections[connection.alias]
        django_settings.DATABASES = _copied(self._databases)
        connections.settings = django_settings.DATABASES


def _layers() -> list[Any]:
    """Each `override_settings` that is in force, and last the settings that they cover."""
    layers = [django_settings._wrapped]
    while isinstance(layers[-1], UserSettingsHolder):
        below = layers[-1].default_settings
        if not isinstance(below, Settings | UserSettingsHolder):
            break
        layers.append(below)
    return layers


def _copied(value: Any) -> Any:
    """Its dicts and lists are new, so that a change in place makes the two differ."""
    if type(value) is dict:
        return {key: _copied(each) for key, each in value.copy().items()}
    if type(value) is list:
        return [_copied(each) for each in value]
    return value


def _packed(value: object) -> object:
    """Piece by piece, so that one SSL context among a database's options costs nothing else."""
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _packed(each) for key, each in value.items()}
    return try_pickle(value)


def _merged(packed: Any, own: Any) -> Any:
    """The parent's value, with the child's `own` pieces where they are equal or were not sent."""
    if type(packed) is dict:
        pieces = own if type(own) is dict else {}
        merged = {key: _merged(each, pieces.get(key, _ABSENT)) for key, each in packed.items()}
        return own if merged == own else merged
    value = own if packed == try_pickle(own) else try_unpickle(packed, own)
    if value is _ABSENT:
        raise _NotSent
    return value


def _load_module(parents: _ParentsDjango) -> None:
    assert parents.module is not None
    os.environ["DJANGO_SETTINGS_MODULE"] = parents.module
    django_settings.DEBUG  # noqa: B018  Loads the module.
    for name, packed in parents.values.items():
        own = getattr(django_settings._wrapped, name, _ABSENT)
        try:
            value = _merged(packed, _ABSENT if name in parents.overridden else own)
        except _NotSent:
            raise _cannot_send(name) from None
        if value is not own:
            setattr(django_settings, name, value)


def _configure(parents: _ParentsDjango) -> None:
    """The import may call `configure` too. That then gives only what could not be sent."""
    sent = {}
    for name, packed in parents.values.items():
        if packed == _packed(getattr(global_settings, name, _ABSENT)):
            continue  # Django warns if some of its old settings are given at all.
        try:
            sent[name] = _merged(packed, _ABSENT)
        except _NotSent:
            if name == "DATABASES" or name in parents.overridden:
                raise _cannot_send(name) from None

    def configure_again(default_settings: object = None, **options: object) -> None:
        for name in options.keys() - sent.keys():
            if parents.values.get(name) != _packed(getattr(global_settings, name, _ABSENT)):
                setattr(django_settings, name, options[name])

    django_settings.configure(**sent)
    vars(django_settings)["configure"] = configure_again


def _cannot_send(name: str) -> ConfigError:
    return ConfigError(
        f"Django's setting {name} has a value that cannot be pickled, and that is not from the"
        " settings module. Use plain data there, or run this task on a thread."
    )


def _refuse_memory_database(connection: Any, **_: object) -> None:
    if connection.vendor == "sqlite" and "mode=memory" in str(connection.settings_dict["NAME"]):
        raise ConfigError(
            f"The database {connection.alias!r} is in the parent's memory, where a child process"
            ' cannot reach it. For tests, give it a file: "TEST": {"NAME": "test.sqlite3"}.'
        )


BRIDGE = _DjangoSetup()

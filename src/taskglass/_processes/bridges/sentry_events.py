"""What a child's code gives to Sentry goes to the parent's client, in the attempt's scope there.

So the parent's hooks and transport apply, and the report of a crash has the child's breadcrumbs.
"""

import sys
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import sentry_sdk
from sentry_sdk.transport import Transport

from taskglass._processes.bridges.bridge import (
    Bridge,
    Send,
    exc_info_of,
    pack_fields,
    unpack_fields,
)
from taskglass._processes.pickling import try_pickle, try_unpickle

# Those that decide what is made, and what it holds. The parent applies the others.
_OPTIONS = (
    "attach_stacktrace",
    "data_collection",
    "enable_logs",
    "environment",
    "include_local_variables",
    "include_source_context",
    "max_value_length",
    "release",
    "send_default_pii",
    "server_name",
    "trace_propagation_targets",
)
# Each hook, and what it is given. A release of the SDK may lack some.
_HOOKS = {
    "before_send": "event",
    "before_send_check_in": "event",
    "before_breadcrumb": "breadcrumb",
    "before_send_log": "log",
    "before_send_metric": "metric",
}
# The integrations that leave breadcrumbs, and the module that each is for. Not that of `logging`,
# since the parent's sees the child's records.
_INTEGRATIONS = {
    "stdlib": "sys",
    "aiohttp": "aiohttp",
    "asyncpg": "asyncpg",
    "boto3": "botocore",
    "django": "django.db",
    "httpx": "httpx",
    "pymongo": "pymongo",
    "redis": "redis",
    "sqlalchemy": "sqlalchemy",
}


class _ParentsClient(NamedTuple):
    options: dict[str, Any]
    hooks: list[str]
    integrations: dict[str, bytes | None]  # To unpickle one imports its library.


class _NoTransport(Transport):
    """With none at all, the SDK would not tell a check-in its id."""

    def capture_envelope(self, envelope: object) -> None:
        pass


def _forward(send: Send, kind: str, item: Any, hint: Any) -> Any:
    error = (hint or {}).get("exc_info", (None, None))[1]
    send((kind, pack_fields(item), pack_fields({"error": error})))
    return item if kind == "event" else None  # A breadcrumb that stayed here too would show twice.


class _SentryEvents(Bridge):
    def __init__(self) -> None:
        self._client: object = None
        self._integrations: list[str] = []

    def version(self) -> object:
        client = sentry_sdk.get_client()
        return client if client.is_active() else None

    def settings(self, *, integrations: bool) -> _ParentsClient | None:
        client = sentry_sdk.get_client()
        if not (integrations and client.is_active()):
            return None
        found = {name: client.get_integration(name) for name in _INTEGRATIONS}
        return _ParentsClient(
            options={name: client.options[name] for name in _OPTIONS if name in client.options},
            hooks=[name for name in _HOOKS if name in client.options],
            integrations={name: try_pickle(each) for name, each in found.items() if each},
        )

    def after_import(self, settings: _ParentsClient, send: Send) -> None:
        wanted = [name for name in settings.integrations if _INTEGRATIONS[name] in sys.modules]
        if sentry_sdk.get_client() is self._client and wanted == self._integrations:
            return
        integrations = (try_unpickle(settings.integrations[name]) for name in wanted)
        hooks: dict[str, Any] = {
            name: partial(_forward, send, _HOOKS[name]) for name in settings.hooks
        }
        sentry_sdk.init(
            dsn="",
            transport=_NoTransport(),
            spotlight=False,
            enable_backpressure_handling=False,
            default_integrations=False,
            integrations=[each for each in integrations if each is not None],
            **settings.options,
            **hooks,
        )
        self._client = sentry_sdk.get_client()
        self._integrations = wanted

    def deliver(self, payload: Any, child: object) -> None:
        kind, packed, hint = payload
        item: Any = unpack_fields(packed)
        if kind == "event":
            error = unpack_fields(hint)["error"]
            sentry_sdk.capture_event(
                item, {} if error is None else {"exc_info": exc_info_of(error)}
            )
        elif kind == "breadcrumb":
            sentry_sdk.add_breadcrumb(item)
        elif kind == "log":
            level = "warning" if item["severity_text"] == "warn" else item["severity_text"]
            log = getattr(import_module("sentry_sdk.logger"), level)
            log(item["body"], attributes=item["attributes"])
        else:
            name = "count" if item["type"] == "counter" else item["type"]
            record = getattr(import_module("sentry_sdk.metrics"), name)
            record(item["name"], item["value"], unit=item["unit"], attributes=item["attributes"])


BRIDGE = _SentryEvents()

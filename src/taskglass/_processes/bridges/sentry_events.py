"""What a child's code captures for Sentry goes to the parent's client."""

from functools import partial
from typing import Any

import sentry_sdk

from taskglass._processes.bridges.bridge import (
    Bridge,
    Send,
    exc_info_of,
    pack_fields,
    unpack_fields,
)

# Those that decide what an event holds as it is made. The parent applies the others.
_OPTIONS = (
    "attach_stacktrace",
    "environment",
    "include_local_variables",
    "include_source_context",
    "max_value_length",
    "release",
    "send_default_pii",
    "server_name",
)


def _forward(send: Send, event: Any, hint: Any) -> None:
    send(pack_fields({"event": event, "error": hint.get("exc_info", (None, None))[1]}))


class _SentryEvents(Bridge):
    def __init__(self) -> None:
        self._client: object = None

    def settings(self) -> Any:
        if not (client := sentry_sdk.get_client()).is_active():
            return None
        return {name: client.options[name] for name in _OPTIONS if name in client.options}

    def after_import(self, settings: Any, send: Send) -> None:
        if sentry_sdk.get_client() is not self._client:
            # Without its logging integration, since the parent's sees the child's records.
            forward = partial(_forward, send)
            sentry_sdk.init(dsn="", default_integrations=False, before_send=forward, **settings)
            self._client = sentry_sdk.get_client()

    def deliver(self, payload: Any) -> None:
        event, error = unpack_fields(payload).values()
        sentry_sdk.capture_event(event, {} if error is None else {"exc_info": exc_info_of(error)})


BRIDGE = _SentryEvents()

"""A live page of what a supervisor is doing, with its JSON, its probes and optional control."""

from taskglass_status._guard import TOKEN_VARIABLE
from taskglass_status._server import DEFAULT_PORT, StatusServer
from taskglass_status._service import FORMAT_VERSION
from taskglass_status._view import Sighting, service_view

__all__ = [
    "DEFAULT_PORT",
    "FORMAT_VERSION",
    "TOKEN_VARIABLE",
    "Sighting",
    "StatusServer",
    "service_view",
]

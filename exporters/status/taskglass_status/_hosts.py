"""Checks the `Host` header, so that no web site can read a page on loopback by DNS rebinding."""

from __future__ import annotations

import socket
from collections.abc import Collection, Iterable
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from taskglass_status._reply import Reply

_REFUSAL = Reply(
    HTTPStatus.FORBIDDEN,
    "This server does not know that Host. Use the address that it listens on, or behind a proxy,"
    " list the name in StatusServer(allowed_hosts=[...]) or --allowed-host.\n",
)


def host_name(header: str) -> str:
    """The name or address in a `Host` header, in lower case; empty if it has none."""
    try:
        return (urlsplit(f"//{header}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _is_direct(name: str, *, any_address: bool = False) -> bool:
    """Whether it is loopback, or any address. No web site can point one of those elsewhere."""
    try:
        return ip_address(name).is_loopback or any_address
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


def guarded(app: WSGIApplication, host: str, allowed: Collection[str]) -> WSGIApplication:
    """`app`, refusing foreign hosts if `host` is on loopback or `allowed` names any."""
    public = not _is_direct(host if ":" in host else socket.gethostbyname(host))
    if public and not allowed:
        return app
    known = {host.lower(), *allowed}

    def check(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # Only a browser can be tricked, and a browser always sends the header.
        name = host_name(environ.get("HTTP_HOST", "localhost"))
        if name in known or _is_direct(name, any_address=public):  # Probes use an address.
            return app(environ, start_response)
        return _REFUSAL.send(environ, start_response)

    return check

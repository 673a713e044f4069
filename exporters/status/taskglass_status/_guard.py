"""Decides whether a request may act: it has the token, and comes from no other site."""

from __future__ import annotations

import hmac
import os
import re
from collections.abc import Collection
from hashlib import sha256
from http import HTTPStatus
from wsgiref.types import WSGIEnvironment

from taskglass import ConfigError
from taskglass.exporting import Masker
from taskglass_status._hosts import host_name
from taskglass_status._reply import Reply

TOKEN_VARIABLE = "TASKGLASS_CONTROL_TOKEN"
"""The environment variable that holds the control token, for the server and for the command."""
MIN_TOKEN = 16

_OFF = Reply(
    HTTPStatus.FORBIDDEN,
    f"Control is off. To turn it on, start the service with {TOKEN_VARIABLE} set, or with"
    " StatusServer(control_token=...).\n",
)
_FOREIGN = Reply(
    HTTPStatus.FORBIDDEN,
    "A request from another site cannot act. If it came through your own proxy, give that TLS, or"
    " list its name in StatusServer(allowed_hosts=[...]) or --allowed-host.\n",
)
_UNAUTHORIZED = Reply(
    HTTPStatus.UNAUTHORIZED,
    "The control token is missing or wrong, or a proxy has replaced the Authorization header.\n",
    headers=(("WWW-Authenticate", 'Bearer realm="taskglass"'),),
)


class Guard:
    """Knows the control token, and keeps it out of what the supervisor reports."""

    def __init__(self, token: object, allowed_hosts: Collection[str]) -> None:
        source = "control_token"
        if token is None:
            token = os.environ.get(TOKEN_VARIABLE) or None
            source = TOKEN_VARIABLE
        self._token = None if token is None else _checked(source, token)
        self._allowed_hosts = allowed_hosts

    @property
    def has_token(self) -> bool:
        """Whether control is on."""
        return self._token is not None

    def hide_token(self, masker: Masker) -> None:
        """Anyone may read the page, so an error that quoted the token would give it away."""
        if self._token is not None and self._token in masker.mask(self._token):
            masker.include(Masker(re.escape(self._token)))

    def refusal(self, environ: WSGIEnvironment) -> Reply | None:
        """The answer to a request that may not act."""
        if self._token is None:
            return _OFF
        if self._is_foreign(environ):
            return _FOREIGN
        scheme, _, token = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        matches = hmac.compare_digest(_digest(token.strip()), _digest(self._token))
        return None if matches and scheme.lower() == "bearer" else _UNAUTHORIZED

    def _is_foreign(self, environ: WSGIEnvironment) -> bool:
        """Browsers refuse to send such a request, unless an application around us allows CORS."""
        if (site := environ.get("HTTP_SEC_FETCH_SITE")) is not None:
            return bool(site != "same-origin")
        if (origin := environ.get("HTTP_ORIGIN")) is None:  # Not a browser.
            return False
        # Over plain HTTP to another machine, a browser sends only the origin.
        ours = {host_name(environ.get("HTTP_HOST", "")), *self._allowed_hosts} - {""}
        return host_name(origin.partition("://")[2]) not in ours


def _checked(source: str, token: object) -> str:
    """The error never shows the value. A secret that was read from a file may end in a newline."""
    if not isinstance(token, str) or not re.fullmatch(rf"[!-~]{{{MIN_TOKEN},}}", token.strip()):
        raise ConfigError(
            f"{source} must be text of at least {MIN_TOKEN} ASCII characters, with no spaces."
            " Make one with: openssl rand -hex 24"
        )
    return token.strip()


def _digest(token: str) -> bytes:
    """Of one length for all tokens, so that the time of a comparison tells nothing."""
    return sha256(token.encode(errors="replace")).digest()

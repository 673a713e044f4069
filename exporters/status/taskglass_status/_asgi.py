"""Lets an ASGI application mount the WSGI one."""

from __future__ import annotations

import asyncio
import io
import sys
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias
from wsgiref.types import WSGIApplication, WSGIEnvironment

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]


class AsgiApp:
    """Runs each request on a thread, so that building a report never holds up the loop."""

    def __init__(self, app: WSGIApplication) -> None:
        self._app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Serve one request. There are no web sockets, and nothing to do at start or stop."""
        if scope["type"] == "http":
            for message in await asyncio.to_thread(self._respond, _environ(scope)):
                await send(message)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})

    def _respond(self, environ: WSGIEnvironment) -> list[Message]:
        start: Message = {"type": "http.response.start"}
        body = io.BytesIO()

        def start_response(
            status: str, headers: list[tuple[str, str]], exc_info: Any = None
        ) -> Any:
            start["status"] = int(status[:3])
            start["headers"] = [(k.lower().encode(), v.encode("latin-1")) for k, v in headers]
            return body.write

        body.writelines(self._app(environ, start_response))
        return [start, {"type": "http.response.body", "body": body.getvalue()}]


def _environ(scope: Message) -> WSGIEnvironment:
    path = scope["path"]
    prefix = scope.get("root_path", "").rstrip("/")
    if f"{path}/".startswith(f"{prefix}/"):  # Older routers have taken the prefix off already.
        path = path.removeprefix(prefix)
    return {
        "REQUEST_METHOD": scope["method"],
        "SCRIPT_NAME": prefix,
        "PATH_INFO": path.encode(errors="replace").decode("latin-1"),
        "QUERY_STRING": scope.get("query_string", b"").decode("latin-1"),
        "wsgi.input": io.BytesIO(),
        "wsgi.errors": sys.stderr,
    } | {
        "HTTP_" + name.decode("latin-1").upper().replace("-", "_"): value.decode("latin-1")
        for name, value in scope["headers"]
    }

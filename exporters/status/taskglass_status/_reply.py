"""A whole HTTP response."""

from __future__ import annotations

import json
from http import HTTPStatus
from typing import NamedTuple
from wsgiref.types import StartResponse, WSGIEnvironment

NOTHING_ALLOWED = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


class Reply(NamedTuple):
    """A status and a text, sent with headers that keep a browser from doing anything with it."""

    status: HTTPStatus
    body: str
    content_type: str = "text/plain; charset=utf-8"
    headers: tuple[tuple[str, str], ...] = ()

    def send(self, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        """Answer a WSGI call."""
        body = self.body.encode(errors="backslashreplace")
        headers = {
            "Content-Type": self.content_type,
            "Content-Length": str(len(body)),
            "Content-Security-Policy": NOTHING_ALLOWED,
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-store",
            **dict(self.headers),
        }
        start_response(f"{self.status.value} {self.status.phrase}", list(headers.items()))
        return [b"" if environ["REQUEST_METHOD"] == "HEAD" else body]


def json_reply(data: object, status: HTTPStatus = HTTPStatus.OK) -> Reply:
    """The data as JSON."""
    return Reply(status, json.dumps(data, separators=(",", ":")) + "\n", "application/json")

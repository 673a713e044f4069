"""Puts the page together from the files in `page/`."""

from __future__ import annotations

from base64 import b64encode
from functools import cache
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files

from taskglass_status._reply import NOTHING_ALLOWED, Reply

# They become one script, and run in this order.
_SCRIPTS = (
    "dom",
    "words",
    "address",
    "parts",
    "charts",
    "timeline",
    "failures",
    "limits",
    "overview",
    "service",
    "control",
    "task",
    "stored",
    "loading",
    "main",
)


@cache
def page() -> Reply:
    """One document, so that it works under any prefix. Only its own style and script may run."""
    style = _read("style.css")
    script = "\n".join(['"use strict";', *(_read(f"{name}.js") for name in _SCRIPTS)])
    html = _read("index.html")
    html = html.replace("<style>", f"<style>{style}").replace("<script>", f"<script>{script}")
    allowed = f"style-src {_hash(style)}; script-src {_hash(script)}; connect-src 'self'"
    policy = ("Content-Security-Policy", f"{NOTHING_ALLOWED}; {allowed}; img-src data:")
    return Reply(HTTPStatus.OK, html, "text/html; charset=utf-8", (policy,))


def _read(name: str) -> str:
    return (files(__package__) / "page" / name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"

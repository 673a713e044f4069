"""Tells whether a server is ending its application.

A server catches SIGTERM and lets the lifespan end normally. SIGKILL follows, so a block in there
cannot wait for its jobs without limit.
"""

import sys
from inspect import CO_ASYNC_GENERATOR
from traceback import walk_stack
from types import FrameType

_AIOHTTP_CLEANUP = "CleanupContext."


def in_server_lifespan() -> bool:
    """Whether the caller runs inside a lifespan."""
    return any(_is_lifespan(frame) for frame, _ in walk_stack(sys._getframe()))


def _is_lifespan(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_flags & CO_ASYNC_GENERATOR and "lifespan" in code.co_name:
        return True
    if code.co_qualname.startswith(_AIOHTTP_CLEANUP):
        return True
    asgi_scope = frame.f_locals.get("scope") if "scope" in code.co_varnames else None
    return type(asgi_scope) is dict and asgi_scope.get("type") == "lifespan"

"""Finds the application's own frames in the text of a stack."""

from __future__ import annotations

import os
import re
import sysconfig
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import taskglass

_FRAME = re.compile(r'^[ |]*(File ".*", line \d+, in .*)$', re.MULTILINE)
_STANDARD = (
    "<frozen ",
    os.path.join(sysconfig.get_path("stdlib"), ""),
    os.path.join(os.path.dirname(taskglass.__file__), ""),
)
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\](?!taskglass[/\\])")


@lru_cache(4_096)
def _distance(frame: str) -> int:
    """0 in the application, 1 in an installed package, 2 in Python or Taskglass."""
    if _INSTALLED.search(frame):
        return 1
    return 2 if frame.removeprefix('File "').startswith(_STANDARD) else 0


def own_frames(stack: str) -> list[str]:
    """The lines that name its frames, outermost first. An application may be installed too."""
    frames = _FRAME.findall(stack)
    nearest = min(map(_distance, frames), default=0)
    return [frame for frame in frames if _distance(frame) == nearest]


def place_of(stack: str | None) -> str | None:
    """The innermost of those lines, which is the one to read first."""
    return next(reversed(own_frames(stack or "")), None)


def stack_in(event: Mapping[str, Any]) -> str:
    """Where a failure happened, from its event as JSON data."""
    return str(event.get("stack") or event.get("error", {}).get("traceback", ""))

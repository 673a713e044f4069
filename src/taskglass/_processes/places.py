"""A child's frames as data that can be sent, without those of our own program."""

import os
from collections.abc import Iterable
from types import FrameType

from taskglass._model.report.stacks import Place

MAX_PLACES = 1_000

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_CHILD = os.path.join(_PACKAGE, "_processes", "child", "")
_CALLING = os.path.join(_PACKAGE, "_calling", "")


def places_of(frames: Iterable[tuple[FrameType, int]]) -> list[Place]:
    """Frames and their lines, outermost first, as data that can be sent."""
    places = users_places(
        [(f.f_code.co_filename, line or 0, f.f_code.co_name) for f, line in frames]
    )
    del places[MAX_PLACES // 2 : -MAX_PLACES // 2]
    return places


def users_places(places: list[Place]) -> list[Place]:
    """Leave out the child's own program, and the frames that lead to the user's code."""
    ours = [index for index, place in enumerate(places) if place[0].startswith(_CHILD)]
    calls = [index for index in ours if places[index][2].startswith("_call_")]
    start = (calls or ours or [-1])[-1] + 1
    return [place for place in places[start:] if not place[0].startswith((_CHILD, _CALLING))]

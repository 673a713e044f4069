"""Waits for sockets."""

import selectors
from collections.abc import Iterable
from typing import Any

# Unlike epoll, poll needs no descriptor, and unlike select it takes high ones.
Selector: type[selectors.BaseSelector] = getattr(
    selectors, "PollSelector", selectors.SelectSelector
)


def readable(sockets: Iterable[Any], timeout: float) -> bool:
    """Whether one of them can be read within this time."""
    with Selector() as selector:
        for each in sockets:
            selector.register(each, selectors.EVENT_READ)
        return bool(selector.select(timeout))

"""Hooks for a fork, whose child has its parent's memory but none of its threads."""

import os
from collections.abc import Callable


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, with the same keywords. It does nothing where there is no fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)

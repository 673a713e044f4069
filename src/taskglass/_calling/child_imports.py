"""Keeps a child process from starting the application's supervisor as it imports a module."""

from collections.abc import Iterator
from contextlib import contextmanager

from taskglass._model.errors import FatalError

_importing: list[None] = []


@contextmanager
def refusing_supervisors() -> Iterator[None]:
    """For a child of `run_in="process"`, while it imports the application's modules."""
    _importing.append(None)
    try:
        yield
    finally:
        _importing.pop()


def check_not_importing() -> None:
    """Each child would otherwise run the application's tasks again, and start children too."""
    if _importing:
        raise FatalError(
            'A supervisor was started while a child process of run_in="process" was importing the'
            ' function\'s module. In a script, start it under `if __name__ == "__main__":`. Or move'
            " the function to a module that starts none, or skip the start where the environment"
            " has TASKGLASS_CHILD."
        )

"""The one lock of a supervisor, and the work that has to wait until it is released."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

Action: TypeAlias = Callable[[], object]
_R = TypeVar("_R")


class Lock:
    """Guards all engine state. Whatever may run user code is left for `after_release`.

    Change state through `run`, or else call `take_actions` last inside `with lock.mutex`, and
    `perform` after it. `with` is not on this class, because a Ctrl-C could interrupt a Python
    `__exit__` and leave the lock held.
    """

    def __init__(self) -> None:
        self.mutex: Any = threading.RLock()
        self.held_here: Callable[[], bool] = self.mutex._is_owned  # type: ignore[attr-defined]
        self.forked = False
        self._actions: list[Action] | None = None

    def after_release(self, action: Action) -> None:
        """Have this thread, which holds the lock, call `action` once it has let go."""
        if self._actions is None:
            self._actions = []
        self._actions.append(action)

    def drop_later(self, value: object) -> None:
        """Keep a user's object until the release, since its finalizer may run as it goes."""
        if value is not None:
            self.after_release(partial(id, value))

    def outside(self, action: Action) -> None:
        """Call `action` now, or after the release if this thread holds the lock."""
        if self.held_here():
            self.after_release(action)
        else:
            action()

    def take_actions(self) -> list[Action] | None:
        """The actions that wait for the release."""
        actions = self._actions
        self._actions = None
        return actions

    def run(self, function: Callable[..., _R], *args: Any) -> _R:
        """Call `function` under the lock, and then the actions that it left."""
        if self.held_here():
            return function(*args)
        actions = None
        try:
            with self.mutex:
                try:
                    return function(*args)
                finally:
                    actions = self.take_actions()
        except BaseException:
            self.release_if_leaked()
            raise
        finally:
            if actions is not None:
                perform(actions)

    def release_if_leaked(self) -> None:
        """Call this where the thread cannot be in the middle of a change.

        Python 3.14 can raise a Ctrl-C just after `with` has taken a lock, and never release that.
        """
        if self.held_here():
            self.mutex.release()

    def refuse_after_fork(self, refusal: Callable[[], Exception]) -> None:
        """Make every use raise a `refusal`: the threads and the loop stayed in the parent."""
        self.mutex = _ForkedMutex(refusal)
        self.held_here = lambda: False
        self.forked = True


def perform(actions: list[Action]) -> None:
    """Call each action. If a Ctrl-C ends one, the rest still run."""
    done = 0
    try:
        for action in actions:
            done += 1
            action()
    except BaseException:
        perform(actions[done:])
        raise


class _ForkedMutex:
    def __init__(self, refusal: Callable[[], Exception]) -> None:
        self._refusal = refusal

    def __enter__(self) -> None:
        raise self._refusal()

    def __exit__(self, *exc_info: object) -> None:
        pass

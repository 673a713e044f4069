"""The body of `async with sup`, which a SIGTERM or a critical task's failure cancels."""

import asyncio
from collections.abc import Callable
from typing import Any


class Body:
    """Make it and use it on the loop."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._task: asyncio.Task[Any] | None = None
        self._canceled = False

    def enter(self, *, canceled: bool) -> None:
        """The body begins; it is `canceled` if a critical task has failed already."""
        self._task = asyncio.current_task()
        if canceled:
            self.loop.call_soon(self.cancel)

    def cancel(self) -> None:
        """Cancel the body, if it still runs."""
        if self._task is not None and not self._canceled:
            self._canceled = self._task.cancel()

    def if_never_left(self, callback: Callable[[], object]) -> None:
        """Call it once the task that entered has ended without leaving, as with an exit stack."""

        def check(_: object) -> None:
            if self._task is not None:
                callback()

        if self._task is not None:
            self._task.add_done_callback(check)

    def leave(self) -> None:
        """The body has ended: take back our cancel, so that an outer scope does not count it."""
        if self._task is not None and self._canceled:
            self._task.uncancel()
        self._task = None

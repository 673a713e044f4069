"""The body of `async with sup`, which a SIGTERM or a critical task's failure cancels."""

import asyncio
from typing import Any


class Body:
    """Use it on the loop."""

    def __init__(self) -> None:
        self._task: asyncio.Task[Any] | None = None
        self._canceled = False

    def enter(self, *, canceled: bool) -> None:
        """The body begins; it is `canceled` if a critical task has failed already."""
        self._task = asyncio.current_task()
        if canceled:
            asyncio.get_running_loop().call_soon(self.cancel)

    def cancel(self) -> None:
        """Cancel the body, if it still runs."""
        if self._task is not None and not self._canceled:
            self._canceled = True
            self._task.cancel()

    def leave(self) -> None:
        """The body has ended: take back our cancel, so that an outer scope does not count it."""
        if self._task is not None and self._canceled:
            self._task.uncancel()
        self._task = None

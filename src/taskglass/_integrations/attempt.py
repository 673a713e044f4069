"""The interface of an integration."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from taskglass._model.masking import Masker


class AttemptIntegration(ABC):
    """One library's part in one attempt. It is made inside the attempt's context."""

    @abstractmethod
    def around(self, on_loop: bool) -> Any:
        """A context manager for the attempt's code. It may be async if that runs `on_loop`.

        A plain function that returns an awaitable is wrapped again on the loop.
        """

    def in_default_executor(self, func: Callable[..., Any]) -> Callable[..., Any]:
        """What to call in place of a function that a coroutine hands to the loop's own threads."""
        return func

    def report_failure(  # noqa: B027
        self, error: BaseException, *, masker: Masker, final: bool, first: bool
    ) -> None:
        """The attempt has failed: with no retry to follow, or as the first of a streak, or neither.

        Called without the lock, on any thread and in any context. Abandoned code may still run.
        `masker` is the supervisor's, for any text that leaves the process.
        """

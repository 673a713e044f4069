"""The state of one `map`: which items are in flight, and how the input has ended."""

from collections.abc import Iterator
from typing import Any

from taskglass._engine.base import MOST_IF_UNBOUNDED
from taskglass._engine.engine import Engine
from taskglass._engine.lifecycle.arrivals import Arrivals
from taskglass._engine.task import Task
from taskglass._model.declare.policy import Policy
from taskglass._model.errors import CapacityError, ConfigError, NotRunningError
from taskglass._util.waiting import wake_all


class Batch:
    """The items from when they are taken until their outcomes are given. For one reader."""

    def __init__(
        self, engine: Engine, spec: Any, policy: Policy, *, labels: Any, ordered: bool
    ) -> None:
        if policy.long_lived:
            raise ConfigError(f"{policy.name} is long-lived, and map() runs jobs.")
        self.engine = engine
        self.arrivals = Arrivals()
        self._spec = spec
        self._labels = labels
        self._ordered = ordered
        self._size = 2 * _most_running(engine, policy)
        self._in_flight = self.arrivals.followed
        self._refused: list[Any] = []  # It was taken, but the supervisor was full.
        self._input_ended = False
        self._error: Exception | None = None

    def wants_item(self) -> bool:
        """It first offers again an item that was refused."""
        if self._refused:
            self.take(self._refused.pop())
        has_room = len(self._in_flight) < self._size and not self._refused
        return has_room and not (self._input_ended or self.engine.runtime.closing)

    def take(self, item: Any) -> None:
        try:
            self.engine.add(
                self._spec,
                (item,),
                delay=None,
                labels=self._labels,
                priority=None,
                arrivals=self.arrivals,
            )
        except Exception as error:
            self.engine.lock.run(self.arrivals.forget_unadmitted)
            if isinstance(error, CapacityError) and self._in_flight:
                self._refused.append(item)
            else:
                self.end_input(error)

    def end_input(self, error: Exception | None = None) -> None:
        """An `error` is raised after the outcomes of the items before it."""
        self._error = self._error or error
        self._input_ended = True
        self.engine.lock.run(wake_all, self.arrivals.waiters)

    def note_interruption(self, cause: BaseException) -> None:
        """Taking items was cut short, at any point. A generator would now look exhausted."""
        if not self._input_ended:
            error = NotRunningError(
                f"map() was cut short by {type(cause).__name__} while it took an item."
            )
            error.__cause__ = cause
            self.end_input(error)
        self.engine.lock.run(self.arrivals.forget_unadmitted)

    def can_answer(self) -> bool:
        """Whether `next_result` would not have to wait."""
        if not self._in_flight:
            return self._input_ended or self.engine.runtime.closing
        if self._ordered:
            return (
                bool(self.arrivals.ended) and next(iter(self._in_flight.values()))[1]._has_ended()
            )
        return bool(self.arrivals.ended)

    def oldest(self) -> list[Task]:
        """What a task that waits here is sure to be waiting for."""
        return [next(iter(self._in_flight))] if self._in_flight else []

    def next_result(self) -> tuple[Task, Any, Any] | None:
        """The task, its item and its outcome, left in `arrivals`. `None` after the last."""
        if not self._in_flight:
            self._raise_unless_whole()
            return None
        task = next(iter(self._in_flight)) if self._ordered else self.arrivals.ended[0]
        item, handle = self._in_flight[task]
        outcome = handle.outcome
        assert outcome is not None
        if outcome.undone:
            self._error = self._error or self._cut_short()
        return task, item, outcome

    def _raise_unless_whole(self) -> None:
        if self._error is not None:
            raise self._error
        if self._refused or not self._input_ended:
            raise self._cut_short()

    def _cut_short(self) -> NotRunningError:
        name = self.engine.settings.name
        return NotRunningError(f"Supervisor {name} was shut down before map() had run every item.")

    def fill_from(self, items: Iterator[Any]) -> None:
        try:
            self._fill_from(items)
        except BaseException as error:
            self.note_interruption(error)
            raise

    def _fill_from(self, items: Iterator[Any]) -> None:
        """The input may be slow, so it takes only one item while an outcome is there to give."""
        while self.wants_item():
            try:
                item = next(items)
            except StopIteration:
                self.end_input()
            except Exception as error:
                self.end_input(error)
            else:
                self.take(item)
            if self.arrivals.ended and self.can_answer():
                return


def _most_running(engine: Engine, policy: Policy) -> int:
    settings = engine.settings
    pools = {"thread": settings.max_threads, "process": settings.max_processes}
    bounds = [settings.max_concurrent, policy.max_concurrent, pools.get(policy.run_in)]
    bounds += [limit.concurrent for limit in policy.limits]
    return min(filter(None, bounds), default=MOST_IF_UNBOUNDED)

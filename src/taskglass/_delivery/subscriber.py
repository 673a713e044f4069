"""The methods that events are delivered to, and what they are handed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from taskglass._model.report.events import Event
from taskglass._model.words import EventKind, Mode, OutcomeKind, Rejection

_Source = TypeVar("_Source")

DEFAULT_CAPACITY = 65_536


class Trace(NamedTuple):
    """The span of an attempt, as lower-case hexadecimal ids.

    Attributes:
        trace_id: 32 digits.
        span_id: 16 digits.
        sampled: Whether the span is sampled.
    """

    trace_id: str
    span_id: str
    sampled: bool


class AttemptScope(Protocol):
    """The attempt that is about to run, as `Subscriber.on_attempt` sees it.

    Attributes:
        trace: Set this to put the ids on the attempt's events, and before the hooks that run later.
    """

    trace: Trace | None

    @property
    def supervisor(self) -> str:
        """The supervisor's name."""

    @property
    def task_id(self) -> str:
        """The task's id."""

    @property
    def name(self) -> str:
        """The task's name."""

    @property
    def mode(self) -> Mode:
        """The constructor of the task's spec."""

    @property
    def slot(self) -> str | None:
        """The task's slot."""

    @property
    def labels(self) -> Mapping[str, str]:
        """The task's labels."""

    @property
    def parent_id(self) -> str | None:
        """The id of the task whose `children()` block added this one."""

    @property
    def number(self) -> int:
        """The attempt's number, from 1."""

    @property
    def retry_of(self) -> Trace | None:
        """The span of the failed attempt that this one retries."""


class DropKey(NamedTuple):
    """What a queue remembers of the events that it dropped.

    Attributes:
        kind: Their kind.
        task: Their task's name, or past a cap, `OTHER_NAME`.
        mode: Their task's mode.
        outcome: The outcome on a `task_finished`.
        rejection: The rejection on one.
        labels: Those of the task's labels that are in the subscriber's `label_keys`, in that order.
        queue: The name of the `JobQueue`, if their task is a stored job.
    """

    kind: EventKind
    task: str | None
    mode: Mode | None
    outcome: OutcomeKind | None
    rejection: Rejection | None
    labels: tuple[tuple[str, str], ...] = ()
    queue: str | None = None


class SubscriberTo(Generic[_Source]):
    """The public `Subscriber`, which explains the options, for a supervisor of any type."""

    name: str = ""
    capacity: int = DEFAULT_CAPACITY
    kinds: Collection[EventKind | str] | None = None
    routine_finishes: bool = True
    routine_successes: bool = True
    label_keys: Sequence[str] = ()
    batch_size: int = 256
    tick_interval: float | None = None
    logs_failures: bool = False
    starts_trace: bool = False

    def start(self, supervisor: _Source) -> None:
        """Open resources. If this raises, the supervisor does not start."""

    def on_event(self, event: Event) -> None:
        """Handle one event."""

    def on_batch(self, events: Sequence[Event]) -> None:
        """Handle several events at once. If this is overridden, it is called and `on_event` not."""
        for event in events:
            self.on_event(event)

    def on_dropped(self, tallies: Mapping[DropKey, int]) -> None:
        """Learn what the queue dropped since the last call: events, or for `runs_missed`, runs."""

    def on_tick(self) -> None:
        """Do periodic work, every `tick_interval` seconds."""

    def on_attempt(self, attempt: AttemptScope) -> object:
        """Run inside each attempt's context, just before its function. Keep it short.

        The context is the attempt's own and is thrown away, so a variable set here needs no reset.
        The return value comes back as `attachment` on the event that ends the attempt.
        """
        return None

    def trouble(self) -> str | None:
        """A sentence that makes health `degraded`, or `None`. Any thread may ask: be quick."""
        return None

    def close(self) -> None:
        """Flush and release resources. Shutdown waits for this no longer than `drain_timeout`."""


class FunctionSubscriber(SubscriberTo[object]):
    """A plain callable, as a subscriber."""

    def __init__(self, function: Callable[[Event], object], name: str) -> None:
        self.name = name
        self._function = function

    def on_event(self, event: Event) -> None:
        self._function(event)


def overrides(subscriber: SubscriberTo[object], method: str) -> bool:
    """Whether the subscriber has a version of its own of the method."""
    function = getattr(getattr(subscriber, method), "__func__", None)
    return function is not getattr(SubscriberTo, method)

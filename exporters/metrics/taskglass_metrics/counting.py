"""Counts events by task name and labels. It runs for each event, so it must stay cheap.

It is written for mypyc: plain classes, exact annotations, and no third-party import.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Final

from taskglass import ATTEMPT_ENDINGS, OTHER_NAME, DropKey, Event, EventKind, Mode, OutcomeKind
from taskglass.exporting import NameCap
from taskglass_metrics.catalog import Labels
from taskglass_metrics.labels import LabelCap, LabelSet

MAX_ERROR_TYPES: Final = 20  # For each name and label set.

KINDS: Final = frozenset(
    {
        *ATTEMPT_ENDINGS,
        EventKind.TASK_FINISHED,
        EventKind.RETRY_SCHEDULED,
        EventKind.RUNS_MISSED,
        EventKind.ATTEMPT_SLOW,
        EventKind.LOOP_BLOCKED,
    }
)
_JOB_MODES: Final = frozenset([mode for mode in Mode if not mode.long_lived])
# Reading an enum's member is slow, and every success needs these.
_SUCCEEDED: Final = EventKind.ATTEMPT_SUCCEEDED
_COMPLETED: Final = OutcomeKind.COMPLETED
_LONG_LIVED_MODES: Final = frozenset([mode for mode in Mode if mode.long_lived])


class Histogram:
    """Each count is that of its own bucket, not a running total."""

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts: list[int] = [0] * (len(bounds) + 1)
        self.total = 0.0
        # By bucket: the trace id, span id, value and time_ns of its latest sampled attempt.
        self.exemplars: dict[int, tuple[str, str, float, int]] = {}

    def observe(self, seconds: float, sampled: Event | None) -> None:
        """Add a value. If its attempt was `sampled`, that becomes the bucket's exemplar."""
        bucket = bisect_left(self.bounds, seconds)
        self.counts[bucket] += 1
        self.total += seconds
        if sampled is not None and (trace_id := sampled.trace_id) and (span_id := sampled.span_id):
            self.exemplars[bucket] = (trace_id, span_id, seconds, sampled.time_ns)


class TaskCounts:
    """The numbers behind one value of the `task` label, with one set of task labels or none."""

    def __init__(self, name: str, labels: Labels, buckets: tuple[float, ...]) -> None:
        self.name = name
        self.labels = labels
        self.changed = True  # Since the last read.
        # By event kind, outcome or rejection. No word is in two of those three enums.
        self._by_word: dict[str, int] = {}
        self.errors: dict[str, int] = {}
        self.loop_blocked = 0.0
        self.duration = Histogram(buckets)
        self.wait = Histogram(buckets)

    def get(self, word: str) -> int:
        """The count of an event kind, an outcome or a rejection."""
        return self._by_word.get(word, 0)

    def add_successes(self, mode: Mode | None, queue: str | None, amount: int) -> None:
        """A job's success also completes it, so that its `task_finished` need not be built.

        A stored job's does not: its result may never be saved, and then it runs again.
        """
        self._increase(_SUCCEEDED, amount)
        if queue is None and mode in _JOB_MODES:
            self._increase(_COMPLETED, amount)

    def add(self, kind: str, outcome: str | None, rejection: str | None, amount: int) -> None:
        """Count anything but a success: under its outcome or else its kind, and its rejection."""
        self._increase(outcome or kind, amount)
        if rejection is not None:
            self._increase(rejection, amount)

    def _increase(self, word: str, amount: int) -> None:
        self._by_word[word] = self.get(word) + amount

    def add_error(self, error_type: str) -> None:
        """Count an exception. Classes past `MAX_ERROR_TYPES` share one count."""
        if error_type not in self.errors and len(self.errors) >= MAX_ERROR_TYPES:
            error_type = OTHER_NAME
        self.errors[error_type] = self.errors.get(error_type, 0) + 1


class EventCounter:
    """The counts of every task name. It has no lock: its caller holds one for a whole batch."""

    def __init__(self, buckets: tuple[float, ...], names: NameCap, labels: LabelCap | None) -> None:
        self.by_label_set: dict[LabelSet, TaskCounts] = {}
        self.loop_blocked_outside_tasks = 0.0
        self._buckets = buckets
        self._names = names
        self._labels = labels

    def count(self, events: Sequence[Event]) -> None:
        """Count events of the `KINDS`."""
        for event in events:
            name = event.task
            if name is None:  # Of the `KINDS`, only `loop_blocked` can lack a task.
                self.loop_blocked_outside_tasks += event.duration or 0.0
                continue
            counts = self.counts_of(name, event.mode in _LONG_LIVED_MODES, event.labels)
            counts.changed = True
            kind = event.kind
            if kind is EventKind.ATTEMPT_SUCCEEDED:
                counts.add_successes(event.mode, event.queue, 1)
                _observe_attempt(counts, event)
            elif kind in ATTEMPT_ENDINGS:
                counts.add(kind, outcome=None, rejection=None, amount=1)
                _observe_attempt(counts, event)
                if (error := event.error) is not None:
                    counts.add_error(error.type)
            elif kind is EventKind.LOOP_BLOCKED:
                counts.loop_blocked += event.duration or 0.0
            elif not _was_counted_as_a_success(event.outcome, event.queue):
                counts.add(kind, event.outcome, event.rejection, event.count or 1)

    def count_dropped(self, dropped: Mapping[DropKey, int]) -> None:
        """Count the events that the queue dropped. Their durations and errors are lost."""
        for key, amount in dropped.items():
            if key.kind is EventKind.LOOP_BLOCKED:
                continue
            long_lived = key.mode in _LONG_LIVED_MODES
            counts = self.counts_of(key.task or OTHER_NAME, long_lived, dict(key.labels))
            counts.changed = True
            if key.kind is EventKind.ATTEMPT_SUCCEEDED:
                counts.add_successes(key.mode, key.queue, amount)
            elif not _was_counted_as_a_success(key.outcome, key.queue):
                counts.add(key.kind, key.outcome, key.rejection, amount)

    def counts_of(self, name: str, long_lived: bool, given: Mapping[str, str] | None) -> TaskCounts:
        """The counts of a name and its task labels. Past a cap, `OTHER_NAME` stands for them."""
        name = self._names.key(name, long_lived)
        cap = self._labels
        labels: Labels = cap.labels_for(name, given) if cap is not None and given else ()
        counts = self.by_label_set.get((name, labels))
        if counts is None:
            counts = self.by_label_set[name, labels] = TaskCounts(name, labels, self._buckets)
        return counts


def _was_counted_as_a_success(outcome: str | None, queue: str | None) -> bool:
    return outcome == "completed" and queue is None


def _observe_attempt(counts: TaskCounts, event: Event) -> None:
    duration = event.duration
    if duration is None:  # A run that an earlier leader left cut short.
        return
    sampled = event if event.sampled else None
    counts.duration.observe(duration, sampled)
    counts.wait.observe(event.waited or 0.0, sampled)

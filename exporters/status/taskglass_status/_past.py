"""What a `HistoryExporter` among the subscribers knows of earlier times."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

from taskglass import OTHER_NAME, ErrorInfo, Event, EventKind, Mode, OutcomeKind, Supervisor
from taskglass_status._activity import Activity
from taskglass_status._attempts import MAX_ATTEMPTS, from_record
from taskglass_status._failures import MAX_GROUPS
from taskglass_status._filter import Filter

MAX_RECORDS = 1_000  # That the failures of earlier processes are made from.
_KEPT_SECONDS = 30  # They hardly change, and finding them may read the whole file.
_KEPT_ANSWERS = 20
_INTERRUPTED = ErrorInfo("Interrupted", "Its process ended during the attempt.", "")


@runtime_checkable
class _History(Protocol):
    """Exporters do not import each other, so its `Record` has no type here."""

    def attempts_of(self, task_id: str, limit: int) -> list[Any]: ...

    def outcome_of(self, task_id: str) -> Any: ...

    def failures_before(
        self,
        moment: float,
        *,
        name: str | None,
        slot: str | None,
        labels: Mapping[str, str],
        limit: int,
    ) -> list[Any]: ...


class Past:
    """Reads the history, if there is one.

    Live facts are needed most when the disk is in trouble, so an error becomes part of the answer.
    """

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        histories = (each for each in supervisor.subscribers if isinstance(each, _History))
        self._history = next(histories, None)
        self._lock = threading.Lock()
        self._answers: dict[object, tuple[float, dict[str, Any]]] = {}

    def of_task(self, task_id: str) -> tuple[list[dict[str, Any]], Event | None, str | None]:
        """Its ended attempts, its last record as an event, and any trouble in reading them."""
        if self._history is None:
            return [], None, None
        try:
            attempts = self._history.attempts_of(task_id, MAX_ATTEMPTS + 1)
            outcome = self._history.outcome_of(task_id)
        except Exception as error:
            return [], None, self._supervisor.masker.mask(str(error))
        ended = [self._masked(record) for record in attempts if record.result != "running"]
        last = self._masked(outcome) if outcome else next(iter(ended), None)
        return list(map(from_record, ended)), last and _as_event(last, seq=1), None

    def failures(self, wanted: Filter, running: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        """Those from before the last of these processes started, but for what they list too."""
        if self._history is None:
            return _answer([], complete=True, trouble=None)
        starts = {(each["host"], each["pid"]): each["started_at"] or 0.0 for each in running}
        key = (wanted.name, wanted.search, wanted.slot, wanted.labels, frozenset(starts.items()))
        with self._lock:
            read_at, answer = self._answers.pop(key, (0.0, None))
            if answer is None or time.monotonic() - read_at > _KEPT_SECONDS:
                answer = self._read_failures(self._history, wanted, starts)
                read_at = time.monotonic()
            self._answers[key] = read_at, answer
            if len(self._answers) > _KEPT_ANSWERS:
                del self._answers[next(iter(self._answers))]
            return answer

    def _read_failures(
        self, history: _History, wanted: Filter, starts: Mapping[tuple[str, int], float]
    ) -> dict[str, Any]:
        before = max(starts.values())
        try:
            records = history.failures_before(
                before,
                name=None if wanted.name == OTHER_NAME else wanted.name,
                slot=wanted.slot,
                labels=dict(wanted.labels),
                limit=MAX_RECORDS,
            )
        except Exception as error:
            return _answer([], complete=False, trouble=self._supervisor.masker.mask(str(error)))
        earlier = [
            self._masked(record)
            for record in records
            if record.supervisor == self._supervisor.name
            and record.time < starts.get((record.host, record.pid), before)
        ]
        activity = Activity()
        earlier.sort(key=_in_order_of_events)
        activity.record(_as_event(record, seq) for seq, record in enumerate(earlier, 1))
        groups, complete = activity.failures(wanted._replace(slot=None, labels=frozenset()))
        if len(records) == MAX_RECORDS:
            groups = [group | {"complete": False} for group in groups]
            complete = False
        return _answer(groups[:MAX_GROUPS], complete and len(groups) <= MAX_GROUPS, trouble=None)

    def _masked(self, record: Any) -> Any:
        """Its writer may not have known this process's secrets, such as the control token."""
        texts = {field: getattr(record, field) for field in ("error_message", "traceback", "stack")}
        return record._replace(**self._supervisor.masker.mask_data(texts))


def _answer(groups: list[dict[str, Any]], complete: bool, trouble: str | None) -> dict[str, Any]:
    return {"failures": groups, "failures_complete": complete, "trouble": trouble}


def _in_order_of_events(record: Any) -> tuple[float, bool]:
    return record.time, record.kind == "outcome"


def _as_event(record: Any, seq: int) -> Event:
    """The event that a record of an attempt or an outcome was made from."""
    error = None
    if record.error_type:
        error = ErrorInfo(record.error_type, record.error_message or "", record.traceback or "")
    outcome = None
    if record.kind == "outcome":
        kind = EventKind.TASK_FINISHED
        outcome = OutcomeKind(record.result)
    elif record.result == "interrupted":
        kind = EventKind.ATTEMPT_FAILED
        error = _INTERRUPTED
    else:
        kind = EventKind(f"attempt_{record.result}")
    return Event(
        seq=seq,
        time_ns=int(record.time * 1e9),
        kind=kind,
        supervisor=record.supervisor or "",
        task_id=record.task_id,
        task=record.name,
        mode=Mode(record.mode),
        slot=record.slot,
        attempt=record.attempt,
        duration=record.duration,
        outcome=outcome,
        error=error,
        stack=record.stack,
        trace_id=record.trace_id,
        labels=record.labels or None,
        parent_id=record.parent_id,
    )

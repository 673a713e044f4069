"""Calls the subscribers' `on_attempt`, and the integrations. Both run without the lock."""

from functools import partial
from typing import Any

from taskglass._delivery.failure_log import log_without_waiting, logger
from taskglass._delivery.subscriber import Trace
from taskglass._engine.attempt.attempt import Attempt
from taskglass._engine.task import Events
from taskglass._model.declare.checks import NO_LABELS
from taskglass._model.report.failures import describe


class Scope:
    """The `AttemptScope` that hooks see."""

    def __init__(self, attempt: Attempt, events: Events) -> None:
        task = attempt.task
        self.supervisor = events.supervisor
        self.task_id = events.ids.of(task)
        self.name = task.policy.name
        self.mode = task.policy.mode
        self.slot = task.slot
        self.number = attempt.number
        self.labels = task.labels or NO_LABELS
        self.parent_id = task.parent_id
        self.retry_of = task.details.last_trace if task.retries and task.details else None
        self.trace: Any = None


def run_hooks(attempt: Attempt, events: Events, integrations: list[Any]) -> None:
    """Keep the trace that they set and what they return. What they raise is counted."""
    scope = Scope(attempt, events)
    for subscriber, queue in events.bus.hooks:
        try:
            attachment = subscriber.on_attempt(scope)
            if (trace := scope.trace) is not attempt.trace:  # A malformed one must fail here.
                attempt.note_trace(_checked_trace(trace))
                scope.trace = attempt.trace
        except BaseException as error:
            if issubclass(type(error), KeyboardInterrupt) and attempt.thread is None:
                raise
            scope.trace = attempt.trace
            events.bus.lock.run(queue.count_error, describe(error, events.bus.masker))
        else:
            if attachment is not None:
                attempt.attach(queue, attachment)
    for for_attempt in integrations:
        if (integration := _guarded(events, for_attempt, scope)) is not None:
            attempt.add_integration(integration)


def _checked_trace(trace: Any) -> Trace | None:
    if trace is None:
        return None
    trace_id, span_id, sampled = trace
    exact = type(trace_id) is type(span_id) is str and type(sampled) is bool
    if exact and type(trace) is Trace:
        return trace
    return Trace(str(trace_id), str(span_id), bool(sampled))


def report_failure(
    integrations: list[Any], events: Events, error: BaseException, *, final: bool, first: bool
) -> None:
    """Tell an attempt's integrations that it has failed."""
    masker = events.bus.masker
    for each in integrations:
        _guarded(
            events, partial(each.report_failure, masker=masker, final=final, first=first), error
        )


def _guarded(events: Events, call: Any, argument: object) -> Any:
    try:
        return call(argument)
    except Exception as error:
        text = describe(error, events.bus.masker).traceback.rstrip()
        log_without_waiting(events.bus.lock, logger.error, "An integration raised:\n%s", text)

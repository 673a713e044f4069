"""Judges an attempt that has ended, reports it, and does what `decide` says."""

from functools import partial
from typing import Any, Final

from taskglass._delivery.subscription import ROUTINE_SUCCESS
from taskglass._engine.attempt import Attempt, Stop
from taskglass._engine.attempt.hooks import report_failure
from taskglass._engine.attempt.progress import ProgressReports
from taskglass._engine.attempt.stopping import STABLE_WORKER, Stopper
from taskglass._engine.base import EARLY, Runtime
from taskglass._engine.dispatch import Dispatcher
from taskglass._engine.lifecycle.last_runs import settle_last_run
from taskglass._engine.lifecycle.lifecycle import Lifecycle
from taskglass._engine.task import Ending, Events, Failure, Task
from taskglass._engine.task.decide import Decision, Result, decide
from taskglass._engine.task.ending import timeout_failure
from taskglass._model.errors import DependencyError
from taskglass._model.masking import Masker
from taskglass._model.report.failures import describe
from taskglass._model.words import ATTEMPT_ENDINGS, EventKind, OutcomeKind

_EVENT_KINDS: Final[dict[str, EventKind]] = {
    result.value: kind for kind, result in ATTEMPT_ENDINGS.items()
}


class Conclusions:
    """What follows an attempt, for its task."""

    def __init__(
        self,
        *,
        runtime: Runtime,
        events: Events,
        dispatcher: Dispatcher,
        lifecycle: Lifecycle,
        stopper: Stopper,
        progress: ProgressReports,
    ) -> None:
        self._runtime = runtime
        self._events = events
        self._dispatcher = dispatcher
        self._lifecycle = lifecycle
        self._timing = lifecycle.timing
        self._stopper = stopper
        self._progress = progress

    def abandoned_code_ended(self, attempt: Attempt, value: Any, failure: Failure | None) -> None:
        task = attempt.task
        if not attempt.code_running and task.attempt is attempt:
            self._dispatcher.end(attempt)
            if task.outcome is not None:
                if task.stored and attempt.stop and _returned_unaware(attempt.stop, failure):
                    task.stored.end(Ending(OutcomeKind.COMPLETED, value))
                self._lifecycle.retire(task)
                task.stop_watching()
                return
            if task.retries and attempt.stop and _returned_late(attempt.stop, failure):
                self._call_off_retry(attempt, value)
            self._go_on(task, announce=not task.retries)

    def _go_on(self, task: Task, announce: bool) -> None:
        self._lifecycle.plan(task, announce)
        if task.details is not None and task.outcome is None:
            for watcher in task.watchers:
                watcher.on_attempt_end(task)

    def _note_success(self, attempt: Attempt, value: Any, now: float) -> None:
        task = attempt.task
        task.note_success(now, now - attempt.started)
        if task.policy.schedule is not None and (value is not None or task.details is not None):
            self._runtime.lock.drop_later(task.provide(value, attempt.number))

    def _call_off_retry(self, attempt: Attempt, value: Any) -> None:
        task = attempt.task
        now = self._runtime.clock.now()
        self._note_success(attempt, value, now)
        if task.policy.schedule is not None:
            self._timing.end_run(task, task.policy.schedule, now)
            self._timing.renew_deadline(task)

    def conclude(self, attempt: Attempt, value: object, failure: Failure | None) -> None:
        task = attempt.task
        now = self._runtime.clock.now()
        self._stopper.unwatch(attempt, now)
        result: Result = "succeeded" if failure is None else "failed"
        if (stop := attempt.stop) is not None:
            result, failure = _result_after_stop(
                attempt, stop, result=result, failure=failure, masker=self._runtime.masker
            )
        canceled = task.request == "cancel"
        closing = self._runtime.closing
        need_lost = stop is not None and _lost_its_need(stop, result)
        if need_lost and _runs_at_most_once(task) and not (canceled or closing):
            error = DependencyError("A task that it needs was lost, and max_retries is 0.")
            error.__context__ = failure.error if failure else None
            failure = Failure(error, describe(error, self._runtime.masker))
            result = "failed" if result == "canceled" else result
            need_lost = False
        if result == "succeeded":
            attempt.note_success()
            self._note_success(attempt, value, now)
        else:
            _note_no_success(attempt, result, failure, now)
        if task.stored is None:
            decision = decide(
                task.policy,
                result,
                failure,
                retries=task.retries,
                canceled=canceled,
                closing=closing,
                need_lost=need_lost,
            )
        else:
            decision = _decide_for_stored(task, result, failure)
        try:
            self.report(attempt, result, failure=failure, decision=decision, now=now)
        finally:
            self._dispatcher.end(attempt)
        if failure is not None:
            final = decision.step != "retry" and not need_lost
            self._tell_integrations(attempt, failure, final=final)
        if task.policy.singleton:
            self._dispatcher.gates.leader.claims.note_result(task, result, failure)
        if decision.outcome is not None:
            if task.policy.long_lived:
                settle_last_run(self._timing, task, result=result, failure=failure, now=now)
            stack = stop.stack if stop and result != "succeeded" else None
            ending = Ending(decision.outcome, value, failure=failure, stack=stack)
            self._lifecycle.record_outcome(task, ending, now)
        elif task.stored is not None:  # It waits for its retry in its queue.
            self._announce_retry(attempt, decision)
            retry_in = 0.0 if attempt.run_again else decision.delay
            ending = Ending(OutcomeKind.FAILED, failure=failure, retry_in=retry_in)
            self._lifecycle.record_outcome(task, ending, now)
        else:
            self._plan_next(attempt, decision, result, now)

    def _tell_integrations(self, attempt: Attempt, failure: Failure, *, final: bool) -> None:
        if attempt.integrations:
            first = attempt.task.streak == 1
            report = partial(report_failure, attempt.integrations, self._events, failure.error)
            self._runtime.lock.after_release(partial(report, final=final, first=first))

    def report(
        self,
        attempt: Attempt,
        result: Result,
        *,
        failure: Failure | None,
        decision: Decision | None,
        now: float,
    ) -> None:
        task = attempt.task
        error = failure.info if failure else None
        self._progress.flush(attempt)
        task.note_trace(attempt.trace)
        stop = attempt.stop
        late = result == "succeeded" and stop is not None and stop.timeout_message is not None
        if late or result in self._events.bus.wanted:
            self._events.emit(
                _EVENT_KINDS[result],
                task,
                attempt=attempt.number,
                trace=attempt.trace,
                duration=now - attempt.started,
                waited=max(attempt.started - task.due, 0.0),
                streak=task.streak,
                error=error,
                exit_code=failure.exit_code if failure else None,
                delay=decision.delay if decision and decision.step == "retry" else None,
                timeout=attempt.policy.timeout,
                stack=stop.stack if stop else None,
                detail="late" if late else None,
                attachments=attempt.attachments,
                route=ROUTINE_SUCCESS if result == "succeeded" and not late else None,
            )
        if decision is not None and decision.exhausted:
            self._events.emit(
                EventKind.RETRIES_EXHAUSTED,
                task,
                attempt=attempt.number,
                trace=attempt.trace,
                streak=task.streak,
                error=error,
                count=task.retries,
            )

    def _plan_next(self, attempt: Attempt, decision: Decision, result: Result, now: float) -> None:
        task = attempt.task
        timing = self._timing
        if task.policy.schedule is not None and decision.step == "next_run":
            timing.end_run(task, task.policy.schedule, now)
        else:
            timing.set_due(task, now + decision.delay)
        if attempt.run_again:
            timing.make_due_now(task)
        if task.streak:
            task.report_streak()
        if result == "succeeded":
            timing.renew_deadline(task)
        if retry := decision.step == "retry":
            task.set_retries(task.retries + 1)
            self._announce_retry(attempt, decision)
        self._go_on(task, announce=not retry)

    def _announce_retry(self, attempt: Attempt, decision: Decision) -> None:
        if "retry_scheduled" in self._events.bus.wanted:
            self._events.emit(
                EventKind.RETRY_SCHEDULED,
                attempt.task,
                attempt=attempt.number + 1,
                trace=attempt.trace,
                streak=attempt.task.streak,
                delay=0.0 if attempt.run_again else decision.delay,
            )


def _note_no_success(attempt: Attempt, result: Result, failure: Failure | None, now: float) -> None:
    task = attempt.task
    if task.policy.worker and now - attempt.started >= STABLE_WORKER - EARLY:
        task.end_streak()
    if failure is not None:
        task.note_error(failure.info, now, counts=result != "canceled")
        if result != "canceled":
            attempt.note_failure(failure)


def _decide_for_stored(task: Task, result: Result, failure: Failure | None) -> Decision:
    """Its retry is in its queue, so neither a shutdown nor abandoned code stands in the way."""
    canceled = task.request == "cancel"
    if result == "aborted" and failure is not None and failure.timed_out and not canceled:
        result = "timed_out"
    return decide(task.policy, result, failure, retries=task.retries, canceled=canceled)


def _lost_its_need(stop: Stop, result: Result) -> bool:
    return stop.need_lost and result in ("canceled", "aborted") and stop.timeout_message is None


def _runs_at_most_once(task: Task) -> bool:
    """A job in memory, or a singleton's tick. For a stored job, its queue sees to that."""
    policy = task.policy
    if policy.max_retries != 0 or task.stored is not None:
        return False
    return not policy.long_lived or (policy.singleton and policy.schedule is not None)


def _returned_unaware(stop: Stop, failure: Failure | None) -> bool:
    """Code that returns and never knew of its stop has done all its work."""
    return failure is None and not (stop.seen or stop.canceled)


def _returned_late(stop: Stop, failure: Failure | None) -> bool:
    return stop.timeout_message is not None and _returned_unaware(stop, failure)


def _result_after_stop(
    attempt: Attempt, stop: Stop, *, result: Result, failure: Failure | None, masker: Masker
) -> tuple[Result, Failure | None]:
    if stop.after_function and not stop.canceled and (failure is None or failure.info is not None):
        return result, failure
    if _returned_late(stop, failure) and not stop.forced:
        return "succeeded", None
    if stop.timeout_message is not None:
        failure = timeout_failure(
            stop.timeout_message,
            cause=failure,
            seen=stop.seen,
            policy=attempt.policy,
            masker=masker,
        )
        result = "timed_out"
    elif stop.canceled or stop.seen or stop.forced or (stop.need_lost and failure is not None):
        result = "canceled"
        if failure is not None and failure.info is None:  # Our own CancelledError is no error.
            failure = None
    return "aborted" if stop.forced else result, failure

"""Turns a claim into a task of the engine, and how that ended into the job's next state."""

from typing import Any, Literal, NamedTuple

from taskglass._engine.engine import Engine
from taskglass._engine.task import Ending, Failure, Task
from taskglass._engine.task.stored import StoredJob
from taskglass._model.declare.backoff import Backoff
from taskglass._model.declare.limits import checked_cost
from taskglass._model.declare.options import TaskDefaults, with_defaults
from taskglass._model.declare.policy import Policy
from taskglass._model.errors import ConfigError, ProcessDied
from taskglass._model.masking import Masker
from taskglass._model.report.events import Progress
from taskglass._model.report.failures import describe
from taskglass._model.words import OutcomeKind
from taskglass._queue import context, rows
from taskglass._queue.consumer.claims import Claim
from taskglass._queue.consumer.lease import CRASH
from taskglass._queue.registry import Registered

MAX_CRASHES = 3

_DEFAULTS = TaskDefaults(max_retries=20, backoff=Backoff.exponential(1, max=3_600))


def stored_policy(registered: Registered, engine: Engine) -> Policy:
    """What the spec leaves out comes from the supervisor's defaults, and then from the queue's."""
    policy = with_defaults(registered.policy, _DEFAULTS, ())
    return with_defaults(policy, engine.settings.defaults, engine.settings.around)


def _check_costs(policy: Policy, costs: dict[str, int]) -> None:
    """A deploy may have lowered a rate."""
    for limit in policy.limits:
        if limit.rate and limit.name in costs:
            checked_cost(limit, costs[limit.name])


class Result(NamedTuple):
    """What is saved. With no `delay` the job keeps its place, and with no `error` its last."""

    number: int
    state: Literal["completed", "failed", "canceled", "ready", "suspect", "delayed"]
    attempts: int
    retries: int
    crashes: int
    delay: float | None = None
    value: str | None = None
    error: str | None = None
    progress: str | None = None


class HeldJob:
    """From its claim until its result is saved. Making one runs user code, so hold no lock."""

    def __init__(
        self, claim: Claim, registered: Registered, policy: Policy, engine: Engine, queue: str
    ) -> None:
        self.id = str(rows.JobKey(claim.number, claim.token))
        self.claim = claim
        self.policy = policy
        self._codec = registered.codec
        self._saved_progress: Progress | None = None
        self.refusal: Failure | None = None  # Why it fails without an attempt.
        args: tuple[Any, ...] = ()
        costs = rows.read_costs(claim.costs)
        try:
            self._check_crashes()
            _check_costs(policy, costs or {})
            args = self._codec.decode_args(claim.args)
        except Exception as error:
            self.refusal = Failure(error, describe(error, engine.settings.masker))
        self._stored = StoredJob(self.id, queue, claim.attempts, claim.retries)
        self.task: Task = engine.new_stored_task(
            registered.spec,
            policy,
            args=args,
            context=context.restore(claim.context, engine.new_stored_context()),
            labels=rows.read_labels(claim.labels),
            priority=claim.priority,
            slot=claim.slot,
        )
        self.task.use_costs(costs)
        self.task.continue_stored(self._stored, claim.scheduled_at, max(claim.waited, 0.0))

    def _check_crashes(self) -> None:
        crashes = self.claim.crashes
        if crashes >= MAX_CRASHES:
            raise ProcessDied(f"Its process died {crashes} times in a row while it ran.")
        allowed = self.policy.max_retries
        if crashes and allowed is not None and self.claim.retries > allowed:
            raise ProcessDied(f"{CRASH.message} No retry is left.")

    @property
    def may_run_again(self) -> bool:
        """False for one that runs at most once, and has begun."""
        return self.policy.max_retries != 0 or self.task.attempts == self.claim.attempts

    @property
    def is_yet_to_begin(self) -> bool:
        return self.task.outcome is None and self.task.attempts == self.claim.attempts

    def take_new_progress(self) -> str | None:
        details = self.task.details
        if details is None or details.progress is self._saved_progress:
            return None
        self._saved_progress = details.progress
        return rows.write_progress(details.progress)

    def result(self, masker: Masker) -> tuple[Result, Ending]:
        """Once its code has ended: what to save, and what to announce afterwards."""
        ending = self._stored.ending
        assert ending is not None
        details = self.task.details
        result = Result(
            number=self.claim.number,
            state="failed",
            attempts=self.task.attempts,
            retries=self.claim.retries,
            crashes=0,
            error=rows.write_error(ending.failure.info if ending.failure else None),
            progress=rows.write_progress(details.progress if details else None),
        )
        if ending.completed:
            return self._with_value(result._replace(state="completed"), ending, masker), ending
        if self.task.request == "cancel":
            return result._replace(state="canceled"), ending
        if ending.retry_in is not None:
            retry = result._replace(retries=result.retries + 1, delay=ending.retry_in)
            return retry._replace(state="delayed"), ending
        has_run = self.task.attempts > self.claim.attempts
        if ending.kind in ("failed", "fatal") and (has_run or self.refusal is not None):
            return result, ending
        if self._stored.lost_lease and has_run:
            return self._charged_for_lease(result, ending, masker)
        if self.may_run_again:
            state: Any = "suspect" if self.claim.crashes else "ready"
            return result._replace(state=state, crashes=self.claim.crashes), ending
        error = InterruptedError("A shutdown or a lost need stopped it, and it runs at most once.")
        return self._failed(result, error, masker)

    def _with_value(self, result: Result, ending: Ending, masker: Masker) -> Result:
        try:
            return result._replace(value=self._codec.encode_value(ending.value))
        except ConfigError as error:
            return result._replace(error=rows.write_error(describe(error, masker)))

    def _charged_for_lease(
        self, result: Result, ending: Ending, masker: Masker
    ) -> tuple[Result, Ending]:
        """The job itself may be what keeps the database away, so this must not repeat for ever."""
        error = InterruptedError(
            "It was stopped, since its process could not renew its lease in the queue's database."
        )
        failed, last_ending = self._failed(result, error, masker)
        if self.policy.max_retries is not None and result.retries >= self.policy.max_retries:
            return failed, last_ending
        return failed._replace(state="ready", retries=result.retries + 1), ending

    def _failed(self, result: Result, error: Exception, masker: Masker) -> tuple[Result, Ending]:
        failure = Failure(error, describe(error, masker))
        ending = Ending(OutcomeKind.FAILED, failure=failure)
        return result._replace(error=rows.write_error(failure.info)), ending

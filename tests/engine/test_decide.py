"""What follows an attempt, as a table."""

import pytest

from support.bodies import ok
from taskglass import AttemptTimeout, Backoff, FatalError, TaskError, TaskSpec
from taskglass._engine.base import Clock
from taskglass._engine.task.decide import decide
from taskglass._engine.task.ending import read_failure, timeout_failure
from taskglass.exporting import Masker

DOUBLING = {"backoff": Backoff.exponential(1, jitter="none")}
SPECS = {
    "once": TaskSpec.once(ok),
    "job": TaskSpec.restartable(ok, max_retries=2, fatal_on=KeyError, **DOUBLING),
    "impatient job": TaskSpec.restartable(ok, retry_on_timeout=False, **DOUBLING),
    "strict job": TaskSpec.restartable(ok, fatal_on=AttemptTimeout),
    "io job": TaskSpec.restartable(ok, fatal_on=OSError, **DOUBLING),
    "worker": TaskSpec.worker(ok, **DOUBLING),
    "periodic": TaskSpec.periodic(ok, 5, max_retries=2, **DOUBLING),
    "last run": TaskSpec.periodic(ok, 5, max_retries=0, stop_when_exhausted=True),
}
ERROR = ValueError()
TIMEOUT = "timeout"

# The spec, the result, the error, retries used, what else is true; then the step and its detail.
TABLE = [
    ("once", "succeeded", None, 0, "", "finish completed"),
    ("once", "succeeded", None, 0, "closing", "finish completed"),
    ("once", "failed", ERROR, 0, "", "finish failed"),
    ("once", "failed", SystemExit(1), 0, "", "finish fatal"),
    ("once", "timed_out", TIMEOUT, 0, "", "finish failed"),
    ("once", "canceled", None, 0, "", "finish canceled"),
    ("once", "canceled", FatalError(), 0, "", "finish canceled"),
    ("once", "aborted", None, 0, "", "finish force_aborted"),
    ("job", "failed", ERROR, 0, "", "retry 1"),
    ("job", "failed", ERROR, 1, "", "retry 2"),
    ("job", "failed", ERROR, 2, "", "finish failed exhausted"),
    ("job", "failed", ERROR, 0, "closing", "finish failed"),
    ("job", "failed", KeyError(), 0, "", "finish fatal"),
    ("job", "failed", KeyError(), 0, "closing", "finish fatal"),
    ("job", "failed", ExceptionGroup("", [ERROR, KeyError()]), 0, "", "finish fatal"),
    ("job", "failed", TaskError(retry_after=7), 0, "", "retry 7"),
    ("job", "failed", TaskError(retry_after=7), 2, "", "finish failed exhausted"),
    ("job", "failed", TaskError(retry_after=float("nan")), 0, "", "retry 1"),
    ("job", "timed_out", TIMEOUT, 0, "", "retry 1"),
    ("job", "timed_out", TIMEOUT, 0, "canceled", "finish canceled"),
    ("job", "aborted", TIMEOUT, 0, "", "finish force_aborted"),
    ("impatient job", "timed_out", TIMEOUT, 0, "", "finish failed"),
    ("impatient job", "failed", ERROR, 9, "", "retry 30"),
    ("strict job", "timed_out", TIMEOUT, 0, "", "finish fatal"),
    ("io job", "timed_out", TIMEOUT, 0, "", "retry 1"),
    ("worker", "succeeded", None, 3, "", "restart 1"),
    ("worker", "succeeded", None, 0, "closing", "finish canceled"),
    ("worker", "canceled", FatalError(), 0, "", "restart 1"),
    ("worker", "canceled", None, 0, "canceled", "finish canceled"),
    ("worker", "failed", ERROR, 3, "", "retry 8"),
    ("worker", "failed", ERROR, 0, "closing", "finish canceled"),
    ("worker", "failed", FatalError(), 0, "", "finish fatal"),
    ("worker", "aborted", None, 0, "", "restart 1"),
    ("worker", "aborted", TIMEOUT, 1, "", "retry 2"),
    ("worker", "aborted", None, 0, "canceled", "finish force_aborted"),
    ("worker", "aborted", None, 0, "closing", "finish force_aborted"),
    ("periodic", "succeeded", None, 1, "", "next_run"),
    ("periodic", "canceled", None, 0, "", "next_run"),
    ("periodic", "failed", ERROR, 1, "", "retry 2"),
    ("periodic", "failed", ERROR, 2, "", "next_run exhausted"),
    ("once", "canceled", ERROR, 0, "need lost", "restart"),
    ("worker", "aborted", None, 1, "need lost", "restart"),
    ("periodic", "canceled", None, 0, "need lost", "restart"),
    ("job", "canceled", None, 0, "need lost, canceled", "finish canceled"),
    ("job", "canceled", None, 0, "need lost, closing", "finish canceled"),
    ("last run", "failed", ERROR, 0, "", "finish failed exhausted"),
]


@pytest.mark.parametrize(("spec", "result", "error", "retries", "also", "expected"), TABLE)
def test_decide(spec, result, error, retries, also, expected):
    policy = SPECS[spec]._policy
    if error is TIMEOUT:
        failure = timeout_failure("", cause=None, seen=True, policy=policy, masker=Masker())
    else:
        failure = error and read_failure(error, policy, Masker(), Clock())
    canceled, closing, lost = (word in also for word in ("canceled", "closing", "need lost"))
    decision = decide(
        policy,
        result,
        failure,
        retries=retries,
        canceled=canceled,
        closing=closing,
        need_lost=lost,
    )
    delay = decision.delay and f"{decision.delay:g}"
    exhausted = decision.exhausted and "exhausted"
    assert " ".join(filter(None, [decision.step, decision.outcome, delay, exhausted])) == expected

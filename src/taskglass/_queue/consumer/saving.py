"""What a process writes about its own jobs. Each statement checks that they are still its own."""

from collections.abc import Iterable, Mapping

from taskglass._queue.consumer.jobs import Result
from taskglass._queue.database.statements import listed
from taskglass._queue.store import Store

# A finished job keeps its owner, so this may be repeated if its answer was lost.
_IS_OVER = "(saved.state IN ('completed', 'failed', 'canceled') OR request = 'cancel')"
_SAVE = f"""
    UPDATE taskglass_jobs SET
        state = CASE
            WHEN request = 'cancel' AND saved.state NOT IN ('completed', 'failed') THEN 'canceled'
            ELSE saved.state
        END,
        finished_at = CASE WHEN {_IS_OVER} THEN {{now}} END,
        owner = CASE WHEN {_IS_OVER} THEN owner END,
        request = CASE WHEN {_IS_OVER} THEN request END,
        due = coalesce({{now}} + saved.delay, due),
        attempts = saved.attempts,
        retries = saved.retries,
        crashes = saved.crashes,
        value = saved.value,
        progress = saved.progress,
        error = CASE
            WHEN saved.state = 'completed' THEN saved.error
            ELSE coalesce(saved.error, taskglass_jobs.error)
        END
    FROM {{rows :results AS saved(
        number bigint, state text, attempts bigint, retries bigint, crashes bigint,
        delay double precision, value text, error text, progress text
    )}}
    WHERE taskglass_jobs.number = saved.number AND owner = :owner
    RETURNING taskglass_jobs.number, taskglass_jobs.state"""

_SAVE_PROGRESS = """
    UPDATE taskglass_jobs SET progress = reported.progress
    FROM {rows :reports AS reported(number bigint, progress text)}
    WHERE taskglass_jobs.number = reported.number AND owner = :owner"""

_OWN_JOBS = """
    SELECT number, request FROM taskglass_jobs
    WHERE queue = :queue AND state = 'running' AND owner = :owner"""

_LISTED = "{is_listed} AND owner = :owner"
_UNDO_CLAIMS = f"""
    UPDATE taskglass_jobs SET
        state = CASE
            WHEN request = 'cancel' THEN 'canceled'
            WHEN crashes > 0 THEN 'suspect'
            ELSE 'ready'
        END,
        finished_at = CASE WHEN request = 'cancel' THEN {{now}} END,
        attempts = attempts - 1,
        owner = NULL,
        request = NULL
    WHERE {_LISTED}"""
_RETURN_AT_EXIT = f"UPDATE taskglass_jobs SET request = coalesce(request, 'return') WHERE {_LISTED}"


def save(store: Store, owner: str, results: Iterable[Result]) -> dict[int, str]:
    """Returns the state of each job that was saved. Rows are locked in the order of numbers."""
    rows = [
        {field: value for field, value in result._asdict().items() if value is not None}
        for result in sorted(results)
    ]
    return dict(store.run(_SAVE, owner=owner, results=rows))


def save_progress(store: Store, owner: str, progress: Mapping[int, str]) -> None:
    reports = [{"number": number, "progress": text} for number, text in sorted(progress.items())]
    store.run(_SAVE_PROGRESS, owner=owner, reports=reports)


def own_jobs(store: Store, owner: str) -> dict[int, str | None]:
    """Those that the database says it has, with what is requested of each."""
    return dict(store.run(_OWN_JOBS, owner=owner))


def undo_claims(store: Store, owner: str, numbers: Iterable[int]) -> None:
    """Give back jobs that never started here."""
    store.run(_UNDO_CLAIMS, owner=owner, jobs=listed(numbers))


def return_at_exit(store: Store, owner: str, numbers: Iterable[int]) -> None:
    """Their code runs on, so they stay ours. If the lease ends first, it costs them nothing."""
    store.run(_RETURN_AT_EXIT, owner=owner, jobs=listed(numbers))

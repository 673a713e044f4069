"""What single features promise, beside the numbered invariants."""

from collections import Counter

from model.bodies import PASSWORD, RETRY_AFTER, UNAWARE_FOR
from model.plans import PATIENCE
from support.bodies import now
from taskglass import ATTEMPT_ENDINGS

KILL_AFTER_TIMEOUT = 1
FAILING_NAME = "doomed"
FAILING_STREAK = 20
# Any other is a mistake in a body, which would then test nothing.
EXPECTED_ERRORS = {
    *("ValueError", "FatalError", "TaskError", "ProcessDied", "AttemptTimeout", "DeadlockError"),
    *("DependencyError", "ExceptionGroup", "CancelledError"),
    "RuntimeError",  # Of a coroutine that survives `close()`.
}


def check_story(world, task_id, story):
    drawn = world.specs[task_id]
    for event in story:
        assert (event.labels or {}) == drawn.options.get("labels", {}), event
        assert not event.error or PASSWORD not in event.error.message + event.error.traceback
    asked = [(event.kind, event.requested_by) for event in story if event.requested_by]
    assert Counter(asked) == Counter(world.requests[task_id]), story
    _check_slowness(drawn, story)
    for place, event in enumerate(story):
        if event.kind in ATTEMPT_ENDINGS:
            assert not event.error or event.error.type in EXPECTED_ERRORS, event.error.traceback
            step = _step_of(drawn, event)
            if step in ("unaware", "stuck") and _was_left_alone(world, drawn, story[:place], event):
                _check_unaware_code(world, drawn, step, event)
            elif step == "crash" and event.kind == "attempt_failed":
                assert (event.error.type, event.exit_code) == ("ProcessDied", -9), event
            elif step == "throttled" and event.kind == "attempt_failed":
                assert event.delay is None or event.delay >= RETRY_AFTER, event
            if drawn.run_in == "process" and event.timeout:
                assert event.duration <= event.timeout + KILL_AFTER_TIMEOUT + 0.001, event


def _step_of(drawn, event):
    return drawn.steps[(event.attempt - 1) % len(drawn.steps)]


def _was_left_alone(world, drawn, earlier, ending):
    """Whether nothing but its timeout can have told the attempt to stop."""
    by_others = {"needs", "singleton"} & drawn.options.keys()
    canceled = any(event.kind == "cancel_requested" for event in earlier)
    return not (by_others or canceled) and ending.seq < world.shutdown_event.seq


def _check_unaware_code(world, drawn, step, ending):
    """It succeeds, if late, unless it is first abandoned or killed."""
    limit = min(filter(None, [ending.timeout, drawn.options.get("heartbeat_timeout"), 1000]))
    in_process = drawn.run_in == "process"
    cut_at = limit + (KILL_AFTER_TIMEOUT if in_process else world.options["grace"])
    takes = UNAWARE_FOR[step]
    if takes > cut_at:
        assert ending.kind == ("attempt_timed_out" if in_process else "attempt_aborted"), ending
        assert abs(ending.duration - cut_at) < 0.001, ending
    else:
        assert ending.kind == "attempt_succeeded", ending
        assert (ending.detail == "late") == (takes > limit), ending
        assert in_process or bool(ending.stack) == (takes > limit), ending


def _check_slowness(drawn, story):
    """`attempt_slow` comes inside its attempt, at most once, and neither early nor never."""
    limit = drawn.options.get("slow_after")
    running = None
    reported = False
    for event in story:
        if event.kind == "attempt_started":
            running = event.attempt
            reported = False
        elif event.kind == "attempt_slow":
            assert (event.attempt, reported) == (running, False) and drawn.mode != "worker", story
            assert event.duration >= (limit or 60) - 0.001, story
            # A thread may just have returned, and the model's `to_thread` call has none.
            no_frames = drawn.run_in == "thread" or "thread" in _step_of(drawn, event)
            assert event.stack or no_frames, event
            reported = True
        elif event.kind in ATTEMPT_ENDINGS:
            assert reported or limit is None or event.duration < limit + 0.1, story
            running = None


def check_singletons_start_only_in_a_leader(world, events):
    leads = False
    for event in events:
        if event.kind == "leadership_changed":
            leads = event.detail == "leader"
        elif event.kind == "attempt_started":
            assert leads or "singleton" not in world.specs[event.task_id].options, event


def check_priorities(world):
    """No job starts while one with a better place in the queue waits."""
    started = [
        (starts[0], added, added - world.specs[task_id].options["priority"])
        for task_id, added in world.ranked.items()
        if (starts := world.log.starts[task_id])
    ]
    for start, _, rank in started:
        for other_start, other_added, other_rank in started:
            assert not (other_added < start < other_start and other_rank < rank - 0.001), started


def check_failing_name(world):
    """It degrades health from its 20th failure in a row, for five minutes."""
    ids = [handle.id for handle in world.handles if handle.name == FAILING_NAME]
    if not (times := [at for task_id in ids for at in world.log.starts[task_id]]):
        return
    said = any(f"{FAILING_NAME} keeps failing" in each for each in world.sup.health().reasons)
    if len(times) < FAILING_STREAK or now() > max(times) + 301:
        assert not said
    elif now() < min(times) + 299:
        assert said


def check_leaving(world, events):
    """The shutdown begins only when the block's jobs have ended, and no later than all jobs."""
    left_at, jobs = world.leaving
    shutdown = world.shutdown_event
    waited = shutdown.time_ns / 1e9 - left_at
    ended = [e for e in events[: shutdown.seq] if e.kind == "task_finished"]
    if waited >= PATIENCE - 0.001 or shutdown.detail:
        return
    ended_ids = {e.task_id for e in ended}
    # The shutdown's event comes a turn after the request, which may end a schedule at once.
    gone = {e.task_id for e in ended if e.time_ns < shutdown.time_ns or e.outcome != "canceled"}
    held_slots = {
        info.slot
        for info in (handle.info() for handle in world.handles if handle.id not in gone)
        if info.slot and (info.mode.long_lived or _is_set_aside(world, info))
    }
    for job in jobs:
        is_behind = job.slot in held_slots and job.state == "queued"
        assert job.id in ended_ids or _is_set_aside(world, job) or is_behind, job
    aborted_in = {e.slot for e in events[: shutdown.seq] if e.kind == "attempt_aborted"}
    if any(job.slot in aborted_in & held_slots and job.id not in ended_ids for job in jobs):
        return  # It waited until abandoned code gave up the slot, which is no event.
    # The last to hold it has ended, or has been left paused by the end of an attempt.
    endings = [e for e in events[: shutdown.seq] if e.kind in ("task_finished", *ATTEMPT_ENDINGS)]
    latest = max([left_at, *(e.time_ns / 1e9 for e in endings)])
    assert shutdown.time_ns / 1e9 <= latest + 0.06 or world.paused or world.clock_was_set


def _is_set_aside(world, info):
    delayed = world.specs[info.id].options.get("delay") or info.id in world.resumed
    return info.id in world.paused or (delayed and not world.log.calls[info.id])


def check_undone(world, handle, last):
    """A job is undone if the shutdown kept it from completing, and only then."""
    outcome = handle.outcome
    is_job = not handle.info().mode.long_lived
    assert outcome.undone == (last.detail == "undone")
    if outcome.undone:
        assert is_job and outcome.kind not in ("completed", "fatal")
        assert handle.id not in world.canceled or handle.info().parent_id
    elif is_job and handle.info().requested != "cancel":
        assert outcome.rejection != "shutting_down"
        after_request = world.observed and last.seq > world.shutdown_event.seq
        assert not (after_request and outcome.kind in ("canceled", "force_aborted"))

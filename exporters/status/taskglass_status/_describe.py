"""Says of a task why it is where it is."""

from __future__ import annotations

from typing import Any

from taskglass import LimitStats, State, Stats, Supervisor, TaskInfo

LOOP_IS_SLOW = 0.5

_HOLDS = {
    "concurrency": "Waits for a concurrency permit",
    "threads": "Waits for a thread: max_threads are busy",
    "processes": "Waits for a child process: max_processes are busy",
    "abandoned": "Waits for abandoned code of its name to end",
    "fan-out": "Waits while too many threads wait for other tasks",
    "leader": "Waits for its claim on this run to be saved",
    "need": "Waits for {}, which it needs, to be ready",
    "rate": "Waits for the rate of limit {}",
    "pause": "Held by limit {}, which was told to retry later",
    "limit": "Waits for a place in limit {}",
    "breaker": "Held by the breaker of limit {}, until an attempt succeeds",
}


def describe(info: TaskInfo, stats: Stats) -> dict[str, Any]:
    """A task as JSON-ready data. Its traceback is left to the lists of failures and attempts."""
    error = info.last_error
    progress = info.progress
    return info._asdict() | {
        "why": why(info, stats),
        "labels": dict(info.labels),
        "progress": progress and progress._asdict() | {"fields": dict(progress.fields)},
        "last_error": error and {"type": error.type, "message": error.message},
    }


def cancel_effect(info: TaskInfo, stats: Stats) -> str | None:
    """What a cancel of this task does or does not do, beyond ending it."""
    effects = []
    if info.singleton:
        effects.append(
            "It is a singleton, and ends only in this process: another that has it goes on with it."
            " To stop it everywhere, pause it"
        )
    if (need := stats.needs.get(info.name)) and need.needed_by:
        effects.append(f"What needs it fails too: {', '.join(need.needed_by)}")
    return ". ".join(effects) or None


def family_effect(info: TaskInfo, supervisor: Supervisor) -> str | None:
    """What a cancel of this task does to its parent and its children. It visits every task."""
    effects = []
    if info.parent_id and (parent := supervisor.get(info.parent_id)):
        others = len(supervisor.tasks(parent=parent)) - 1
        also = f", and its {others:,} other active child(ren) are canceled" if others > 0 else ""
        effects.append(
            f"Unless its block has fail_fast=False, the attempt of its parent {parent.name} fails"
            + also
        )
    if info.started_at and (children := len(supervisor.tasks(parent=info.id))):
        effects.append(f"Its {children:,} active child(ren) are canceled too")
    return ". ".join(effects) or None


def _is_open_for(info: TaskInfo, stats: LimitStats | None) -> bool:
    """A closed breaker holds tasks too, until its first success."""
    return stats is not None and info.labels.get(stats.limit.by or "", "") in stats.open_values


def why(info: TaskInfo, stats: Stats) -> str:
    """Its state in words."""
    kind, _, holder = (info.held_by or "").partition(":")
    match info.state:
        case State.FINISHED:
            return f"Ended as {info.outcome}" + (f": {info.rejection}" if info.rejection else "")
        case State.RUNNING:
            pausing = info.requested == "pause" and info.mode != "once"
            return f"On attempt {info.attempts}" + (", and paused for any next" if pausing else "")
        case State.STOPPING:
            return "Told to stop, and has not yet"
        case State.ABANDONED:
            return "Ignored a stop; its code still runs"
        case State.QUEUED:
            return f"Waits for slot {info.slot}"
        case State.READY if kind == "breaker" and _is_open_for(info, stats.limits.get(holder)):
            return f"Held by the open breaker of limit {holder}"
        case State.READY if kind in _HOLDS:
            return _HOLDS[kind].format(holder)
        case State.READY if info.held_by:
            return f"Held by {info.held_by}"
        case State.READY if stats.loop_lag >= LOOP_IS_SLOW:
            return "Waits for its turn, and the event loop is slow"
        case State.READY:
            return "Waits for its turn"
        case State.BACKOFF if info.streak:
            return "Failed once" if info.streak == 1 else f"Failed {info.streak} times in a row"
        case State.BACKOFF:
            return "Ended, and will start again"
        case State.PAUSED:
            return "Paused until it is resumed"
        case State.STANDBY:
            return "Runs in another process, or waits for its record"
    if info.schedule is None:
        return "Delayed"
    schedule = f"by cron {info.schedule}" if info.mode == "cron" else info.schedule
    return f"Failed its last run; runs {schedule}" if info.streak else f"Runs {schedule}"

"""The dashboard of one task name."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from generator.layout import page
from generator.overview import by_cause, by_state, work_done
from generator.panels import Panel, graph, histogram_heatmap, number, quantile, rate, top_graph

_SINCE_SUCCESS = "time() - max(taskglass_last_success_timestamp_seconds)"
_DEADLINE = "taskglass_success_deadline_timestamp_seconds"


def build() -> Dashboard:
    """The task dashboard."""
    return page(
        "task",
        "Task",
        "One task name's outcomes, errors, retries, timing and freshness.",
        {
            "Now": [_key_figures()],
            "Outcomes": [_outcomes(), _retries_and_rejections()],
            "Duration and wait": [
                _timing("Duration", "How long attempts run.", "taskglass_attempt_duration_seconds"),
                _timing("Wait", "From due to started.", "taskglass_attempt_wait_seconds"),
            ],
            "Active tasks": [[by_state(), by_cause()]],
            "Streak and freshness": [_freshness()],
        },
        one_task=True,
    )


def _key_figures() -> list[Panel]:
    return [
        *work_done(),
        number(
            "Failure streak",
            "The most failures in a row of any active task of this name.",
            "max(taskglass_failure_streak)",
            colors={1: "orange", 3: "red"},
        ),
        number(
            "Since last success",
            "In the process where it succeeded last. A restart forgets it.",
            _SINCE_SUCCESS,
            "s",
            no_value="none reported",
        ),
        number(
            "Overdue by",
            "How far a schedule is past its deadline for a success. None for jobs and workers, and"
            " while paused or standing by.",
            f"clamp_min(max(timestamp({_DEADLINE}) - {_DEADLINE}), 0)",
            "s",
            colors={0.001: "red"},
        ),
        number(
            "Dead",
            "Long-lived tasks of this name that ended by failure and were not added again.",
            "sum(taskglass_tasks_dead)",
            colors={1: "red"},
        ),
    ]


def _per_second(title: str, description: str, counter: str, label: str) -> Panel:
    return graph(
        title, description, {f"{{{{{label}}}}}": rate(counter, label)}, "ops", stacked=True
    )


def _outcomes() -> list[Panel]:
    return [
        _per_second(
            "Attempts by result", "How attempts end.", "taskglass_attempts_total", "result"
        ),
        _per_second(
            "Tasks by outcome",
            "How tasks end, after all their retries.",
            "taskglass_tasks_finished_total",
            "outcome",
        ),
        _per_second(
            "Errors by type",
            "The class of each exception.",
            "taskglass_errors_total",
            "error_type",
        ),
    ]


def _retries_and_rejections() -> list[Panel]:
    return [
        graph(
            "Retries and missed runs",
            "Retries that were scheduled, and ticks that a late schedule skipped.",
            {
                "retries": rate("taskglass_retries_total"),
                "missed runs": rate("taskglass_runs_missed_total"),
            },
            "ops",
        ),
        _per_second(
            "Rejections by reason",
            "Submissions that never ran. queue_full and shutting_down are lost work; the rest is"
            " what the slot's policy asks for.",
            "taskglass_tasks_rejected_total",
            "reason",
        ),
        graph(
            "Slow attempts",
            "Attempts that pass their slow_after. The log has the stack.",
            {"slow": rate("taskglass_attempts_slow_total")},
            "ops",
        ),
    ]


def _timing(title: str, description: str, histogram: str) -> list[Panel]:
    description += " Each dot is a sampled attempt, and opens its trace."
    quantiles = {f"p{percent}": quantile(percent / 100, histogram) for percent in (99, 95, 50)}
    return [
        graph(f"{title} quantiles", description, quantiles, "s", exemplars=True),
        histogram_heatmap(f"{title} heatmap", description, histogram),
    ]


def _freshness() -> list[Panel]:
    return [
        top_graph(
            "Streak by instance",
            "Failures in a row. One line above the rest points at a host rather than the code.",
            "instance",
            "max by (instance) (taskglass_failure_streak)",
            "short",
        ),
        graph(
            "Ages",
            "A line that only climbs is work that has stopped.",
            {
                "last success": _SINCE_SUCCESS,
                "oldest attempt": "time() - min(taskglass_oldest_attempt_start_timestamp_seconds)",
                "last heartbeat": "time() - min(taskglass_last_heartbeat_timestamp_seconds)",
                "longest wait": "time() - min(taskglass_oldest_waiting_timestamp_seconds)",
            },
            "s",
        ),
    ]

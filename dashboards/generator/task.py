"""The dashboard of one task name."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from generator.layout import page
from generator.overview import by_cause, by_state, work_done
from generator.panels import (
    Panel,
    graph,
    histogram_heatmap,
    legend_of,
    number,
    quantile,
    rate,
    top_graph,
)

_SINCE_SUCCESS = "time() - max(taskglass_last_success_timestamp_seconds)"
_DEADLINE = "taskglass_success_deadline_timestamp_seconds"


def build() -> Dashboard:
    """The task dashboard."""
    return page(
        uid="task",
        title="Task",
        description="One task name's outcomes, errors, retries, timing and freshness.",
        sections={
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
            title="Failure streak",
            description="The most failures in a row of any active task of this name.",
            expression="max(taskglass_failure_streak)",
            colors={1: "orange", 3: "red"},
        ),
        number(
            title="Since last success",
            description="In the process where it succeeded last. A restart forgets it.",
            expression=_SINCE_SUCCESS,
            unit="s",
            no_value="none reported",
        ),
        number(
            title="Overdue by",
            description="How far a schedule is past its deadline for a success. None for jobs and"
            " workers, and while paused or standing by.",
            expression=f"clamp_min(max(timestamp({_DEADLINE}) - {_DEADLINE}), 0)",
            unit="s",
            colors={0.001: "red"},
        ),
        number(
            title="Dead",
            description="Long-lived tasks of this name that ended by failure and were not added"
            " again.",
            expression="sum(taskglass_tasks_dead)",
            colors={1: "red"},
        ),
    ]


def _per_second(title: str, description: str, counter: str, label: str) -> Panel:
    return graph(
        title=title,
        description=description,
        lines={legend_of(label): rate(counter, label)},
        unit="ops",
        stacked=True,
    )


def _outcomes() -> list[Panel]:
    return [
        _per_second(
            title="Attempts by result",
            description="How attempts end.",
            counter="taskglass_attempts_total",
            label="result",
        ),
        _per_second(
            title="Tasks by outcome",
            description="How tasks end, after all their retries.",
            counter="taskglass_tasks_finished_total",
            label="outcome",
        ),
        _per_second(
            title="Errors by type",
            description="The class of each exception.",
            counter="taskglass_errors_total",
            label="error_type",
        ),
    ]


def _retries_and_rejections() -> list[Panel]:
    return [
        graph(
            title="Retries and missed runs",
            description="Retries that were scheduled, and ticks that a late schedule skipped.",
            lines={
                "retries": rate("taskglass_retries_total"),
                "missed runs": rate("taskglass_runs_missed_total"),
            },
            unit="ops",
        ),
        _per_second(
            title="Rejections by reason",
            description="Submissions that never ran. queue_full and shutting_down are lost work;"
            " the rest is what the slot's policy asks for.",
            counter="taskglass_tasks_rejected_total",
            label="reason",
        ),
        graph(
            title="Slow attempts",
            description="Attempts that pass their slow_after. The log has the stack.",
            lines={"slow": rate("taskglass_attempts_slow_total")},
            unit="ops",
        ),
    ]


def _timing(title: str, description: str, histogram: str) -> list[Panel]:
    description += " Each dot is a sampled attempt, and opens its trace."
    quantiles = {f"p{percent}": quantile(percent / 100, histogram) for percent in (99, 95, 50)}
    return [
        graph(
            title=f"{title} quantiles",
            description=description,
            lines=quantiles,
            unit="s",
            exemplars=True,
        ),
        histogram_heatmap(f"{title} heatmap", description, histogram),
    ]


def _freshness() -> list[Panel]:
    return [
        top_graph(
            title="Streak by instance",
            description="Failures in a row. One line above the rest points at a host rather than"
            " the code.",
            label="instance",
            expression="max by (instance) (taskglass_failure_streak)",
            unit="short",
        ),
        graph(
            title="Ages",
            description="A line that only climbs is work that has stopped.",
            lines={
                "last success": _SINCE_SUCCESS,
                "oldest attempt": "time() - min(taskglass_oldest_attempt_start_timestamp_seconds)",
                "last heartbeat": "time() - min(taskglass_last_heartbeat_timestamp_seconds)",
                "longest wait": "time() - min(taskglass_oldest_waiting_timestamp_seconds)",
            },
            unit="s",
        ),
    ]

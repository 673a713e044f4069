"""The dashboard to open first: is anything wrong, and with which task?"""

import textwrap

from grafana_foundation_sdk.models.dashboard import Dashboard

from generator.alerts import ABSENT, ALERTS, FAILED, JUDGED
from generator.layout import page
from generator.panels import Panel, graph, in_range, number, quantile, rate, table, top_graph
from taskglass_dashboards import SERVICE_LABELS

_FAILURES = f"taskglass_attempts_total{{{FAILED}}}"
_ATTEMPTS = f"taskglass_attempts_total{{{JUDGED}}}"


def build() -> Dashboard:
    """The overview."""
    return page(
        "overview",
        "Overview",
        "The health, throughput, errors, latency and saturation of all background work.",
        {
            "Now": [_key_figures(), [_attention()]],
            "Throughput and errors": [_traffic()],
            "Latency": [_latency()],
            "Saturation": [_saturation()],
            "Held back": [_holds()],
        },
    )


def work_done() -> list[Panel]:
    """Two key figures that the task dashboard shows too."""
    return [
        number(
            "Attempts",
            "Attempts that ended in the time range.",
            f"round({in_range('taskglass_attempts_total')})",
        ),
        number(
            "Error ratio",
            "The share of attempts that failed, timed out or were aborted in the time range."
            " Canceled attempts are left out.",
            f"{in_range(_FAILURES)} / ({in_range(_ATTEMPTS)} > 0)",
            "percentunit",
            colors={0.05: "orange", 0.25: "red"},
        ),
    ]


def by_state() -> Panel:
    """A graph that the task dashboard shows too."""
    return graph(
        "Active tasks by state",
        "Queued tasks wait for a slot; ready ones are held back, or about to start.",
        {"{{state}}": "sum by (state) (taskglass_tasks)"},
        "short",
        stacked=True,
    )


def by_cause() -> Panel:
    """A graph that the task dashboard shows too."""
    return top_graph(
        "Held tasks by cause",
        "Ready tasks that cannot start, by the permit, pool, need, rate, limit or breaker that"
        " holds them.",
        "held_by",
        "sum by (held_by) (taskglass_tasks_held)",
        "short",
    )


def _key_figures() -> list[Panel]:
    return [
        number(
            "Health",
            "The worst status of any supervisor. Its status page gives the reasons. One that"
            " reported in the last 6 hours and has vanished counts as down.",
            f"2 * group({textwrap.dedent(ABSENT)}\n)"  # The first that has a value wins.
            '\nor 2 * group(taskglass_health{status="down"} > 0)'
            '\nor group(taskglass_health{status="degraded"} > 0)'
            '\nor 0 * group(taskglass_health{status="ok"} > 0)',
            "none",
            colors={1: "orange", 2: "red"},
            names={0: "ok", 1: "degraded", 2: "down"},
            no_value_color="red",
        ),
        *work_done(),
        number(
            "Running",
            "Tasks with an attempt under way, workers included.",
            'sum(taskglass_tasks{state=~"running|stopping"})',
        ),
        number(
            "Waiting",
            "Tasks that wait for a slot, or are held back.",
            'sum(taskglass_tasks{state=~"queued|ready"})',
        ),
        number(
            "Failing",
            "Active tasks whose last attempt failed.",
            "sum(taskglass_tasks_failing)",
            colors={1: "orange"},
        ),
    ]


def _attention() -> Panel:
    def row(expression: str, problem: str) -> str:
        return f'label_replace({expression}, "problem", "{problem}", "", "")'

    problems = "\nor\n".join(row(alert.promql, alert.problem) for alert in ALERTS if alert.problem)
    # All is well only if a supervisor says so: an empty table would also stand for a failed query.
    well = row("group(taskglass_health > 0)", "No task needs attention.")
    silent = row("vector(1)", "No data: no supervisor reports.")
    return table(
        "Tasks that need attention",
        "Each task or supervisor for which an alert's condition holds now, before the alert has"
        " waited to fire. Click a task to open it.",
        f"({problems})\nor on () {well}\nor on () {silent}",
        ["task", "limit", "problem", "supervisor", *SERVICE_LABELS],
    )


def _traffic() -> list[Panel]:
    return [
        top_graph(
            "Attempts by task",
            "Attempts that end each second. A healthy worker's attempt never ends.",
            "task",
            rate("taskglass_attempts_total", "task"),
            "ops",
        ),
        graph(
            "Tasks by outcome",
            "Tasks that end each second, after all their retries.",
            {"{{outcome}}": rate("taskglass_tasks_finished_total", "outcome")},
            "ops",
            stacked=True,
        ),
        top_graph(
            "Error ratio by task",
            "The share of each task's attempts that fail, time out or are aborted.",
            "task",
            f"{rate(_FAILURES, 'task')} / ({rate(_ATTEMPTS, 'task')} > 0)",
            "percentunit",
        ),
    ]


def _latency() -> list[Panel]:
    percentiles = [
        top_graph(
            f"{title}, 95th percentile",
            description,
            "task",
            quantile(0.95, histogram, "le, task"),
            "s",
        )
        for title, description, histogram in (
            ("Duration", "How long attempts run.", "taskglass_attempt_duration_seconds"),
            ("Wait", "From when an attempt is due to its start.", "taskglass_attempt_wait_seconds"),
        )
    ]
    slow = top_graph(
        "Slow attempts",
        "Attempts that pass their slow_after, by default ten times the usual duration. The log has"
        " the stack.",
        "task",
        f"{rate('taskglass_attempts_slow_total', 'task')} > 0",
        "ops",
    )
    return [*percentiles, slow]


def _saturation() -> list[Panel]:
    return [
        by_state(),
        graph(
            "Permits",
            "Running attempts against max_concurrent, where it is set. Workers need no permit.",
            {
                "in use": 'sum(taskglass_tasks{state=~"running|stopping"} and ignoring (state)'
                " taskglass_oldest_attempt_start_timestamp_seconds) or 0 * sum(taskglass_health)",
                "limit": "sum(taskglass_concurrency_limit)",
            },
            "short",
        ),
        top_graph(
            "Longest wait",
            "How long the task at the head of the line has been due. Empty when nothing waits.",
            "task",
            "time() - min by (task) (taskglass_oldest_waiting_timestamp_seconds)",
            "s",
        ),
    ]


def _holds() -> list[Panel]:
    return [
        by_cause(),
        top_graph(
            "Open breakers",
            "Open or probing, in all processes. A limit with by= has one for each label value.",
            "limit",
            "sum by (limit) (taskglass_breakers_open)",
            "short",
        ),
        top_graph(
            "Needs that are not ready",
            "The processes in which a needed task is not ready, so that its dependents wait.",
            "task",
            "sum by (task) (taskglass_needs_unready)",
            "short",
        ),
    ]

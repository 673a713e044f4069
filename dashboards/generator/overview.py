"""The dashboard to open first: is anything wrong, and with which task?"""

import textwrap

from grafana_foundation_sdk.models.dashboard import Dashboard

from generator import stored
from generator.alerts import ABSENT, ALERTS, FAILED, JUDGED
from generator.layout import page
from generator.panels import Panel, graph, in_range, number, quantile, rate, table, top_graph
from taskglass_metrics.labels import SERVICE_LABELS

_FAILURES = f"taskglass_attempts_total{{{FAILED}}}"
_ATTEMPTS = f"taskglass_attempts_total{{{JUDGED}}}"
# With no `job` or `app`, so that a web service and its workers show their shared queue once.
_STORED_NAME = (
    "queue, task, state, cluster, namespace, k8s_cluster_name, k8s_namespace_name,"
    " deployment_environment_name, deployment_environment"
)


def build() -> Dashboard:
    """The overview."""
    return page(
        uid="overview",
        title="Overview",
        description="The health, throughput, errors, latency and saturation of all background"
        " work.",
        sections={
            "Now": [_key_figures(), [_attention()]],
            "Throughput and errors": [_traffic()],
            "Latency": [_latency()],
            "Saturation": [_saturation()],
            "Held back": [_holds()],
            "Stored jobs": [_stored_figures(), _stored_by_name(), _stored_service()],
        },
    )


def work_done() -> list[Panel]:
    """Two key figures that the task dashboard shows too."""
    return [
        number(
            title="Attempts",
            description="Attempts that ended in the time range.",
            expression=f"round({in_range('taskglass_attempts_total')})",
        ),
        number(
            title="Error ratio",
            description="The share of attempts that failed, timed out or were aborted in the time"
            " range. Canceled attempts are left out.",
            expression=f"{in_range(_FAILURES)} / ({in_range(_ATTEMPTS)} > 0)",
            unit="percentunit",
            colors={0.05: "orange", 0.25: "red"},
        ),
    ]


def by_state() -> Panel:
    """A graph that the task dashboard shows too."""
    return graph(
        title="Active tasks by state",
        description="Queued tasks wait for a slot; ready ones are held back, or about to start.",
        lines={"{{state}}": "sum by (state) (taskglass_tasks)"},
        unit="short",
        stacked=True,
    )


def by_cause() -> Panel:
    """A graph that the task dashboard shows too."""
    return top_graph(
        title="Held tasks by cause",
        description="Ready tasks that cannot start, by the permit, pool, need, rate, limit or"
        " breaker that holds them.",
        label="held_by",
        expression="sum by (held_by) (taskglass_tasks_held)",
        unit="short",
    )


def _key_figures() -> list[Panel]:
    return [
        number(
            title="Health",
            description="The worst status of any supervisor. Its status page gives the reasons. One"
            " that reported in the last 6 hours and has vanished counts as down.",
            expression=f"2 * group({textwrap.dedent(ABSENT)}\n)"  # The first that has a value wins.
            '\nor 2 * group(taskglass_health{status="down"} > 0)'
            '\nor group(taskglass_health{status="degraded"} > 0)'
            '\nor 0 * group(taskglass_health{status="ok"} > 0)',
            unit="none",
            colors={1: "orange", 2: "red"},
            names={0: "ok", 1: "degraded", 2: "down"},
            no_value_color="red",
        ),
        *work_done(),
        number(
            title="Running",
            description="Tasks with an attempt under way, workers included.",
            expression='sum(taskglass_tasks{state=~"running|stopping"})',
        ),
        number(
            title="Waiting",
            description="Tasks that wait for a slot, or are held back.",
            expression='sum(taskglass_tasks{state=~"queued|ready"})',
        ),
        number(
            title="Failing",
            description="Active tasks whose last attempt failed.",
            expression="sum(taskglass_tasks_failing)",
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
        title="Tasks that need attention",
        description="Each task or supervisor for which an alert's condition holds now, before the"
        " alert has waited to fire. Click a task to open it.",
        expression=f"({problems})\nor on () {well}\nor on () {silent}",
        columns=["task", "limit", "problem", "supervisor", *SERVICE_LABELS],
    )


def _traffic() -> list[Panel]:
    return [
        top_graph(
            title="Attempts by task",
            description="Attempts that end each second. A healthy worker's attempt never ends.",
            label="task",
            expression=rate("taskglass_attempts_total", "task"),
            unit="ops",
        ),
        graph(
            title="Tasks by outcome",
            description="Tasks that end each second, after all their retries.",
            lines={"{{outcome}}": rate("taskglass_tasks_finished_total", "outcome")},
            unit="ops",
            stacked=True,
        ),
        top_graph(
            title="Error ratio by task",
            description="The share of each task's attempts that fail, time out or are aborted.",
            label="task",
            expression=f"{rate(_FAILURES, 'task')} / ({rate(_ATTEMPTS, 'task')} > 0)",
            unit="percentunit",
        ),
    ]


def _latency() -> list[Panel]:
    percentiles = [
        top_graph(
            title=f"{title}, 95th percentile",
            description=description,
            label="task",
            expression=quantile(0.95, histogram, "le, task"),
            unit="s",
        )
        for title, description, histogram in (
            ("Duration", "How long attempts run.", "taskglass_attempt_duration_seconds"),
            ("Wait", "From when an attempt is due to its start.", "taskglass_attempt_wait_seconds"),
        )
    ]
    slow = top_graph(
        title="Slow attempts",
        description="Attempts that pass their slow_after, by default ten times the usual duration."
        " The log has the stack.",
        label="task",
        expression=f"{rate('taskglass_attempts_slow_total', 'task')} > 0",
        unit="ops",
    )
    return [*percentiles, slow]


def _saturation() -> list[Panel]:
    return [
        by_state(),
        graph(
            title="Permits",
            description="Running attempts against max_concurrent, where it is set. Workers need no"
            " permit.",
            lines={
                "in use": 'sum(taskglass_tasks{state=~"running|stopping"} and ignoring (state)'
                " taskglass_oldest_attempt_start_timestamp_seconds) or 0 * sum(taskglass_health)",
                "limit": "sum(taskglass_concurrency_limit)",
            },
            unit="short",
        ),
        top_graph(
            title="Longest wait",
            description="How long the task at the head of the line has been due. Empty when nothing"
            " waits.",
            label="task",
            expression="time() - min by (task) (taskglass_oldest_waiting_timestamp_seconds)",
            unit="s",
        ),
    ]


def _holds() -> list[Panel]:
    return [
        by_cause(),
        top_graph(
            title="Open breakers",
            description="Open or probing, in all processes. A limit with by= has one for each label"
            " value.",
            label="limit",
            expression="sum by (limit) (taskglass_breakers_open)",
            unit="short",
        ),
        top_graph(
            title="Paused limits",
            description="Paused by a retry_after. A limit with by= counts once for each label"
            " value.",
            label="limit",
            expression="sum by (limit) (taskglass_limits_paused)",
            unit="short",
        ),
        top_graph(
            title="Needs that are not ready",
            description="The processes in which a needed task is not ready, so that its dependents"
            " wait.",
            label="task",
            expression="sum by (task) (taskglass_needs_unready)",
            unit="short",
        ),
    ]


def _stored(series: str) -> str:
    return stored.latest(series, _STORED_NAME)


def _stored_figures() -> list[Panel]:
    return [
        number(
            title="Queue's database",
            description="Whether it answers every process that has a JobQueue.",
            expression=f"1 - min({stored.REACHABLE})",
            colors={1: "red"},
            names={0: "reachable", 1: "out of reach"},
            no_value="no queue",
        ),
        number(
            title="Stored jobs due",
            description="Due and not started, in the whole service.",
            expression=f"sum({_stored(stored.jobs('due'))})",
        ),
        number(
            title="Oldest due job",
            description="How long the stored job that has waited longest has been due.",
            expression=f"max({_stored(stored.WAIT)})",
            unit="s",
            colors={60: "orange", 300: "red"},
        ),
        number(
            title="Gave up",
            description="Failed jobs that are still kept. `taskglass queue retry` runs them again.",
            expression=f"sum({_stored(stored.jobs('failed'))})",
            colors={1: "orange"},
        ),
    ]


def _stored_by_name() -> list[Panel]:
    return [
        top_graph(
            title="Backlog by name",
            description="Stored jobs that are due and have not started.",
            label="task",
            expression=f"sum by (task) ({_stored(stored.jobs('due'))})",
            unit="short",
        ),
        top_graph(
            title="Age of the backlog",
            description="How long the oldest due job of each name has waited.",
            label="task",
            expression=f"max by (task) ({_stored(stored.WAIT)})",
            unit="s",
        ),
        top_graph(
            title="Gave up, by name",
            description="Failed jobs that are still kept.",
            label="task",
            expression=f"sum by (task) ({_stored(stored.jobs('failed'))})",
            unit="short",
        ),
    ]


def _stored_service() -> list[Panel]:
    due = _stored(stored.jobs("due"))
    without_consumer = f"{due} > 0 and ignoring (state) {_stored(stored.CONSUMERS)} == 0"
    return [
        graph(
            title="Stored jobs by state",
            description="Delayed jobs wait for their delay or their retry.",
            lines={"{{state}}": f"sum by (state) ({_stored('taskglass_stored_jobs')})"},
            unit="short",
            stacked=True,
        ),
        top_graph(
            title="Consumers by name",
            description="Live processes that run each name.",
            label="task",
            expression=f"sum by (task) ({_stored(stored.CONSUMERS)})",
            unit="short",
        ),
        top_graph(
            title="Due with no consumer",
            description="Due jobs of a name that no live process runs. Empty when there are none.",
            label="task",
            expression=f"sum by (task) ({without_consumer})",
            unit="short",
        ),
    ]

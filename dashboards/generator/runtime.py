"""The dashboard of the supervisor itself: its event loop, and its subscribers."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from generator.layout import page
from generator.panels import Panel, graph, in_range, number, rate, top_graph

_DROPPED = "taskglass_subscriber_events_dropped_total"
_ERRORS = "taskglass_subscriber_errors_total"
_BLOCKED = "taskglass_loop_blocked_seconds_total"


def build() -> Dashboard:
    """The telemetry and runtime dashboard."""
    return page(
        uid="runtime",
        title="Telemetry and runtime",
        description="Whether the event loop answers, and whether the telemetry can be trusted.",
        sections={
            "Now": [_key_figures()],
            "Event loop": [_loop()],
            "Subscribers": [_event_rates(), _queues()],
        },
    )


def _key_figures() -> list[Panel]:
    return [
        number(
            title="Supervisors",
            description="One for each supervisor in each process, in any status.",
            expression="sum(taskglass_health)",
        ),
        number(
            title="Leaders",
            description="Supervisors that hold a leader lock. Each lock should have exactly one.",
            expression="sum(taskglass_leader)",
            no_value="none reported",
        ),
        number(
            title="Loop lag",
            description="The slowest answer of any event loop in the 5 seconds before the last"
            " scrape.",
            expression="max(taskglass_loop_lag_seconds)",
            unit="s",
            colors={0.1: "orange", 0.5: "red"},
        ),
        number(
            title="Time blocked",
            description="How long event loops were blocked in the time range.",
            expression=in_range(_BLOCKED),
            unit="s",
            colors={1: "orange"},
        ),
        number(
            title="Events dropped",
            description="Events that subscribers missed in the time range. Counts of tasks,"
            " attempts and retries stay exact; logs, spans and histograms do not.",
            expression=f"round({in_range(_DROPPED)})",
            colors={1: "red"},
        ),
        number(
            title="Subscriber errors",
            description="Exceptions that subscribers raised in the time range.",
            expression=f"round({in_range(_ERRORS)})",
            colors={1: "red"},
        ),
    ]


def _loop() -> list[Panel]:
    return [
        top_graph(
            title="Loop lag by instance",
            description="The slowest answer in the 5 seconds before each scrape.",
            label="instance",
            expression="max by (instance) (taskglass_loop_lag_seconds)",
            unit="s",
        ),
        top_graph(
            title="Who blocked the loop",
            description="The share of time that each task blocked a loop, summed over processes."
            " __none__ is code that is no supervised task, or an uncertain place. The log has the"
            " line.",
            label="task",
            expression=f"{rate(_BLOCKED, 'task')} > 0",
            unit="percentunit",
        ),
        graph(
            title="Supervisors by status",
            description="A supervisor is down while it shuts down, so a deploy shows here.",
            lines={"{{status}}": "sum by (status) (taskglass_health)"},
            unit="short",
            stacked=True,
        ),
    ]


def _event_rates() -> list[Panel]:
    return [
        graph(
            title=title,
            description=description,
            lines={"{{subscriber}}": rate(counter, "subscriber")},
            unit="ops",
        )
        for title, description, counter in (
            ("Delivered", "Events handled.", "taskglass_subscriber_events_delivered_total"),
            ("Dropped", "Events that found the queue full.", _DROPPED),
            ("Errors", "Exceptions that a subscriber raised. The log has the traceback.", _ERRORS),
        )
    ]


def _queues() -> list[Panel]:
    return [
        graph(
            title="Queue depth",
            description="Events that wait for each subscriber.",
            lines={"{{subscriber}}": "sum by (subscriber) (taskglass_subscriber_queue_depth)"},
            unit="short",
        ),
        graph(
            title="Fullest queue",
            description="Depth as a share of capacity. From 90%, only failures are let in.",
            lines={
                "{{subscriber}}": "max by (subscriber) (taskglass_subscriber_queue_depth"
                " / taskglass_subscriber_queue_capacity)"
            },
            unit="percentunit",
        ),
    ]

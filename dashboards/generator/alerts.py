"""The alert rules. The overview's table of tasks that need attention uses the same conditions."""

import json
import textwrap
from typing import Literal, NamedTuple

from generator import stored
from generator.growth import PROCESS, growth
from taskglass_dashboards import GRAFANA_URL, RUNBOOK_URL
from taskglass_metrics.labels import SERVICE_LABELS

FAILED = 'result=~"failed|timed_out|aborted"'
JUDGED = 'result!="canceled"'
_GAVE_UP = 'outcome=~"failed|fatal|force_aborted"'

# Grouping drops `instance` and `pid`: one alert, however many workers and replicas share a fault.
# Task labels split a counter into several series, so each rule adds those up before it compares.
_SUPERVISOR = ", ".join([*SERVICE_LABELS, "supervisor"])
_TASK = f"{_SUPERVISOR}, task"
_SERVICE = "{{ or $labels.app_kubernetes_io_name $labels.app $labels.service $labels.job }}"
_WHO = "Task {{ $labels.task }} of " + _SERVICE
_WHICH = "Supervisor {{ $labels.supervisor }} of " + _SERVICE
_SUBSCRIBER = "Subscriber {{ $labels.subscriber }} of " + _SERVICE
_STORED = "Queue {{ $labels.queue }} of " + _SERVICE

_DEADLINE = "taskglass_success_deadline_timestamp_seconds"
_STARTED = "taskglass_start_timestamp_seconds"
_DROPPED = "taskglass_subscriber_events_dropped_total"
_REJECTED = 'taskglass_tasks_rejected_total{reason="queue_full"}'
_FAILED_FOR_GOOD = f"taskglass_tasks_finished_total{{{_GAVE_UP}}}"
_NO_CONSUMER = f"{stored.latest(stored.CONSUMERS)} == 0"
_TIMED_OUT = 'taskglass_attempts_total{result="timed_out"}'
_SLOW = "taskglass_attempts_slow_total"
_OPEN_SINCE = "taskglass_breaker_open_since_timestamp_seconds"
_UNREADY_SINCE = "taskglass_need_unready_since_timestamp_seconds"
_SECONDS = {"10m": 600, "30m": 1_800, "1h": 3_600, "6h": 21_600, "1d": 86_400, "50h": 180_000}

ABSENT = f"""
        group by ({_SUPERVISOR}) (present_over_time(taskglass_health[6h]))
        unless group by ({_SUPERVISOR}) (taskglass_health)"""


class Alert(NamedTuple):
    """One rule. With a `problem`, what it finds is listed on the overview under that word."""

    name: str
    severity: Literal["warning", "critical"]
    hold: str
    summary: str
    description: str
    expression: str
    problem: str | None = None
    dashboard: Literal["overview", "task", "runtime"] = "task"

    @property
    def promql(self) -> str:
        """The expression, without the indentation of this file."""
        return textwrap.dedent(self.expression).strip()

    @property
    def dashboard_url(self) -> str:
        """The dashboard that shows the trouble, filtered by the alert's labels."""
        labels = ["deployment_environment_name", "namespace", "job", "supervisor"]
        if self.dashboard == "task":
            labels.append("task")
        if "$labels.instance" in self.description:
            labels.append("instance")
        query = "&".join(f"var-{each}={{{{ $labels.{each} | urlquery }}}}" for each in labels)
        return f"{GRAFANA_URL}/d/taskglass-{self.dashboard}?{query}"


def _grew(series: str, window: str, indent: int = 8) -> str:
    return f"({growth(series, window, _SECONDS[window], indent)})"


def _succeeded_within(window: str) -> str:
    # From the gauge, which also shows a success that came before the first scrape.
    return f"""time() - max by ({_TASK}) (
            max_over_time(taskglass_last_success_timestamp_seconds[{window}])
          ) < {_SECONDS[window]}"""


def _only_fails(window: str) -> str:
    gave_up = _grew(_FAILED_FOR_GOOD, window, 10)
    return f"""(
          sum by ({_TASK}) {gave_up} >= 3
          unless {_succeeded_within(window)}
          unless max by ({_TASK}) (max_over_time(taskglass_long_lived[{window}])) == 1
        )"""


def _missed_its_deadline_of(ago: str) -> str:
    return f"""(
          max by ({_TASK}) (max_over_time(taskglass_failure_streak[{ago}])) > 0
          and min by ({_TASK}) ({_DEADLINE} offset {ago}) < time()
          unless {_succeeded_within(ago)}
        )"""


def _attempts(results: str) -> str:
    return f"sum by ({_TASK}) {_grew(f'taskglass_attempts_total{{{results}}}', '10m')}"


ALERTS = (
    Alert(
        name="TaskglassCrashLoop",
        severity="critical",
        hold="5m",
        summary="A task keeps failing.",
        description=_WHO + " has failed {{ $value }} times in a row.",
        expression=f"""
        max by ({_TASK}) (
          (taskglass_failure_streak >= 3 and taskglass_long_lived == 1)
          or taskglass_failure_streak >= 10
        )""",
        problem="crash loop",
    ),
    Alert(
        name="TaskglassScheduleOverdue",
        severity="critical",
        hold="2m",
        summary="A scheduled task has not succeeded in time.",
        description=_WHO + " is overdue by {{ $value | humanizeDuration }}.",
        # Not time(): the deadline of a fast schedule passes between two scrapes.
        expression=f"""
        max by ({_TASK}) (
          timestamp(taskglass_success_deadline_timestamp_seconds)
          - taskglass_success_deadline_timestamp_seconds
        ) > 0""",
        problem="overdue",
    ),
    Alert(
        name="TaskglassScheduleAlwaysFails",
        severity="warning",
        hold="5m",
        summary="A scheduled task fails, across restarts.",
        description=_WHO + " has failed, and no process has made it succeed since.",
        # A restart forgets the streak and moves the deadline, so ask what they were. The third
        # part is for schedules whose deadline is days away. The last leaves out paused and removed
        # ones, but not a handover.
        expression=f"""
        ({_missed_its_deadline_of("1h")} or {_missed_its_deadline_of("6h")} or (
          max by ({_TASK}) (max_over_time(taskglass_failure_streak[1d] offset 26h)) > 0
          unless {_succeeded_within("50h")}
        ))
        and group by ({_TASK}) (
          {_DEADLINE} or {_DEADLINE} offset 5m
        )""",
        problem="always failing",
    ),
    Alert(
        name="TaskglassAttemptStuck",
        severity="warning",
        hold="5m",
        summary="An attempt does not end.",
        description=_WHO + " ignored a stop, or has run for an hour with no sign of life.",
        expression=f"""
        max by ({_TASK}) (
          taskglass_tasks{{state="abandoned"}} > 0
          or (
            time() - taskglass_oldest_attempt_start_timestamp_seconds > 3600
            unless time() - taskglass_last_heartbeat_timestamp_seconds < 1800
          )
        )""",
        problem="stuck",
    ),
    Alert(
        name="TaskglassAttemptSlow",
        severity="warning",
        hold="1m",
        summary="An attempt takes far longer than usual.",
        description=_WHO + " has had about {{ $value | humanize }} slow attempt(s).",
        # An attempt is counted once, so the second half keeps the alert up while one still runs.
        expression=f"""
        sum by ({_TASK}) {_grew(_SLOW, "10m")} > 0
        or sum by ({_TASK}) (
          sum by ({PROCESS}, task) {_grew(_SLOW, "1h", 10)} > 0
          and on ({PROCESS}, task) time() - taskglass_oldest_attempt_start_timestamp_seconds > 600
        )""",
        problem="slow",
    ),
    Alert(
        name="TaskglassWorkerSilent",
        severity="warning",
        hold="2m",
        summary="A task has stopped sending heartbeats.",
        description=_WHO
        + " sent no heartbeat for 30 minutes, or was restarted for silence more than once.",
        # A restart renews the heartbeat, so the second half counts restarts. There, a worker is a
        # long-lived task that has no deadline.
        expression=f"""
        max by ({_TASK}) (
          time() - taskglass_last_heartbeat_timestamp_seconds > 1800
          or (
            sum by ({PROCESS}, task) {_grew(_TIMED_OUT, "30m", 12)} >= 2
            and on ({PROCESS}, task) (
              present_over_time(taskglass_last_heartbeat_timestamp_seconds[30m])
              and taskglass_long_lived == 1
              unless present_over_time(taskglass_success_deadline_timestamp_seconds[30m])
            )
          )
        )""",
        problem="silent",
    ),
    Alert(
        name="TaskglassHighFailureRatio",
        severity="warning",
        hold="5m",  # Shorter than the window, so that one burst is enough.
        summary="Many of a task's attempts fail.",
        description=_WHO + " fails {{ $value | humanizePercentage }} of its attempts.",
        expression=f"""
        ({_attempts(FAILED)} >= 10) / {_attempts(JUDGED)} > 0.25""",
        problem="often failing",
    ),
    Alert(
        name="TaskglassJobAlwaysFails",
        severity="warning",
        hold="5m",
        summary="Every run of a job fails.",
        description=_WHO
        + " has failed about {{ $value | humanize }} times, and not succeeded in that time.",
        expression=f"""
        {_only_fails("1h")} or {_only_fails("1d")}""",
        problem="always failing",
    ),
    Alert(
        name="TaskglassTaskDead",
        severity="critical",
        hold="1m",
        summary="A long-lived task has ended by failure.",
        description=_WHO + " ended by failure, and nothing will start it again.",
        expression=f"sum by ({_TASK}) (taskglass_tasks_dead) > 0",
        problem="dead",
    ),
    Alert(
        name="TaskglassWorkRejected",
        severity="warning",
        hold="1m",
        summary="Work is lost because a slot's queue is full.",
        description=_WHO + " lost about {{ $value | humanize }} submissions in 10 minutes.",
        expression=f"""
        sum by ({_TASK}) {_grew(_REJECTED, "10m")} > 0""",
        problem="work rejected",
    ),
    Alert(
        name="TaskglassBacklog",
        severity="warning",
        hold="5m",
        summary="Work waits too long for its turn.",
        description=_WHO + " has been due for {{ $value | humanizeDuration }} and has not started.",
        expression=f"time() - min by ({_TASK}) (taskglass_oldest_waiting_timestamp_seconds) > 300",
        problem="backlog",
    ),
    Alert(
        name="TaskglassStoredBacklog",
        severity="warning",
        hold="5m",
        summary="Stored jobs wait too long for a process.",
        description=_STORED
        + " has a job of {{ $labels.task }} that has been due for {{ $value | humanizeDuration }}.",
        expression=f"""
        {stored.latest(stored.WAIT)} > 300
        unless {_NO_CONSUMER}""",
        problem="stored backlog",
        dashboard="overview",
    ),
    Alert(
        name="TaskglassStoredJobsGaveUp",
        severity="warning",
        hold="1m",
        summary="Stored jobs have failed for good.",
        description=_STORED + " keeps {{ $value }} failed job(s) of {{ $labels.task }}.",
        # Failed jobs are kept for a month, so only new ones count. The gauge shows those of a
        # process that ended before its next scrape, and the counter those amid expiring ones.
        expression=f"""
        {stored.latest(stored.jobs("failed"))} > 0
        and on ({_TASK}) (
          {stored.latest(stored.jobs("failed"))}
          > min by ({stored.NAME}) (min_over_time({stored.jobs("failed")}[1h]))
          or sum by ({_TASK}) {_grew(_FAILED_FOR_GOOD, "1h", 10)} > 0
        )""",
        problem="gave up",
        dashboard="overview",
    ),
    Alert(
        name="TaskglassNoConsumer",
        severity="critical",
        hold="5m",
        summary="No process runs the stored jobs of a name.",
        description=_STORED
        + " has {{ $value }} due job(s) of {{ $labels.task }}, and no process runs that name.",
        expression=f"""
        {stored.latest(stored.jobs("due"))} > 0
        and {_NO_CONSUMER}""",
        problem="nobody runs it",
        dashboard="overview",
    ),
    Alert(
        name="TaskglassQueueUnreachable",
        severity="critical",
        hold="3m",  # Longer than the window, so that the last push of a process stays quiet.
        summary="A queue's database is out of reach.",
        description=_STORED + " is out of reach of {{ $value }} instance(s).",
        expression=f"""
        count by ({stored.QUEUE}) (
          {stored.REACHABLE} == 0
        )""",
        problem="queue out of reach",
        dashboard="overview",
    ),
    Alert(
        name="TaskglassBreakerOpen",
        severity="warning",
        hold="2m",
        summary="A circuit breaker stays open.",
        description="Limit {{ $labels.limit }} of " + _SERVICE + " has had a breaker open for"
        " {{ $value | humanizeDuration }}, and tasks wait for it.",
        # Not time(): the last push of a gauge lingers. With no task to probe, a breaker stays open
        # and does no harm. Stored jobs wait in their table, so no process counts them as held.
        expression=f"""
        max by ({_SUPERVISOR}, limit) (
          timestamp({_OPEN_SINCE})
          - {_OPEN_SINCE} > 300
          and on ({PROCESS}, limit) label_replace(
            max_over_time(taskglass_tasks_held[5m]) > 0, "limit", "$1", "held_by", "breaker:(.+)"
          )
          or timestamp({_OPEN_SINCE})
          - {_OPEN_SINCE} > 300
          and on ({PROCESS}) {stored.WAIT} > 60
        )""",
        problem="breaker open",
        dashboard="overview",
    ),
    Alert(
        name="TaskglassNeedNotReady",
        severity="critical",
        hold="2m",
        summary="A task that others need does not become ready.",
        description=_WHO
        + " has not been ready for {{ $value | humanizeDuration }}, and others need it.",
        # By its age in one process: throughout a rolling deploy, one or another has just started.
        expression=f"""
        max by ({_TASK}) (
          timestamp({_UNREADY_SINCE})
          - {_UNREADY_SINCE} > 180
          and taskglass_needs_unready > 0
        )""",
        problem="not ready",
    ),
    Alert(
        name="TaskglassLoopBlocked",
        severity="warning",
        hold="10m",  # Longer than the window, so that one block stays quiet.
        summary="Something keeps blocking the event loop.",
        description=_WHO
        + " blocked the event loop for {{ $value | humanizeDuration }} in 5 minutes.",
        # Plain increase(): this is about what goes on, and throughout a long deploy one process or
        # another has just blocked as it started.
        expression=f"""
        max by ({_TASK}) (
          sum by ({PROCESS}, task) (
            increase(taskglass_loop_blocked_seconds_total[5m])
          )
        ) > 2""",
        problem="blocks the loop",
        dashboard="runtime",  # The culprit can be `__none__`, which is no task.
    ),
    Alert(
        name="TaskglassTelemetryDropping",
        severity="warning",
        hold="1m",
        summary="A subscriber cannot keep up.",
        description=_SUBSCRIBER + " lost about {{ $value | humanize }} events in 10 minutes.",
        expression=f"""
        sum by ({_SUPERVISOR}, subscriber) {_grew(_DROPPED, "10m")} > 0""",
        dashboard="runtime",
    ),
    Alert(
        name="TaskglassSubscriberFailing",
        severity="warning",
        hold="10m",
        summary="A subscriber keeps raising.",
        description=_SUBSCRIBER + " raised about {{ $value | humanize }} times in 5 minutes.",
        # Plain increase(), for the same reason as with a blocked loop.
        expression=f"""
        sum by ({_SUPERVISOR}, subscriber) (
          increase(taskglass_subscriber_errors_total[5m])
        ) > 0""",
        dashboard="runtime",
    ),
    Alert(
        name="TaskglassNoLeader",
        severity="critical",
        hold="2m",
        summary="No process runs the singleton tasks.",
        description=_WHICH + " has no leader in any process.",
        # The last push of a process that has ended lingers, with no status.
        expression=f"""
        sum by ({_SUPERVISOR}) (taskglass_leader) == 0
        unless sum by ({_SUPERVISOR}) (taskglass_health) == 0""",
        problem="no leader",
        dashboard="overview",
    ),
    Alert(
        name="TaskglassSeveralLeaders",
        severity="critical",
        hold="3m",  # Longer than the window, so that a killed leader's last push stays quiet.
        summary="Singleton tasks run in more than one process.",
        description=_WHICH + " has {{ $value }} leaders.",
        expression=f"""
        sum by ({_SUPERVISOR}) (
          taskglass_leader and present_over_time(taskglass_leader[2m])
        ) > 1""",
        problem="several leaders",
        dashboard="overview",
    ),
    Alert(
        name="TaskglassRestartLoop",
        severity="critical",
        hold="15m",  # No shorter than the windows, so that a deploy and its rollback stay quiet.
        summary="A supervisor is restarted again and again.",
        description=_WHICH + " keeps restarting, which hides its tasks' trouble from other alerts.",
        # Restarts under one `instance`, and then processes that get a new one and end young.
        expression=f"""
        group by ({_SUPERVISOR}) (
          changes({_STARTED}[15m]) >= 2
          and time() - last_over_time({_STARTED}[15m]) < 600
          or time() - last_over_time({_STARTED}[12m]) < 720
          unless present_over_time({_STARTED}[2m])
        )""",
        problem="short-lived process",
        dashboard="overview",
    ),
    Alert(
        name="TaskglassSupervisorDown",
        severity="critical",
        hold="2m",
        summary="A supervisor reports itself down.",
        description=_WHICH + " is down on {{ $labels.instance }}.",
        # By instance: throughout a rolling deploy, some replica or other is shutting down.
        expression=f'sum by ({_SUPERVISOR}, instance) (taskglass_health{{status="down"}}) > 0',
        problem="down",
        dashboard="overview",
    ),
    Alert(
        name="TaskglassSupervisorAbsent",
        severity="critical",
        hold="5m",
        summary="A supervisor has vanished.",
        description=_WHICH + " reported in the last 6 hours, and now no process does.",
        expression=ABSENT,
        problem="absent",
        dashboard="overview",
    ),
)


def to_yaml() -> str:
    """The rule file. A JSON string is a YAML string."""
    rules = "".join(
        f"""
      - alert: {alert.name}
        expr: |
{textwrap.indent(alert.promql, " " * 10)}
        for: {alert.hold}
        labels:
          severity: {alert.severity}
        annotations:
          summary: {json.dumps(alert.summary)}
          description: {json.dumps(alert.description)}
          runbook_url: "{RUNBOOK_URL}#{alert.name.lower()}"
          dashboard_url: "{alert.dashboard_url}"
"""
        for alert in ALERTS
    )
    header = "# Taskglass' alert rules, generated by dashboards/generator in its repository.\n"
    return f"{header}groups:\n  - name: taskglass\n    rules:{rules}"

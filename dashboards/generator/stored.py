"""Reads the gauges of stored jobs, which every process reports for the whole service."""

from generator.growth import PROCESS
from taskglass_metrics.labels import SERVICE_LABELS

COUNTED = "taskglass_queue_counted_timestamp_seconds"
CONSUMERS = "taskglass_stored_consumers"
WAIT = "taskglass_stored_longest_wait_seconds"
# Only from processes that still report: the last push of one that has ended lingers.
REACHABLE = "(taskglass_queue_reachable and present_over_time(taskglass_queue_reachable[2m]))"

QUEUE = ", ".join([*SERVICE_LABELS, "supervisor", "queue"])
NAME = f"{QUEUE}, task"


def jobs(state: str) -> str:
    """The series of the jobs in one state."""
    return f'taskglass_stored_jobs{{state="{state}"}}'


def latest(series: str, by: str = NAME) -> str:
    """A gauge, from the one process of each service that has the most recent count."""
    return f"""max by ({by}) (
          {series}
          and on ({PROCESS}, queue)
          topk by ({QUEUE}) (1, {COUNTED})
        )"""

"""`Subscriber`: what an exporter, or any other consumer of events, implements."""

from taskglass._api.supervisor import Supervisor
from taskglass._delivery.subscriber import SubscriberTo


class Subscriber(SubscriberTo[Supervisor]):
    """Receives events in `seq` order, behind a bounded queue, on a daemon thread of its own.

    Override `on_event` or `on_batch`, and any of the rest. Every method but `on_attempt` and
    `trouble` runs on that thread. What one raises is reported, and changes nothing for tasks.

    Attributes:
        name: Its key in `stats().subscribers`. Defaults to the name of the class.
        capacity: The most events that wait for it. The last tenth is reserved for failures.
        kinds: The kinds that it wants, or `None` for all. Events that nobody wants are never built.
        routine_finishes: False leaves out `task_finished` for a job that completed at its first
            attempt.
        routine_successes: False leaves out `attempt_succeeded`, unless the attempt returned after
            its timeout.
        label_keys: The labels by which `on_dropped` tells events apart.
        batch_size: The most events in one call of `on_batch`.
        tick_interval: Seconds between calls of `on_tick`.
        logs_failures: True if it logs failures itself, so that the `taskglass` logger need not.
        starts_trace: True if its `on_attempt` sets `attempt.trace`; such hooks run first.
    """

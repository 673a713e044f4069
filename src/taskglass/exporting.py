"""What exporters and hosts share with the engine: checks, logging, masking, name caps, forks."""

from taskglass._api.queue_view import QueueView
from taskglass._api.summary import (
    TROUBLES,
    NameActivity,
    RecentActivity,
    process_id,
    summarize,
    trouble_of,
)
from taskglass._delivery.log_records import EnabledLogger, event_fields
from taskglass._delivery.summing import FailureSummer
from taskglass._hosting.threads import start_loop_thread
from taskglass._model.declare.checks import (
    flag,
    label_value,
    log_level,
    seconds,
    whole,
    word,
    wrong,
)
from taskglass._model.masking import Masker
from taskglass._model.names import NameCap
from taskglass._util.forks import at_fork
from taskglass._util.signals import handle_stop_signals

__all__ = [
    "TROUBLES",
    "EnabledLogger",
    "FailureSummer",
    "Masker",
    "NameActivity",
    "NameCap",
    "QueueView",
    "RecentActivity",
    "at_fork",
    "event_fields",
    "flag",
    "handle_stop_signals",
    "label_value",
    "log_level",
    "process_id",
    "seconds",
    "start_loop_thread",
    "summarize",
    "trouble_of",
    "whole",
    "word",
    "wrong",
]

"""What every part needs: the settings, the clock, the event loop, timers and the phase."""

from taskglass._engine.base.clock import Clock, VirtualClock, keeps_real_time
from taskglass._engine.base.compaction import compact, discard, remember
from taskglass._engine.base.loop import EventLoop
from taskglass._engine.base.runtime import MOST_IF_UNBOUNDED, Phase, Runtime, Settings
from taskglass._engine.base.timer import Timer
from taskglass._engine.base.timers import EARLY

__all__ = [
    "EARLY",
    "MOST_IF_UNBOUNDED",
    "Clock",
    "EventLoop",
    "Phase",
    "Runtime",
    "Settings",
    "Timer",
    "VirtualClock",
    "compact",
    "discard",
    "keeps_real_time",
    "remember",
]

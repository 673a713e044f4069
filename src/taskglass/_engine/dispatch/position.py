"""How far a schedule has got, as plain data. Every time is in Unix seconds."""

from typing import NamedTuple


class Position(NamedTuple):
    """The part of a record that only its owner writes. A worker's is empty."""

    schedule: str | None = None
    last_tick: float | None = None
    """The latest tick that was claimed."""
    next_tick: float | None = None
    """The first tick that was neither claimed nor counted as missed."""
    run_at: float | None = None
    """The tick of a run that has not ended."""
    retries: int = 0
    retry_at: float | None = None
    cut_short: bool = False
    """That run's last attempt was claimed and has no result, so the next owner fails it."""
    streak: int = 0
    last_success: float | None = None
    deadline: float | None = None

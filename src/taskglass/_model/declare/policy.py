"""A spec's options, laid out for the engine to read."""

from collections.abc import Mapping
from typing import Any

from taskglass._model.declare.backoff import Backoff
from taskglass._model.declare.checks import UnixTime
from taskglass._model.declare.schedules import Schedule
from taskglass._model.words import Mode, OnShutdown


class Policy:
    """Everything about a spec but its function. Tasks share it: replace it, never change it."""

    # Not a dataclass, which would add a tenth to the time that importing this package takes.
    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields
        self.mode: Mode = fields["mode"]
        self.long_lived = self.mode.long_lived
        self.worker = self.mode is Mode.WORKER
        self.run_in: str = fields["run_in"]
        self.least_args: int = fields["least_args"]
        self.most_args: int = fields["most_args"]
        self.given: frozenset[str] = fields["given"]  # Keywords that defaults must leave alone.
        self.name: str = fields["name"]
        self.unique: bool = fields["unique"]
        self.max_retries: int | None = fields["max_retries"]
        self.on_shutdown: OnShutdown = fields["on_shutdown"]
        self.finishes_at_shutdown = not self.long_lived and self.on_shutdown is OnShutdown.FINISH
        self.max_concurrent: int | None = fields["max_concurrent"]
        self.timeout: float | None = fields["timeout"]
        self.heartbeat_timeout: float | None = fields["heartbeat_timeout"]
        self.retry_on_timeout: bool = fields["retry_on_timeout"]
        self.stop_when_exhausted: bool = fields["stop_when_exhausted"]
        self.backoff: Backoff = fields["backoff"]
        self.fatal_on: tuple[type[BaseException], ...] = fields["fatal_on"]
        self.delay: float | UnixTime | None = fields["delay"]
        self.critical: bool = fields["critical"]
        self.singleton: bool = fields["singleton"]
        self.schedule: Schedule | None = fields["schedule"]
        self.jitter: float = fields["jitter"]
        self.around: tuple[Any, ...] = fields["around"]
        self.labels: Any = fields["labels"]
        self.catch_up: float | None = fields["catch_up"]
        self.slow_after: float | None = fields["slow_after"]
        self.identity: object = fields["identity"]  # Of its spec: every copy has the same.
        self.needs: tuple[Any, ...] = fields["needs"]
        self.need_depth: int = max([spec._policy.need_depth + 1 for spec in self.needs], default=0)
        self.limits: tuple[Any, ...] = fields["limits"]
        self.priority: float = fields["priority"]
        self.takes_turns = any(limit.by for limit in self.limits)
        self.first_come = not (self.worker or self.priority or self.takes_turns)
        self._emptied: Policy | None = None

    def __reduce__(self) -> tuple[object, ...]:  # A compiled class does not pickle by itself.
        return Policy, (self._fields,)

    def without_functions(self) -> "Policy":
        """For a finished task, which must keep no closure alive."""
        if self._emptied is None:
            self._emptied = self.replace({"around": (), "needs": ()})
        return self._emptied

    def replace(self, changes: Mapping[str, object]) -> "Policy":
        """A copy with these fields changed."""
        return Policy({**self._fields, **changes})

"""All the gates of a run, and which of them a task must pass."""

from collections.abc import Iterable
from typing import Any, Final

from taskglass._declare.policy import Policy
from taskglass._engine.base import Runtime
from taskglass._engine.dispatch.gates import (
    AbandonedGate,
    ConcurrencyGate,
    Gate,
    LeaderGate,
    NeedGate,
    PoolGate,
    ReadyQueue,
)
from taskglass._engine.dispatch.limits import LimitGate
from taskglass._engine.dispatch.loans import Loans
from taskglass._engine.task import Events
from taskglass._errors import ConfigError

MAX_LIMITS: Final = 1_000


class Gates:
    """Needs and limits have gates that come and go. The others are fixed."""

    def __init__(self, runtime: Runtime, events: Events, queue: ReadyQueue) -> None:
        self._runtime, self._events, self._queue = runtime, events, queue
        settings = runtime.settings
        self.concurrency = ConcurrencyGate(settings.max_concurrent, queue)
        self.threads = PoolGate("thread", settings.max_threads)
        self.leader = LeaderGate()
        self.loans = Loans(runtime, self.concurrency, self.threads, queue)
        self.limits: dict[str, LimitGate] = {}
        self._needs: dict[object, NeedGate] = {}
        # In the order in which they are tried, after a task's needs and limits.
        self._fixed: list[Gate] = [
            AbandonedGate(settings.max_threads),
            self.loans,
            self.concurrency,
            self.threads,
            PoolGate("process", settings.max_processes),
            self.leader,  # Last, so that a tick is claimed only when it can start.
        ]
        self._last_policy: Policy | None = None
        self._last_gates: list[Gate] = []

    def of(self, policy: Policy) -> list[Gate]:
        """Those that apply."""
        if policy is not self._last_policy:
            gates = [gate for gate in self._fixed if gate.applies_to(policy)]
            if policy.needs or policy.limits:
                gates = self._listed_in(policy) + gates
            self._last_policy, self._last_gates = policy, gates
        return self._last_gates

    def _listed_in(self, policy: Policy) -> list[Gate]:
        needs = [self._needs.get(spec._policy.identity) for spec in policy.needs]
        gates: list[Gate] = [gate for gate in needs if gate is not None]
        return gates + [self.limits[limit.name] for limit in policy.limits]

    def add_limits(self, policy: Policy) -> None:
        """Make a gate for each limit that has none yet, or raise."""
        for limit in policy.limits:
            gate = self.limits.get(limit.name)
            if gate is not None and gate.limit is limit:
                continue
            check_limits([limit] if gate is None else [gate.limit, limit])
            if gate is None:
                _check_count(len(self.limits) + 1)
                gate = LimitGate(limit, self._runtime, self._events, self._queue)
                self.limits[limit.name] = gate

    def set_need(self, identity: object, gate: NeedGate | None) -> None:
        """Add the gate of a needed spec, or take it away."""
        self._last_policy = None
        if gate is None:
            del self._needs[identity]
        else:
            self._needs[identity] = gate


def check_limits(limits: Iterable[Any]) -> None:
    """Raise if these cannot all be a supervisor's."""
    by_name: dict[str, Any] = {}
    for limit in limits:
        if (first := by_name.setdefault(limit.name, limit)) != limit:
            raise ConfigError(
                f"{limit!r} has the name of {first!r}, which this supervisor uses already. List"
                " that one to share it, or choose another name."
            )
    _check_count(len(by_name))


def _check_count(count: int) -> None:
    if count > MAX_LIMITS:
        raise ConfigError(
            f"A supervisor takes at most {MAX_LIMITS:,} limits. For one limit for each tenant, use"
            ' Limit(..., by="tenant") and add tasks with labels={"tenant": ...}.'
        )

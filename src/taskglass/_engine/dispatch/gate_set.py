"""All the gates of a run, and which of them a task must pass."""

from collections.abc import Iterable, Sequence
from typing import Final

from taskglass._engine.attempt import Gate
from taskglass._engine.base import Runtime, remember
from taskglass._engine.dispatch.fan_outs import FanOutGate
from taskglass._engine.dispatch.gates import (
    AbandonedGate,
    ConcurrencyGate,
    EarlierRunGate,
    NeedGate,
    PoolGate,
    ReadyQueue,
)
from taskglass._engine.dispatch.leader_gate import LeaderGate
from taskglass._engine.dispatch.limits import LimitGate
from taskglass._engine.dispatch.loans import Loans
from taskglass._engine.task import Events, Task
from taskglass._model.declare.limits import Limit
from taskglass._model.declare.policy import Policy
from taskglass._model.errors import ConfigError

MAX_LIMITS: Final = 1_000


class Gates:
    """Needs and limits have gates that come and go. The others are fixed."""

    def __init__(
        self, runtime: Runtime, events: Events, *, queue: ReadyQueue, left_over: list[Task]
    ) -> None:
        self._runtime = runtime
        self._events = events
        self._queue = queue
        settings = runtime.settings
        self.concurrency = ConcurrencyGate(settings.max_concurrent, queue)
        self.threads = PoolGate("thread", limit=settings.max_threads, name="threads")
        self.processes = PoolGate("process", limit=settings.max_processes, name="processes")
        self.leader = LeaderGate()
        fan_outs = FanOutGate(queue)
        self.loans = Loans(self.concurrency, self.threads, fan_outs)
        self.earlier_run = EarlierRunGate(left_over, runtime, queue)
        self.limits: dict[str, LimitGate] = {}
        self._needs: dict[object, NeedGate] = {}
        # In the order in which they are tried, after a task's needs and limits.
        self._fixed: list[Gate] = [
            AbandonedGate(settings.max_threads),
            self.earlier_run,
            fan_outs,
            self.concurrency,
            self.threads,
            self.processes,
            self.leader,  # Last, so that a tick is claimed only when it can start.
        ]
        self._of_spec: dict[object, list[Gate]] = {}

    def of(self, policy: Policy) -> list[Gate]:
        """Those that apply."""
        if (gates := self._of_spec.get(policy.identity)) is None:
            gates = self._listed_in(policy) + [g for g in self._fixed if g.applies_to(policy)]
            remember(self._of_spec, policy.identity, gates)
        return gates

    def _listed_in(self, policy: Policy) -> list[Gate]:
        needs = [self._needs.get(spec._policy.identity) for spec in policy.needs]
        gates: list[Gate] = [gate for gate in needs if gate is not None]
        return gates + [self.limits[limit.name] for limit in policy.limits]

    def add_limits(self, limits: Sequence[Limit]) -> None:
        """Make a gate for each limit that has none yet, or for none of them, and raise."""
        if not (unknown := [limit for limit in limits if not self._has_gate(limit)]):
            return
        names = {limit.name for limit in unknown}
        namesakes = [self.limits[name].limit for name in names if name in self.limits]
        check_limits([*namesakes, *unknown], others=len(self.limits) - len(namesakes))
        for limit in unknown:
            if limit.name not in self.limits:
                self.limits[limit.name] = LimitGate(
                    limit, runtime=self._runtime, events=self._events, queue=self._queue
                )

    def _has_gate(self, limit: Limit) -> bool:
        return (gate := self.limits.get(limit.name)) is not None and gate.limit is limit

    def set_need(self, identity: object, gate: NeedGate | None) -> None:
        """Add the gate of a needed spec, or take it away."""
        self._of_spec.clear()
        if gate is None:
            del self._needs[identity]
        else:
            self._needs[identity] = gate


def check_limits(limits: Iterable[Limit], others: int = 0) -> None:
    """Raise if these cannot all be a supervisor's, beside so many of other names."""
    by_name: dict[str, Limit] = {}
    for limit in limits:
        if (first := by_name.setdefault(limit.name, limit)) != limit:
            raise ConfigError(
                f"{limit!r} has the name of {first!r}, which this supervisor uses already. List"
                " that one to share it, or choose another name."
            )
    if others + len(by_name) > MAX_LIMITS:
        raise ConfigError(
            f"A supervisor takes at most {MAX_LIMITS:,} limits. For one limit for each tenant, use"
            ' Limit(..., by="tenant") and add tasks with labels={"tenant": ...}.'
        )

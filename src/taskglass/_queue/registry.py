"""The specs whose jobs a queue stores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from taskglass._model.declare import checks
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import ConfigError

if TYPE_CHECKING:
    from taskglass._queue.values import Codec

MAX_SPECS = 1_000


class Registered(NamedTuple):
    spec: TaskSpec[Any]
    policy: Policy
    codec: Codec


class Registry:
    """Any thread may read it."""

    def __init__(self) -> None:
        self.by_name: dict[str, Registered] = {}  # Replaced, never changed.

    def add(self, spec: object) -> None:
        if not isinstance(spec, TaskSpec):
            raise checks.wrong("spec", spec, 'a spec, such as TaskSpec.restartable(fn, name="fn")')
        policy = spec._policy
        _check_storable(policy)
        if (known := self.by_name.get(policy.name)) is not None and known.spec is not spec:
            raise ConfigError(
                f"The queue has a spec named {policy.name} already. Give each a name of its own."
            )
        if len(self.by_name) >= MAX_SPECS:
            raise ConfigError(f"A queue takes at most {MAX_SPECS:,} specs.")
        from taskglass._queue.values import Codec  # Pydantic is slow to import.

        registered = Registered(spec, policy, Codec(policy.name, spec.fn))
        self.by_name = {**self.by_name, policy.name: registered}

    def of(self, spec: object) -> Registered:
        """Raises `ConfigError` for a spec that was not added."""
        registered = self.by_name.get(spec.name) if isinstance(spec, TaskSpec) else None
        if registered is None or registered.spec is not spec:
            raise ConfigError(
                f"{spec!r} is not registered with this queue. Use what"
                ' queue.register(TaskSpec.restartable(fn, name="...")) returns.'
            )
        return registered


def _check_storable(policy: Policy) -> None:
    name = policy.name
    if policy.long_lived:
        raise ConfigError(
            f"{name} is long-lived, and a queue stores jobs: TaskSpec.restartable or TaskSpec.once."
            " To store a schedule, register a job and pass it to queue.schedule()."
        )
    if "name" not in policy.given:
        raise ConfigError(
            f'A stored job needs a name that outlasts a refactoring. Give its spec name="{name}".'
        )
    if policy.unique:
        raise ConfigError(f"{name} has unique=True. For a stored job, pass key= to enqueue().")
    if policy.critical:
        raise ConfigError(f"{name} has critical=True, which is not for stored jobs. Leave it out.")

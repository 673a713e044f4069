"""Turns what a user passes to `add` into a policy that suits this supervisor. Needs no lock."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any
from weakref import ref

from taskglass._engine.base import Settings, remember
from taskglass._model.declare import checks
from taskglass._model.declare.callables import owner_of
from taskglass._model.declare.options import bare_policy, with_defaults
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import ConfigError


class Resolver:
    """Remembers its answers by weak reference, so that no closure outlives its task."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._known: dict[object, Policy] = {}
        self._labels: dict[object, Any] = {}

    def policy_for(self, spec: Any, argument_count: int) -> Policy:
        """The policy of a spec or a bare callable, checked."""
        kind = type(spec)
        if kind is FunctionType or kind is TaskSpec:
            policy = self._known.get(ref(spec)) or self._learn(spec, ref(spec))
        elif kind is MethodType and type(function := spec.__func__) is FunctionType:
            key = ref(function), ref(owner_of(spec))  # A bound method is a new object each time.
            policy = self._known.get(key) or self._learn(spec, key)
        else:
            policy = self._policy_of(spec)
        if argument_count < policy.least_args or argument_count > policy.most_args:
            raise _wrong_arguments(policy, argument_count)
        return policy

    def labels_for(self, given: Any, inherited: Any) -> Any:
        """A task's labels, checked. Tasks with the same ones share them."""
        if type(given) is not dict or {type(value) for value in given.values()} != {str}:
            return checks.labels("labels", given, inherited)  # As keys, 1 and True are one.
        key = (*(inherited or checks.NO_LABELS).items(), *given.items())
        if (labels := self._labels.get(key)) is None:
            labels = checks.labels("labels", given, inherited)
            remember(self._labels, key, labels)
        return labels

    def needs_of(
        self, policies: list[Policy], is_active: Callable[[Policy], object]
    ) -> list[tuple[Any, Policy]]:
        """The specs that these need and that are not active, each after those that it needs."""
        found: dict[Any, Policy] = {}
        for policy in policies:
            self._collect_needs(policy, is_active, found)
        return list(found.items())

    def _collect_needs(
        self, policy: Policy, is_active: Callable[[Policy], object], found: dict[Any, Policy]
    ) -> None:
        for spec in policy.needs:
            if spec not in found and not is_active(spec._policy):
                if spec._policy.least_args:
                    raise ConfigError(
                        f"{policy.name} needs {spec.name}, which is not active and takes arguments."
                        " Add it first, or bind them with functools.partial."
                    )
                self._collect_needs(spec._policy, is_active, found)
                found[spec] = self.policy_for(spec, 0)

    def check_arguments(self, policy: Policy, args: Any) -> None:
        """Raise if they cannot be sent to a child process."""
        # Only on use: it would slow the import of Taskglass.
        from taskglass._processes.parent import check_arguments

        check_arguments(policy.name, args)

    def _learn(self, spec: Any, key: object) -> Policy:
        policy = self._policy_of(spec)
        # These may hold closures too.
        if type(spec) is not TaskSpec or not (spec._policy.around or spec._policy.needs):
            remember(self._known, key, policy)
        return policy

    def _policy_of(self, spec: Any) -> Policy:
        policy: Policy = spec._policy if type(spec) is TaskSpec else bare_policy(spec)
        if policy.singleton and not self._settings.has_leader:
            raise ConfigError(
                f"{policy.name} has singleton=True, but the supervisor has no leader. Pass"
                " Supervisor(leader=FileLeader(path)) or leader=PostgresLeader(dsn, name), or give"
                " `taskglass run` the option --leader PATH|DSN."
            )
        defaults = self._settings.defaults
        around = self._settings.around
        if policy.run_in == "process":
            from taskglass._processes.parent import check_function

            check_function(policy.name, spec._fn, (*around, *policy.around))
        if defaults is None and not around:
            return policy
        if type(spec) is TaskSpec:
            return with_defaults(policy, defaults, around)
        # A partial is a new object each time, but has the same policy.
        if (filled := self._known.get(policy)) is None:
            filled = with_defaults(policy, defaults, around)
            remember(self._known, policy, filled)
        return filled


def _wrong_arguments(policy: Policy, count: int) -> ConfigError:
    few = count < policy.least_args
    takes = f"at least {policy.least_args}" if few else f"at most {policy.most_args}"
    return ConfigError(
        f"{policy.name} takes {takes} argument(s), but would be called with {count}. Pass them"
        " after the spec, as in sup.add(spec, arg), or bind them with functools.partial."
    )

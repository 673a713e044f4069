"""Decides which of a task's labels go on its metrics, and caps how many series they make."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from taskglass import OTHER_NAME, ConfigError
from taskglass.exporting import whole, wrong
from taskglass_metrics.catalog import Labels

MAX_KEYS = 8

DETAIL_LABELS = frozenset(
    {"outcome", "reason", "result", "error_type", "state", "held_by", "status", "subscriber"}
)
"""Our labels that tell apart the series of one metric and one task name."""

SERVICE_LABELS = (
    # From a scrape's configuration.
    "cluster",
    "namespace",
    "job",
    "service",
    "app",
    "app_kubernetes_io_name",
    # From the resource attributes that Prometheus' OTLP receiver promotes.
    "k8s_cluster_name",
    "k8s_namespace_name",
    "deployment_environment_name",
    "deployment_environment",
)
"""The labels by which the shipped dashboards and alerts tell services apart."""

_RESERVED = {
    # The rules join counters to gauges on these, and gauges have no task labels.
    **dict.fromkeys(SERVICE_LABELS, "the shipped alerts tell services apart by"),
    **dict.fromkeys([*DETAIL_LABELS, "supervisor", "task", "pid"], "Taskglass uses"),
    **dict.fromkeys(["job", "instance", "le", "quantile"], "Prometheus uses"),
    **dict.fromkeys(
        ["otel_scope_name", "otel_scope_version", "otel_scope_schema_url"], "OpenTelemetry uses"
    ),
}

LabelSet: TypeAlias = tuple[str, Labels]
"""A task name, with the labels that its counts have besides."""


class LabelOptions(NamedTuple):
    """An exporter's `labels`, `max_label_values` and `max_label_sets`."""

    names: tuple[tuple[str, str], ...]
    """Each task label's name in the metrics, and its key on the task. Sorted."""
    max_values: int
    max_sets: int

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys on the task."""
        return tuple(key for _, key in self.names)


def checked_labels(labels: object, max_values: object, max_sets: object) -> LabelOptions | None:
    """The options, or `None` if no label is listed."""
    most_values = whole("max_label_values", max_values, least=1)
    most_sets = whole("max_label_sets", max_sets, least=1)
    error = wrong("labels", labels, f'up to {MAX_KEYS} keys of task labels, such as ["team"]')
    if not isinstance(labels, Iterable):
        raise error
    keys = [labels] if isinstance(labels, str) else list(labels)
    if len(keys) > MAX_KEYS or not all(isinstance(key, str) and key for key in keys):
        raise error
    names: dict[str, str] = {}
    for key in keys:
        chosen = labels[key] if isinstance(labels, Mapping) else None
        name = re.sub(r"[-./: ]", "_", key) if chosen is None else chosen
        if (problem := _problem_with(name)) is None and names.setdefault(name, key) != key:
            problem = f"the key {names[name]!r} has that name too"
        if problem is not None:
            example = f"task_{name}" if _problem_with(f"task_{name}") is None else "group"
            raise ConfigError(
                f"The label {key!r} cannot be named {name!r} in metrics: {problem}. Give it another"
                f" name there, as in labels={{{key!r}: {example!r}}}."
            )
    if not names:
        return None
    return LabelOptions(tuple(sorted(names.items())), max_values=most_values, max_sets=most_sets)


def _problem_with(name: object) -> str | None:
    if not (isinstance(name, str) and re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]*", name)):
        return "a name has only ASCII letters, digits and underscores, and begins with a letter"
    return f"{_RESERVED[name]} that name" if name in _RESERVED else None


class LabelCap:
    """Admits the first so many values of each label, and the first so many label sets.

    What it has answered once it answers always, so a task's counts never move between series.
    """

    def __init__(self, options: LabelOptions, inherited: Collection[LabelSet] = ()) -> None:
        """The sets `inherited` from earlier workers are published already, and stay so."""
        self._options = options
        self._values = {name: {OTHER_NAME} for name, _ in options.names}
        self._overflow = tuple((name, OTHER_NAME) for name, _ in options.names)
        self._admitted = {each for each in inherited if each[1] != self._overflow}
        # However many workers follow one another, their files hold at most 2 x max_sets sets.
        self._room = min(options.max_sets, 2 * options.max_sets - len(self._admitted))

    def labels_for(self, task: str, given: Mapping[str, str]) -> Labels:
        """The labels under which to count a task that has this name and was `given` these."""
        labels = tuple([(name, given[key]) for name, key in self._options.names if key in given])
        if not labels or (task, labels) in self._admitted:
            return labels
        labels = tuple([(name, self._capped(name, value)) for name, value in labels])
        if labels != self._overflow and (task, labels) not in self._admitted:
            if self._room <= 0:
                return self._overflow
            self._room -= 1
            self._admitted.add((task, labels))
        return labels

    def _capped(self, name: str, value: str) -> str:
        values = self._values[name]
        if len(values) <= self._options.max_values:  # `OTHER_NAME` is among them.
            values.add(value)
        return value if value in values else OTHER_NAME

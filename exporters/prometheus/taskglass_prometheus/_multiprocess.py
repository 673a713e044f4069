"""Publishes a `MetricStore` as files that prometheus-client's `MultiProcessCollector` adds up.

The files are ours rather than those of `Gauge` and `Counter`, which can neither remove a series
nor notice that a process has died. Each live process locks one numbered set of files.
"""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Mapping
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import IO, Any, get_args
from weakref import WeakKeyDictionary

from prometheus_client.mmap_dict import MmapedDict, mmap_key

from taskglass.exporting import at_fork
from taskglass_metrics.catalog import RETRIES, Family, Labels, Merge
from taskglass_metrics.labels import LabelSet
from taskglass_metrics.series import SupervisorMetrics
from taskglass_metrics.store import MetricStore
from taskglass_prometheus._collector import bound_label

COUNTS_EVERY = 0.1
GAUGES_EVERY = 1.0

_open_values: Any = MmapedDict  # It has no annotations.


def try_lock(path: Path) -> IO[bytes] | None:
    """The file, locked until it is closed or this process dies; `None` if another has it."""
    import fcntl  # Windows lacks it.

    file = path.open("ab")
    try:
        # Unlike flock(), a record lock is not inherited: a child cannot hold a dead parent's.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError | PermissionError):
            return None
        raise
    return file


class WorkerFiles:
    """This process's files. It adds to the counts that earlier processes left in them."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._lock = threading.Lock()
        locks = (try_lock(directory / f"taskglass-seat-{number}.lock") for number in count())
        self._lock_file = next(held for held in locks if held)
        self._name = Path(self._lock_file.name).stem
        since = self._counting_since()
        self._totals = {kind: self._open_totals(kind) for kind in ("counter", "histogram")}
        self.store = MetricStore(inherited=self._inherited_label_sets(), counting_since=since)
        self._added: WeakKeyDictionary[SupervisorMetrics, dict[str, float]] = WeakKeyDictionary()
        self._gauges: dict[Merge, dict[str, float]] = {}
        self._gauges_due = 0.0

    def publish(self, *, everything: bool = False) -> None:
        """Write the counts that changed, and the gauges if their time has come."""
        with self._lock:
            if due := time.monotonic() >= self._gauges_due:
                self._gauges_due = time.monotonic() + GAUGES_EVERY
            if due or everything:
                self._write_gauges()
                self._remove_stale_gauges()
            for metrics in self.store.all_metrics():
                self._write_counts(metrics)

    def close(self) -> None:
        """Close the files, and so release the lock."""
        for file in (self._lock_file, *self._totals.values()):
            file.close()

    def _counting_since(self) -> float:
        """When the first worker came to the directory, or to one whose counts had been removed."""
        marker = self.directory / "taskglass-counting-since"
        if not (marker.exists() and any(self.directory.glob("counter_taskglass-*.db"))):
            marker.touch()
        return marker.stat().st_mtime

    def _open_totals(self, kind: str) -> Any:
        path = self.directory / f"{kind}_{self._name}.db"
        if not path.exists():
            _replace(path, {})
        return _open_values(str(path))

    def _inherited_label_sets(self) -> dict[str, set[LabelSet]]:
        found: dict[str, set[LabelSet]] = {}
        for key, *_ in self._totals["counter"].read_all_values():
            family, _, labels, _ = json.loads(key)
            if family == RETRIES.name:  # It has one series for each set.
                supervisor = labels.pop("supervisor")
                task = labels.pop("task")
                found.setdefault(supervisor, set()).add((task, tuple(sorted(labels.items()))))
        return found

    def _write_counts(self, metrics: SupervisorMetrics) -> None:
        counts = metrics.read(changed_only=True)
        added = self._added.setdefault(metrics, {})

        def add(family: Family, name: str, labels: Labels, value: float) -> None:
            key = _key(family, name, labels)
            file = self._totals[family.type]
            if value != added.get(key):
                stored, _ = file.read_value(key)
                file.write_value(key, stored + value - added.get(key, 0), 0.0)
                added[key] = value

        for (family, labels), value in counts.counters:
            add(family, family.sample_name, labels, value)
        for each in counts.distributions:
            add(each.family, f"{each.family.name}_sum", each.labels, each.total)
            for bound, bucket in zip(each.bounds, each.counts, strict=True):
                labels = (*each.labels, ("le", bound_label(bound)))
                add(each.family, f"{each.family.name}_bucket", labels, bucket)

    def _write_gauges(self) -> None:
        gauges: dict[Merge, dict[str, float]] = {merge: {} for merge in get_args(Merge)}
        for (family, labels), value in self.store.gauges().items():
            gauges[family.merge][_key(family, family.name, labels)] = value
        for merge, values in gauges.items():
            if values != self._gauges.get(merge):
                _replace(self._gauge_file(self._name, merge), values)
                self._gauges[merge] = values

    def _gauge_file(self, name: str, merge: Merge) -> Path:
        return self.directory / f"gauge_live{merge}_{name}.db"

    def _remove_stale_gauges(self) -> None:
        """Remove the gauges of processes that have ended."""
        for path in self.directory.glob("taskglass-seat-*.lock"):
            # Closing a second descriptor of our own lock would release it.
            if path.stem != self._name and (held := try_lock(path)):
                with held:
                    for merge in get_args(Merge):
                        self._gauge_file(path.stem, merge).unlink(missing_ok=True)


_open_files: dict[Path, WorkerFiles] = {}
_lock = threading.Lock()


def worker_files_in(directory: Path) -> WorkerFiles:
    """This process's files. They stay open, so that a stopped supervisor still reads as down."""
    with _lock:
        if directory not in _open_files:
            _open_files[directory] = WorkerFiles(directory)
        return _open_files[directory]


@lru_cache(maxsize=65_536)
def _key(family: Family, name: str, labels: Labels) -> str:
    return mmap_key(
        metric_name=family.name,
        name=name,
        labelnames=[label for label, _ in labels],
        labelvalues=[value for _, value in labels],
        help_text=family.help,
    )


def _replace(path: Path, values: Mapping[str, float]) -> None:
    """Write a whole file, so that no reader ever sees half of it."""
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    file = _open_values(str(draft))
    now = time.time()  # It decides which process's value is the most recent.
    try:
        for key, value in values.items():
            file.write_value(key, value, now)
    finally:
        file.close()
    draft.replace(path)


def _close_all_files() -> None:
    global _lock
    _lock = threading.Lock()
    while _open_files:
        _open_files.popitem()[1].close()


at_fork(after_in_child=_close_all_files)

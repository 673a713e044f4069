"""Grafana dashboards, Prometheus alert rules, and a compose file that runs them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from taskglass import ConfigError
from taskglass.exporting import wrong
from taskglass_metrics.labels import SERVICE_LABELS

__all__ = ["write_to"]

# What the shipped files hold, and `write_to` replaces, as it does the `SERVICE_LABELS`.
RUNBOOK_URL = "docs/runbooks.md"
GRAFANA_URL = "http://127.0.0.1:3000"

# No quote, backslash or brace, so that it means the same in YAML, JSON and a Go template.
_URL = re.compile(r"https?://[\w\[][\w\-.~:/?@!$&'()*+,;=%\[\]]*")
_LABEL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NOT_OF_A_SERVICE = frozenset({"instance", "pid", "pod", "task", "subscriber", "supervisor"})


def write_to(
    directory: str | os.PathLike[str],
    *,
    runbook_url: str | None = None,
    grafana_url: str | None = None,
    service_labels: Iterable[str] = (),
) -> list[Path]:
    """Copy the files into `directory`, which is made if need be, and return their paths.

    Alerts link to the page of runbooks at `runbook_url`, and to dashboards below `grafana_url`.
    `service_labels` are further labels that tell one service from another.
    If that would replace a file with other content, it raises `ConfigError` and writes nothing.
    """
    changes = _changes(runbook_url, grafana_url, service_labels)
    contents = dict(_contents(files(__name__) / "files", Path(directory)))
    for old, new in changes.items():
        contents = {p: ours.replace(old.encode(), new.encode()) for p, ours in contents.items()}
    if edited := [p for p, ours in contents.items() if p.exists() and p.read_bytes() != ours]:
        raise ConfigError(
            f"These files exist with other content: {', '.join(map(str, edited))}. Delete them to"
            " get the shipped ones, or write to a new directory and compare."
        )
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return list(contents)


def _changes(
    runbook_url: str | None, grafana_url: str | None, service_labels: Iterable[str]
) -> dict[str, str]:
    changes = {}
    if runbook_url is not None:
        if not (isinstance(runbook_url, str) and _URL.fullmatch(runbook_url)):
            raise wrong("runbook_url", runbook_url, "an http or https URL with no # or space")
        changes[f'"{RUNBOOK_URL}#'] = f'"{runbook_url}#'
    if grafana_url is not None:
        if not (isinstance(grafana_url, str) and _URL.fullmatch(grafana_url)) or "?" in grafana_url:
            raise wrong("grafana_url", grafana_url, "an http or https URL with no ?, # or space")
        changes[f'"{GRAFANA_URL}/d/'] = f'"{grafana_url.rstrip("/")}/d/'
    labels = [service_labels] if isinstance(service_labels, str) else list(service_labels)
    for label in labels:
        if not (isinstance(label, str) and _LABEL.fullmatch(label)) or label in _NOT_OF_A_SERVICE:
            wanted = "names of labels that all replicas of a service share, such as team"
            raise wrong("service_labels", label, wanted)
    together = dict.fromkeys([*SERVICE_LABELS, *labels])
    return changes | {f"({', '.join(SERVICE_LABELS)},": f"({', '.join(together)},"}


def _contents(source: Traversable, target: Path) -> Iterator[tuple[Path, bytes]]:
    if source.is_file():
        yield target, source.read_bytes()
    else:
        for child in sorted(source.iterdir(), key=lambda each: each.name):
            yield from _contents(child, target / child.name)

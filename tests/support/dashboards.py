"""Reads the shipped dashboards and rules, and runs their queries as Grafana would."""

import json
import re
from importlib.resources import files

import yaml

FILES = files("taskglass_dashboards") / "files"
RULE_FILE = FILES / "prometheus" / "alerts.yml"

DASHBOARDS = {
    name: json.loads((FILES / "grafana" / "dashboards" / f"{name}.json").read_text())
    for name in ("overview", "task", "runtime")
}
RULES = {
    rule["alert"]: rule
    for group in yaml.safe_load(RULE_FILE.read_text())["groups"]
    for rule in group["rules"]
}

_VARIABLES = {
    "namespace": ".*",
    "job": ".+",
    "instance": ".+",
    "supervisor": ".+",
    "__rate_interval": "10m",
    "__rate_interval_ms": "600000",
    "__range": "10m",
    "__range_s": "600",
    "__interval": "1s",
}


def panels(dashboard):
    return [panel for panel in DASHBOARDS[dashboard]["panels"] if panel["type"] != "row"]


def filled_in(expression, **variables):
    values = _VARIABLES | variables
    return re.sub(r"\$([a-z_]+)", lambda found: values[found[1]], expression)


def panel_query(dashboard, title, legend=None, **variables):
    """The query of a panel, or of one of its lines."""
    (expression,) = (
        target["expr"]
        for panel in panels(dashboard)
        for target in panel["targets"]
        if panel["title"] == title and legend in (None, target.get("legendFormat"))
    )
    return filled_in(expression, **variables)


def true_alerts(prometheus, job="app", at=None):
    """Each alert whose expression is true, with its task, subscriber, limit or supervisor."""
    subjects = ("task", "subscriber", "limit", "supervisor")
    return {
        (name, next(labels[key] for key in subjects if key in labels))
        for name, rule in RULES.items()
        for labels, _ in prometheus.query(rule["expr"], at)
        if labels["job"] == job
    }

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

_ALL_SELECTED = {
    "deployment_environment_name": ".*",
    "namespace": ".*",
    "job": ".+",
    "instance": ".+",
    "supervisor": ".+",
}
_PANEL_PIXELS = 720  # Grafana asks for at most one point for each.
_UNIT_SECONDS = {"s": 1, "m": 60}


def intervals(target, time_range=600, scrape_interval=15):
    """The intervals that Grafana gives a query, for a time range and a data source's setting.

    The rule is that of `calculateRateInterval` in its Prometheus data source. A query's minimum
    step takes the place of the scrape interval, which is 15 s unless somebody has set it.
    """
    least = scrape_interval
    if min_step := target.get("interval"):
        least = int(min_step[:-1]) * _UNIT_SECONDS[min_step[-1]]
    panel_interval = max(time_range // _PANEL_PIXELS, scrape_interval)
    rate_interval = max(panel_interval + least, 4 * least)
    return {
        "__interval": f"{max(panel_interval, least)}s",
        "__rate_interval": f"{rate_interval}s",
        "__rate_interval_ms": str(1_000 * rate_interval),
        "__range": f"{time_range}s",
        "__range_s": str(time_range),
    }


def panels(dashboard):
    return [panel for panel in DASHBOARDS[dashboard]["panels"] if panel["type"] != "row"]


def filled_in(expression, **variables):
    values = _ALL_SELECTED | variables
    return re.sub(r"\$([a-z_]+)", lambda found: values[found[1]], expression)


def panel_query(dashboard, title, legend=None, **variables):
    """The query of a panel, or of one of its lines."""
    (found,) = (
        target
        for panel in panels(dashboard)
        for target in panel["targets"]
        if panel["title"] == title and legend in (None, target.get("legendFormat"))
    )
    return filled_in(found["expr"], **intervals(found), **variables)


def true_alerts(prometheus, job="app", at=None):
    """Each alert whose expression is true, with its task, subscriber, limit or supervisor."""
    subjects = ("task", "subscriber", "limit", "supervisor")
    return {
        (name, next(labels[key] for key in subjects if key in labels))
        for name, rule in RULES.items()
        for labels, _ in prometheus.query(rule["expr"], at)
        if labels["job"] == job
    }

"""Puts panels on a dashboard, and filters each of their queries by its variables."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import count

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import Dataquery

from generator.growth import SINCE
from generator.panels import DATASOURCE, Panel

_GRID_WIDTH = 24
_TAG = "taskglass"
_STARTED = "taskglass_start_timestamp_seconds"
_FILTERS = {
    "deployment_environment_name": "Environment",
    "namespace": "Namespace",
    "job": "Job",
    "instance": "Instance",
    "supervisor": "Supervisor",
}
_MAY_BE_ABSENT = ("deployment_environment_name", "namespace")
_SELECTOR = re.compile(r"\b(taskglass_\w+)(?:\{([^}]*)\})?")


def page(
    uid: str,
    title: str,
    description: str,
    sections: Mapping[str, Sequence[Sequence[Panel]]],
    *,
    one_task: bool = False,
) -> model.Dashboard:
    """A dashboard. Each section is a list of lines, and a line's panels share its width."""
    others = dashboard.DashboardLink("Taskglass").type(model.DashboardLinkType.DASHBOARDS)
    builder = (
        dashboard.Dashboard(f"Taskglass / {title}")
        .uid(f"taskglass-{uid}")
        .description(description)
        .tags([_TAG])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags([_TAG]).icon("dashboard").include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
    )
    matchers: list[str] = []
    for label, caption in _FILTERS.items():
        variable = _variable(label, caption, "taskglass_health", matchers).multi(True)
        everything = model.VariableOption(selected=True, text="All", value="$__all")
        pattern = ".*" if label in _MAY_BE_ABSENT else ".+"
        builder.with_variable(variable.include_all(True).all_value(pattern).current(everything))
        matchers.append(f'{label}=~"${label}"')
    builder.annotation(_deploys(matchers))
    if one_task:
        builder.with_variable(_variable("task", "Task", "taskglass_long_lived", matchers))
        matchers.append('task="$task"')
    # For whatever else tells services apart, such as `app`.
    builder.with_variable(
        dashboard.AdHocVariable("filters").label("Filters").datasource(DATASOURCE)
    )

    ids = count(1)  # The SDK sets none, and Grafana needs them for links to a panel.
    for heading, lines in sections.items():
        builder.with_row(dashboard.Row(heading).id(next(ids)))
        for line in lines:
            for panel in line:
                panel.id(next(ids)).span(_GRID_WIDTH // len(line))
                for target in panel.build().targets or ():
                    assert isinstance(target, Dataquery)
                    target.expr = _with_matchers(target.expr, matchers)
                builder.with_panel(panel)
    return builder.build()


def _variable(
    label: str, caption: str, metric: str, matchers: Sequence[str]
) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(caption)
        .datasource(DATASOURCE)
        .query(f"label_values({_with_matchers(metric, matchers) if matchers else metric}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def _deploys(matchers: Sequence[str]) -> dashboard.AnnotationQuery:
    """A mark at each start. Grafana takes the value for the time, in milliseconds."""
    known = f"last_over_time({_STARTED}[1h] offset $__interval)"  # Also across failed scrapes.
    new = f"1000 * ({_STARTED} unless {_STARTED} == {known})"
    return (
        dashboard.AnnotationQuery()
        .name("Deploys and restarts")
        .datasource(DATASOURCE)
        .icon_color("blue")
        .expr(_with_matchers(new, matchers))
        .use_value_for_time(True)
        .title_format("{{job}} started")
        .text_format("Supervisor {{supervisor}} on {{instance}}")
        .tag_keys("namespace,job")
    )


def _with_matchers(expression: str, matchers: Sequence[str]) -> str:
    def selector(found: re.Match[str]) -> str:
        has_task = found[1] != SINCE
        kept = [each for each in matchers if has_task or not each.startswith("task=")]
        if own_matchers := found[2]:
            kept.append(own_matchers)
        return found[1] + "{" + ", ".join(kept) + "}"

    return _SELECTOR.sub(selector, expression)


def to_json(built: model.Dashboard) -> str:
    """The file that Grafana imports."""
    data = json.loads(json.dumps(built, cls=JSONEncoder))
    for variable in data["templating"]["list"]:
        for key in ("auto", "auto_min", "auto_count"):  # The SDK adds an interval variable's keys.
            variable.pop(key, None)
    for control in (*data["links"], *data["annotations"]["list"]):
        del control["placement"]  # The SDK's default hides it in a menu.
    for panel in data["panels"]:
        panel.get("options", {}).pop("footer", None)  # Grafana's table no longer has this option.
    return json.dumps(data, indent=2, sort_keys=True) + "\n"

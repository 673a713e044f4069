"""The four kinds of panel, with the defaults that all three dashboards share."""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.builders import table as table_panel
from grafana_foundation_sdk.models import common as words
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat, QueryEditorMode

from generator.growth import growth

DATASOURCE = words.DataSourceRef(type_val="prometheus", uid="${datasource}")
TOP = 10
# Grafana makes `$__rate_interval` at least four times a query's minimum step. A rate needs two
# samples in that window, and OpenTelemetry pushes one a minute.
_MIN_STEP_OF_A_RATE = "1m"

# The same word has the same color on every panel, whichever others are shown beside it.
_COLORS = {
    "result": {
        "succeeded": "green",
        "failed": "red",
        "timed_out": "orange",
        "canceled": "blue",
        "aborted": "purple",
    },
    "outcome": {
        "completed": "green",
        "failed": "red",
        "fatal": "dark-red",
        "canceled": "blue",
        "force_aborted": "purple",
        "rejected": "yellow",
    },
    "status": {"ok": "green", "degraded": "orange", "down": "red"},
}

Panel: TypeAlias = stat.Panel | timeseries.Panel | heatmap.Panel | table_panel.Panel
_Panel = TypeVar("_Panel", stat.Panel, timeseries.Panel, heatmap.Panel, table_panel.Panel)


def rate(series: str, by: str = "") -> str:
    """A counter's rate, summed over everything but the labels in `by`."""
    seconds = "($__rate_interval_ms / 1000)"
    grown = growth(series, "$__rate_interval", seconds)
    grouping = f" by ({by}) " if by else ""
    return f"(sum{grouping}({grown}) / {seconds})"


def in_range(series: str) -> str:
    """How much a counter grew in the dashboard's time range."""
    return f"sum({growth(series, '$__range', '$__range_s')})"


def quantile(fraction: float, histogram: str, by: str = "le") -> str:
    """A quantile of a histogram."""
    # With no attempt in the window it is NaN, which the comparison drops.
    return f"histogram_quantile({fraction}, {rate(f'{histogram}_bucket', by)}) >= 0"


def legend_of(label: str) -> str:
    """The legend that names each line after its value of the label."""
    return "{{" + label + "}}"


def number(
    title: str,
    description: str,
    expression: str,
    unit: str = "short",
    *,
    colors: Mapping[float, str] | None = None,
    names: Mapping[int, str] | None = None,
    no_value: str = "no data",
    no_value_color: str = "text",
) -> stat.Panel:
    """One figure. `colors` gives the color from each threshold up; `names` spells values out."""
    # Grafana gives a missing value the base color, so green begins only at zero.
    steps = [model.Threshold(None, no_value_color)]
    if colors:
        steps += [model.Threshold(value, color) for value, color in {0: "green", **colors}.items()]
    panel = (
        _with_basics(stat.Panel(), title, description, unit=unit, height=4)
        .with_target(_query(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(words.BigValueGraphMode.NONE)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .no_value(no_value)
    )
    if names:
        spelled = {str(value): model.ValueMappingResult(text) for value, text in names.items()}
        panel.mappings([model.ValueMap(spelled)])
    return panel


def graph(
    title: str,
    description: str,
    lines: Mapping[str, str],
    unit: str,
    *,
    stacked: bool = False,
    exemplars: bool = False,
) -> timeseries.Panel:
    """Lines over time: an expression for each legend. The first carries the `exemplars`."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(words.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(words.TooltipDisplayMode.MULTI)
    panel = (
        _with_basics(timeseries.Panel(), title, description, unit=unit, height=8)
        .legend(legend.placement(words.LegendPlacement.BOTTOM))
        .tooltip(tooltip.sort(words.SortOrder.DESCENDING))
        .axis_soft_min(0)
        .fill_opacity(30 if stacked else 5)
    )
    if stacked:
        panel.stacking(common.StackingConfig().mode(words.StackingMode.NORMAL).group("A"))
    for index, (label, expression) in enumerate(lines.items()):
        query = _query(expression, index).range().legend_format(label)
        panel.with_target(query.exemplar(exemplars and not index))
        for word, color in _COLORS.get(label.strip("{}"), {}).items():
            fixed = {"mode": "fixed", "fixedColor": color}
            panel.override_by_name(word, [model.DynamicConfigValue("color", fixed)])
    return panel


def top_graph(title: str, description: str, label: str, expression: str, unit: str) -> Panel:
    """A line for each value of a label that can have many: only the highest are drawn."""
    description += f" Shows the {TOP} highest at each moment."
    return graph(
        title=title,
        description=description,
        lines={legend_of(label): f"topk({TOP}, {expression})"},
        unit=unit,
    )


def histogram_heatmap(title: str, description: str, histogram: str) -> heatmap.Panel:
    """A histogram of seconds over time, with exemplars."""
    query = _query(rate(f"{histogram}_bucket", "le")).range().format(PromQueryFormat.HEATMAP)
    color = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64)
    return (
        _with_basics(heatmap.Panel(), title, description, unit="ops", height=8)
        .with_target(query.legend_format("{{le}}").exemplar(True))
        .calculate(False)
        .color(color.exponent(0.5).fill("dark-orange"))  # The SDK's own are 0 and "".
        .y_axis(heatmap.YAxisConfig().unit("s"))
        .tooltip(heatmap.HeatmapTooltip().mode(words.TooltipDisplayMode.SINGLE))
    )


def table(title: str, description: str, expression: str, columns: list[str]) -> table_panel.Panel:
    """A row for each series, with the labels in `columns`. A `task` opens its dashboard."""
    kept = {"include": {"names": columns}}
    order = {"indexByName": {column: index for index, column in enumerate(columns)}}
    carried = "&".join(f"${{{name}:queryparam}}" for name in ("datasource", "instance", "filters"))
    chosen = "&".join(
        f"var-{name}=${{__data.fields.{name}:percentencode}}"
        for name in ("deployment_environment_name", "namespace", "job", "supervisor", "task")
    )
    link = {
        "title": "Open this task",
        "url": f"/d/taskglass-task?{chosen}&{carried}&${{__url_time_range}}",
    }
    return (
        _with_basics(table_panel.Panel(), title, description, unit="none", height=7)
        .with_target(_query(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig("filterFieldsByName", options=kept))
        .with_transformation(model.DataTransformerConfig("organize", options=order))
        .override_by_name("task", [model.DynamicConfigValue("links", [link])])
    )


def _with_basics(panel: _Panel, title: str, description: str, unit: str, height: int) -> _Panel:
    panel.title(title).description(description).unit(unit).height(height).datasource(DATASOURCE)
    return panel


def _query(expression: str, index: int = 0) -> prometheus.Dataquery:
    query = prometheus.Dataquery().expr(expression).ref_id(chr(ord("A") + index))
    if "$__rate_interval" in expression:
        query.interval(_MIN_STEP_OF_A_RATE)
    return query.datasource(DATASOURCE).editor_mode(QueryEditorMode.CODE)

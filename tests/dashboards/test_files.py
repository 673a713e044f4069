"""What can be checked of the shipped files without a running service."""

import importlib
import json
import re
import subprocess
from collections import Counter
from itertools import combinations

import pytest
import yaml
from click.testing import CliRunner
from grafana_foundation_sdk.models import units

from support import ROOT, program
from support.dashboards import DASHBOARDS, FILES, RULE_FILE, RULES, panels
from support.prometheus import promtool
from taskglass import ATTEMPT_ENDINGS, ConfigError, HealthStatus, OutcomeKind
from taskglass_cli import main
from taskglass_dashboards import write_to
from taskglass_metrics.catalog import FAMILIES
from taskglass_metrics.labels import SERVICE_LABELS

each_dashboard = pytest.mark.parametrize("name", DASHBOARDS)

RULE_TESTS = ROOT / "dashboards" / "alerts_test.yml"
# Unquoted, promtool's `0x10`, a run of zeros, would be read as a hexadecimal number.
RULE_CASES = yaml.safe_load(re.sub(r"values: (0x\d+)}", r"values: '\1'}", RULE_TESTS.read_text()))
SELECTOR = re.compile(r"(\w+\()?(taskglass_\w+)(\{[^}]*\})?(\[[^\]]*\])?")
SINCE = "taskglass_counting_since_timestamp_seconds"  # It has no task.
UNITS = {unit for name, unit in vars(units).items() if not name.startswith("_")}


def expressions(name):
    return [target["expr"] for panel in panels(name) for target in panel["targets"]]


# The SDK deprecates the classic format, which is the one that every Grafana version imports.
@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_the_committed_files_are_what_the_generator_makes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "dashboards")
    generated = importlib.import_module("generator").generate()
    assert len(generated) == len(DASHBOARDS) + 1
    for path, text in generated.items():
        assert (FILES / path).read_text() == text, "Run `python -m generator` in dashboards/."


@each_dashboard
def test_no_panels_overlap_or_leave_the_grid(name):
    def cells(panel):
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        assert w > 0 and h > 0 and x + w <= 24
        return {(column, row) for column in range(x, x + w) for row in range(y, y + h)}

    for one, other in combinations(DASHBOARDS[name]["panels"], 2):
        assert not cells(one) & cells(other), (one["title"], other["title"])
        assert one["id"] != other["id"]


@each_dashboard
def test_each_panel_has_a_title_a_description_and_a_unit(name):
    assert len({panel["title"] for panel in panels(name)}) == len(panels(name))
    for panel in panels(name):
        assert panel["title"] and panel["description"].endswith(".")
        assert panel["fieldConfig"]["defaults"]["unit"] in UNITS
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"]) > 0
        if panel["type"] == "timeseries":
            assert panel["options"]["legend"]["showLegend"]
            assert all(target["legendFormat"] for target in panel["targets"])


@each_dashboard
def test_everything_uses_the_one_datasource_variable(name):
    first, *queries = DASHBOARDS[name]["templating"]["list"]
    assert (first["name"], first["type"], first["query"]) == ("datasource",) * 2 + ("prometheus",)
    for user in [*queries, *panels(name), *(t for p in panels(name) for t in p["targets"])]:
        assert user["datasource"] == {"type": "prometheus", "uid": "${datasource}"}


@each_dashboard
def test_every_selector_matches_the_variables(name):
    variables = {each["name"]: each for each in DASHBOARDS[name]["templating"]["list"]}
    wanted = []
    may_be_absent = ("deployment_environment_name", "namespace")
    for label in (*may_be_absent, "job", "instance", "supervisor"):
        variable = variables[label]
        pattern = ".*" if label in may_be_absent else ".+"
        assert (variable["multi"], variable["includeAll"], variable["allValue"]) == (1, 1, pattern)
        wanted.append(f'{label}=~"${label}"')
    for expression in expressions(name):
        selectors = SELECTOR.findall(expression)
        assert selectors
        for _, metric, matchers, _ in selectors:
            assert all(each in matchers for each in wanted)
            assert ('task="$task"' in matchers) == (name == "task" and metric != SINCE)
    (deploys,) = DASHBOARDS[name]["annotations"]["list"]
    assert {found[2] for found in SELECTOR.findall(deploys["expr"])} == {f"{{{', '.join(wanted)}}}"}


def check_counters(expression):
    """Each use of a counter is one of the five that allow for new series. Returns the windows."""
    uses = Counter()
    for found in re.finditer(SELECTOR.pattern + r"(?: offset (\S+))?", expression):
        function, metric, matchers, window, offset = found.groups()
        if metric.endswith(("_total", "_bucket", "_sum", "_count")):
            uses[metric, matchers, offset or window.strip("[]"), function] += 1
        else:
            assert function not in ("rate(", "increase(")
    for (*series, _), times in uses.items():
        functions = {key[3]: count for key, count in uses.items() if list(key[:3]) == series}
        five = ["last_over_time(", None, "resets(", "count_over_time(", "increase("]
        assert functions == dict.fromkeys(five, times)
    return {key[2] for key in uses}


@each_dashboard
def test_panels_allow_for_new_series_with_grafanas_intervals(name):
    for panel in panels(name):
        for target in panel["targets"]:
            expression = target["expr"]
            if panel["title"] == "Tasks that need attention":  # It has the alerts' conditions.
                check_counters(expression.replace("increase(taskglass_loop_blocked", "", 1))
            else:
                windows = check_counters(expression)
                assert windows <= {"$__range" if target["instant"] else "$__rate_interval"}


def test_rules_allow_for_new_series():
    about_what_goes_on = ("TaskglassLoopBlocked", "TaskglassSubscriberFailing")
    for name, rule in RULES.items():
        if name in about_what_goes_on:
            assert [found[0] for found in SELECTOR.findall(rule["expr"])] == ["increase("]
        else:
            check_counters(rule["expr"])


@each_dashboard
def test_no_figure_is_green_without_data(name):
    for panel in panels(name):
        defaults = panel["fieldConfig"]["defaults"]
        if panel["type"] == "stat":  # Grafana gives a missing value the first step's color.
            base = defaults["thresholds"]["steps"][0]
            assert base.get("value") is None
            assert base["color"] == ("red" if panel["title"] == "Health" else "text")
        else:
            assert "noValue" not in defaults


@each_dashboard
def test_results_have_fixed_colors_and_many_names_are_cut_to_the_top(name):
    words = {
        "{{result}}": set(ATTEMPT_ENDINGS.values()),
        "{{outcome}}": set(OutcomeKind),
        "{{status}}": set(HealthStatus),
    }
    for panel in panels(name):
        for target in panel["targets"]:
            if (legend := target.get("legendFormat")) in words:
                colors = {
                    each["matcher"]["options"]: each["properties"][0]["value"]["fixedColor"]
                    for each in panel["fieldConfig"]["overrides"]
                }
                assert colors.keys() == words[legend]
                assert len(set(colors.values())) == len(colors)
            has_many = legend in ("{{task}}", "{{instance}}", "{{held_by}}", "{{limit}}")
            assert target["expr"].startswith("topk(") == has_many


def test_the_attention_table_links_to_the_task_dashboard():
    (table,) = (panel for panel in panels("overview") if panel["type"] == "table")
    url = table["fieldConfig"]["overrides"][0]["properties"][0]["value"][0]["url"]
    assert url.startswith(f"/d/{DASHBOARDS['task']['uid']}?")
    passed = re.findall(r"var-(\w+)=", url) + re.findall(r"\$\{(\w+):queryparam", url)
    assert set(passed) == {each["name"] for each in DASHBOARDS["task"]["templating"]["list"]}
    columns = table["transformations"][0]["options"]["include"]["names"]
    assert set(re.findall(r"__data\.fields\.(\w+)", url)) <= set(columns)


def test_every_metric_is_used_and_every_used_metric_exists():
    queries = [e for name in DASHBOARDS for e in expressions(name)]
    queries += [each["annotations"]["list"][0]["expr"] for each in DASHBOARDS.values()]
    queries += [rule["expr"] for rule in RULES.values()]
    used = {found[1].removesuffix("_bucket") for q in queries for found in SELECTOR.findall(q)}
    assert used == {family.sample_name for family in FAMILIES}


@pytest.mark.parametrize("name", RULES)
def test_each_alert_follows_the_conventions_and_has_a_runbook(name):
    rule = RULES[name]
    assert re.fullmatch(r"Taskglass([A-Z][a-z]+)+", name)
    assert rule["labels"]["severity"] in ("warning", "critical")
    assert rule["annotations"]["summary"]
    kept = re.search(r"by \(([^)]*)\)", rule["expr"])[1].split(", ")
    assert set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["description"])) <= set(kept)
    uid, query = re.search(r"/d/(.*)\?(.*)", rule["annotations"]["dashboard_url"]).groups()
    (dashboard,) = (each for each in DASHBOARDS.values() if each["uid"] == uid)
    variables = {each["name"] for each in dashboard["templating"]["list"]}
    assert set(re.findall(r"var-(\w+)", query)) == variables & set(kept)
    page, anchor = rule["annotations"]["runbook_url"].split("#")
    assert anchor == name.lower()
    opening = f"## {name}\n\n{rule['labels']['severity'].capitalize()}, after {rule['for']}:"
    runbook = (ROOT / page).read_text().partition(opening)[2].partition("\n## ")[0]
    assert re.search(r"`taskglass (status|queue|stack|cancel|pause|resume|run-now)\b", runbook)


def test_the_attributes_that_the_docs_promote_tell_services_apart():
    page = (ROOT / "docs/opentelemetry.md").read_text()
    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    promoted = {each.replace(".", "_") for each in config["otlp"]["promote_resource_attributes"]}
    assert promoted and promoted <= set(SERVICE_LABELS)


def test_each_alert_has_a_rule_test():
    assert set(re.findall(r'alertname="(\w+)"', RULE_TESTS.read_text())) == set(RULES)


@pytest.mark.service
@pytest.mark.parametrize("case", RULE_CASES["tests"], ids=lambda case: case["name"])
def test_each_alert_fires_when_it_should_and_is_otherwise_quiet(case, tmp_path):
    """One at a time, since all together come near a test's time limit on a busy machine."""
    files = [str(RULE_TESTS.parent / each) for each in RULE_CASES["rule_files"]]
    alone = RULE_CASES | {"rule_files": files, "tests": [case]}
    (tmp_path / "case.yml").write_text(json.dumps(alone))
    promtool("test", "rules", tmp_path / "case.yml")


@pytest.mark.service
def test_prometheus_accepts_the_configuration_and_rules(tmp_path):
    write_to(tmp_path)
    report = promtool("check", "config", "--lint-fatal", tmp_path / "prometheus/prometheus.yml")
    assert f"{len(RULES)} rules found" in report


@pytest.mark.service
def test_compose_accepts_the_file(tmp_path):
    write_to(tmp_path)
    command = [program("docker-compose"), "--file", tmp_path / "compose.yaml", "config"]
    done = subprocess.run(command, capture_output=True, text=True)  # It needs no Docker engine.
    assert done.returncode == 0, done.stderr
    assert set(yaml.safe_load(done.stdout)["services"]) == {"prometheus", "grafana", "jaeger"}


def test_the_stack_is_on_loopback_and_its_parts_find_each_other(tmp_path):
    write_to(tmp_path)

    def load(path):
        return yaml.safe_load((tmp_path / path).read_text())

    def on_host(service, inside):
        for volume in service["volumes"]:
            source, target, _ = volume.split(":")
            if inside.startswith(target):
                return tmp_path / (source + inside.removeprefix(target))

    prometheus, grafana, jaeger = load("compose.yaml")["services"].values()
    flags = dict(flag.split("=") for flag in prometheus["command"])
    assert flags["--web.listen-address"].startswith("127.0.0.1:")
    assert grafana["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert "GF_AUTH_ANONYMOUS_ORG_ROLE" not in grafana["environment"]  # Only Viewer is supported.
    assert "network_mode" not in jaeger
    assert all(port.startswith("127.0.0.1:") for port in jaeger["ports"])

    assert on_host(prometheus, flags["--config.file"]).is_file()
    assert on_host(grafana, "/etc/grafana/provisioning/datasources").is_dir()
    (provider,) = load("grafana/provisioning/dashboards/taskglass.yaml")["providers"]
    provided = on_host(grafana, provider["options"]["path"]).iterdir()
    assert {path.stem for path in provided} == set(DASHBOARDS)
    home = on_host(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert json.loads(home.read_text()) == DASHBOARDS["overview"]

    metrics, traces = load("grafana/provisioning/datasources/taskglass.yaml")["datasources"]
    assert metrics["url"] == f"http://{flags['--web.listen-address']}"
    assert traces["url"] in {f"http://{port.rpartition(':')[0]}" for port in jaeger["ports"]}
    scrape_interval = load("prometheus/prometheus.yml")["global"]["scrape_interval"]
    assert metrics["jsonData"] == {
        "timeInterval": scrape_interval,
        "exemplarTraceIdDestinations": [{"name": "trace_id", "datasourceUid": traces["uid"]}],
    }


def test_the_links_in_alerts_go_where_the_user_says(tmp_path):
    runbooks = "https://wiki.example/ops?page=a&v=1"
    grafana = "https://example.com/grafana/"
    options = ["--runbook-url", runbooks, "--grafana-url", grafana, "--service-label", "team"]
    assert CliRunner().invoke(main, ["dashboards", "--out", str(tmp_path), *options]).exit_code == 0
    (group,) = yaml.safe_load((tmp_path / "prometheus/alerts.yml").read_text())["groups"]
    for rule in group["rules"]:
        assert rule["annotations"]["runbook_url"] == f"{runbooks}#{rule['alert'].lower()}"
        assert rule["annotations"]["dashboard_url"].startswith(f"{grafana}d/taskglass-")
        assert all(", team, " in each for each in re.findall(r"by \([^)]*\)", rule["expr"]))
    assert ", team, " in (tmp_path / "grafana/dashboards/overview.json").read_text()


@pytest.mark.parametrize(
    "option",
    [
        {"runbook_url": "wiki/runbooks"},
        {"runbook_url": "https://wiki.example/page#top"},
        {"runbook_url": 'https://wiki.example/"{{ x }}'},
        {"grafana_url": "https://example.com/?orgId=1"},
        {"grafana_url": 3000},
        {"service_labels": ["app.kubernetes.io/part-of"]},
        {"service_labels": "instance"},
    ],
)
def test_a_wrong_option_writes_nothing(tmp_path, option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        write_to(tmp_path, **option)
    assert not list(tmp_path.iterdir())


def test_write_to_can_be_repeated_but_never_replaces_an_edit(tmp_path):
    out = tmp_path / "new" / "folder"
    written = write_to(str(out))
    assert sorted(written) == sorted(path for path in out.rglob("*") if path.is_file())
    assert (out / "prometheus/alerts.yml").read_text() == RULE_FILE.read_text()
    assert write_to(out) == written

    (out / "prometheus/alerts.yml").write_text("mine")
    (out / "compose.yaml").unlink()
    with pytest.raises(ConfigError, match=r"alerts\.yml.*Delete them"):
        write_to(out)
    assert (out / "prometheus/alerts.yml").read_text() == "mine"
    assert not (out / "compose.yaml").exists()

"""Task labels on counters and histograms. `OtelMetricsExporter` shares this code."""

import asyncio
import threading

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from support.labels import failures
from support.prometheus import promtool, samples, total
from taskglass import ConfigError, Supervisor, TaskSpec
from taskglass_metrics.labels import SERVICE_LABELS
from taskglass_prometheus import PrometheusExporter, _multiprocess

OTHER = "__other__"


async def job():
    pass


async def fail():
    raise OSError


def supervisor(exporter):
    return Supervisor(subscribers=exporter, log_failures=False, drain_timeout=60)


def scrape(registry):
    return generate_latest(registry).decode()


def attempts(text, *keys, result="succeeded"):
    found = samples(text, "taskglass_attempts_total", result=result)
    return {tuple(map(each.labels.get, keys)): each.value for each in found if each.value}


async def test_only_listed_labels_are_on_counters_and_histograms_and_none_on_gauges(registry):
    unlisted = CollectorRegistry()
    exporters = [PrometheusExporter(registry, labels=["team"]), PrometheusExporter(unlisted)]
    async with supervisor(exporters) as sup:
        for team in ("billing", "billing", 'a"\\', None):
            await sup.add(job, labels={"team": team, "tenant": 7})
        await sup.add(fail, labels={"team": "mail"})
    text = scrape(registry)
    assert attempts(text, "team") == {("billing",): 2, ('a"\\',): 1, (None,): 1}
    assert total(text, "taskglass_errors_total", team="mail", error_type="OSError") == 1
    assert total(text, "taskglass_attempt_wait_seconds_count", team="billing") == 2
    for metric in registry.collect():
        if metric.type == "gauge":
            assert not any("team" in sample.labels for sample in metric.samples)
    assert "tenant" not in text
    assert "team" not in scrape(unlisted)


@pytest.mark.service
async def test_keys_are_respelled_or_renamed_for_prometheus(registry):
    labels = {"app.tier": None, "job": "kind", "équipe": "team"}
    async with supervisor(PrometheusExporter(registry, labels=labels)) as sup:
        await sup.add(job, labels={"app.tier": "web", "job": "mail", "équipe": "é\n\ud800"})
    [(tier, kind, team)] = attempts(scrape(registry), "app_tier", "kind", "team")
    assert (tier, kind, team[0]) == ("web", "mail", "é")
    promtool("check", "metrics", stdin=scrape(registry))


@pytest.mark.parametrize(
    "key", ["task", "result", "pid", "instance", "le", "__name__", "1st", "é", *SERVICE_LABELS]
)
def test_a_key_that_cannot_be_a_name_is_refused_with_a_fix_that_works(key):
    with pytest.raises(ConfigError, match="another name") as caught:
        PrometheusExporter(labels=[key])
    PrometheusExporter(labels={key: str(caught.value).split("'")[-2]})


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"labels": ["a.b", "a-b"]}, "'a.b' has that name too"),
        ({"labels": {"team": 5}}, "only ASCII"),
        ({"labels": [5]}, "keys of task labels"),
        ({"labels": True}, "keys of task labels"),
        ({"labels": list("abcdefghi")}, "up to 8"),
        ({"max_label_values": 0}, "max_label_values"),
        ({"max_label_sets": None}, "max_label_sets"),
    ],
)
def test_a_wrong_option(options, said):
    with pytest.raises(ConfigError, match=said):
        PrometheusExporter(**options)


async def test_a_noisy_label_leaves_the_others_their_values_until_the_sets_run_out(registry):
    options = {"labels": ["team", "tenant"], "max_label_values": 2, "max_label_sets": 4}
    async with supervisor(PrometheusExporter(registry, **options)) as sup:
        for team, tenant in ["a1", "a2", "a3", "a4", "b5", "b1", "a1"]:
            await sup.add(job, labels={"team": team, "tenant": tenant})
    assert attempts(scrape(registry), "team", "tenant") == {
        ("a", "1"): 2,
        ("a", "2"): 1,
        ("a", OTHER): 2,
        ("b", OTHER): 1,
        (OTHER, OTHER): 1,
    }


async def test_counts_by_label_are_exact_through_a_tiny_queue(registry):
    release = threading.Event()

    class Held(PrometheusExporter):
        def on_batch(self, events):
            release.wait()
            super().on_batch(events)

    async with supervisor(Held(registry, labels={"team": "owner"}, capacity=2)) as sup:
        for fn in (job, fail):
            await asyncio.gather(*(sup.add(fn, labels={"team": n % 2}) for n in range(101)))
        release.set()
    text = scrape(registry)
    assert total(text, "taskglass_subscriber_events_dropped_total") > 290
    for result in ("succeeded", "failed"):
        assert attempts(text, "owner", result=result) == {("0",): 51, ("1",): 50}
    assert total(text, "taskglass_tasks_finished_total", owner="0") == 102


async def test_a_flood_of_values_makes_51_sets(registry):
    exporter = PrometheusExporter(registry, labels="tenant")
    async with supervisor(exporter):
        exporter.on_batch(failures(10_000))
    counts = attempts(scrape(registry), "tenant", result="failed")
    assert (len(counts), sum(counts.values())) == (51, 10_000)


async def test_workers_that_follow_one_another_add_up_and_stay_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    for worker in range(5):
        exporter = PrometheusExporter(labels=["tenant", "team"], max_label_sets=3)
        try:
            async with supervisor(exporter) as sup:
                for tenant in [*(f"{worker}-{n}" for n in range(1, 5) if worker), "first"]:
                    await sup.add(TaskSpec.once(job, labels={"team": "a", "tenant": tenant}))
        finally:
            _multiprocess._close_all_files()  # As when the process ends.
    registry = CollectorRegistry()
    MultiProcessCollector(registry, str(tmp_path))
    counts = attempts(scrape(registry), "tenant")
    assert (counts["first",], len(counts), sum(counts.values())) == (5, 2 * 3 + 1, 21)


async def test_supervisors_of_one_name_must_list_the_same_labels(registry):
    async with supervisor(PrometheusExporter(registry, labels=["a", "b"])):
        async with supervisor(PrometheusExporter(registry, labels=["b", "a"])):
            pass
        with pytest.raises(ConfigError, match="same options"):
            await supervisor(PrometheusExporter(registry)).start()

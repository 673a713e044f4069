"""The multiprocess format is undocumented, so check that the installed client reads ours right."""

import asyncio
import os
import shutil
import time

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.multiprocess import MultiProcessCollector

from support.holds import await_count, hold_everything, idle_queue
from taskglass import FileLeader, Supervisor, TaskSpec, current
from taskglass_metrics.catalog import FAMILIES
from taskglass_prometheus import PrometheusExporter, _multiprocess
from taskglass_prometheus._collector import StoreCollector

AWKWARD = 'a "name" with \\, {é} and _total'
SINCE = "taskglass_counting_since_timestamp_seconds"


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    yield tmp_path
    _multiprocess._close_all_files()


def table(metrics):
    """Each value, by its family's name, type and help, and its own name and labels."""
    rows = [
        ((each.name, each.type, each.documentation, name, *sorted(labels.items())), value)
        for each in metrics
        for name, labels, value, *_ in each.samples
    ]
    assert len(dict(rows)) == len(rows)
    return dict(rows)


def read_by_the_client(directory):
    return table(MultiProcessCollector(CollectorRegistry(), str(directory)).collect())


async def write_every_metric(directory):
    """Leave a worker's files in `directory / "copy"`, and return what it meant them to say."""

    async def job(seconds):
        await asyncio.sleep(seconds)
        raise ConnectionError

    async def beat():
        current().heartbeat()
        await asyncio.Event().wait()

    options = {
        "max_concurrent": 1,
        "leader": FileLeader(directory / "leader"),
        "grace": 0,
        "queue": idle_queue(directory / "queue"),
    }
    async with Supervisor(subscribers=PrometheusExporter(), log_failures=False, **options) as sup:
        for seconds in (0, 0.3, 0.3, 7, 10_000):
            await sup.add(TaskSpec.once(job, name=AWKWARD), seconds)
        for number in range(10):  # Enough for the files to outgrow their first 64 KiB.
            await sup.add(TaskSpec.once(job, name=f"job-{number}"), number)
        hold_everything(sup)
        await_count(sup)
        sup.add(TaskSpec.periodic(asyncio.sleep, every=100), 0)
        await asyncio.sleep(1)
        sup.add(beat), sup.add(beat)
        await asyncio.sleep(1)

        files = _multiprocess.worker_files_in(directory.resolve())
        collector = StoreCollector(CollectorRegistry())
        collector.store = files.store
        deadline = time.monotonic() + 30
        while True:  # Until nothing, such as the loop's lag, has moved during the copy.
            assert time.monotonic() < deadline
            meant = table(collector.collect())
            files.publish(everything=True)
            copy = directory / "copy"
            copy.mkdir(exist_ok=True)
            for path in directory.glob("*.db"):
                shutil.copy(path, copy)
            complete = {key[0] for key in meant} == {family.name for family in FAMILIES}
            idle = not sup.stats().subscribers["prometheus"].depth
            if complete and idle and meant == table(collector.collect()):
                sup.request_shutdown()
                return meant


async def test_the_client_reads_every_sample_as_it_was_written(directory):
    meant = await write_every_metric(directory)
    assert read_by_the_client(directory / "copy") == pytest.approx(meant, rel=1e-14)


async def test_the_client_merges_two_workers_as_the_catalogue_says(directory):
    meant = await write_every_metric(directory)
    copy = directory / "copy"
    for path in list(copy.iterdir()):  # A second worker, with every value 3 higher.
        rows = _multiprocess._open_values.read_all_values_from_file(str(path))
        other = path.with_name(path.name.replace("seat-0", "seat-1"))
        _multiprocess._replace(other, {key: value + 3 for key, value, *_ in rows})
    merges = {family.name: family.merge for family in FAMILIES}
    merged = {"sum": lambda v: 2 * v + 3, "min": lambda v: v, "max": lambda v: v + 3}
    merged["mostrecent"] = lambda v: v + 3
    found = read_by_the_client(copy)
    bounds = {float(dict(key[4:]).get("le", "inf")) for key in meant}
    assert found.keys() == meant.keys()
    for key, value in meant.items():
        name = key[0]
        sample = key[3]
        labels = dict(key[4:])
        if sample.endswith(("_bucket", "_count")):  # Running totals, of buckets that each gained 3.
            below = sum(bound <= float(labels.get("le", "inf")) for bound in bounds)
            assert found[key] == 2 * value + 3 * below, key
        else:
            assert found[key] == pytest.approx(merged[merges[name]](value), rel=1e-14), key


def test_counting_goes_on_from_the_first_worker_until_its_files_are_removed(directory):
    def since_of_a_new_worker():
        with Supervisor(subscribers=PrometheusExporter()):
            pass
        _multiprocess._close_all_files()
        (since,) = (v for key, v in read_by_the_client(directory).items() if key[0] == SINCE)
        return since

    assert since_of_a_new_worker() == pytest.approx(time.time(), abs=60)
    os.utime(directory / "taskglass-counting-since", (1000, 1000))
    assert since_of_a_new_worker() == 1000
    for path in directory.glob("*.db"):
        path.unlink()
    assert since_of_a_new_worker() == pytest.approx(time.time(), abs=60)

"""A service with one singleton, which a test in virtual time starts and stops."""

import asyncio
import json
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from taskglass import FileLeader, PostgresLeader, Supervisor, TaskSpec, current
from taskglass.testing import Recorder, wall_clock

MINUTE = 60
HOUR = 3_600
DAY = 86_400

both_leaders = pytest.mark.parametrize(
    "app", ["file", pytest.param("postgres", marks=pytest.mark.service)], indirect=True
)


def at(day, clock="00:00"):
    """A time in January 2030, in which virtual time begins."""
    hour, minute = map(int, clock.split(":"))
    return datetime(2030, 1, 1, hour, minute, tzinfo=UTC) + timedelta(days=day - 1)


async def sleep_until(moment):
    await asyncio.sleep((moment - wall_clock()).total_seconds())


def quick_leader(dsn, name, lease):
    """One that tries for its lock often."""
    leader = PostgresLeader(dsn, name, lease=lease)
    leader.poll_interval = 0.05
    return leader


class Service:
    def __init__(self, folder):
        self.leader = FileLeader(folder / "lock")
        self.folder = Path(f"{folder / 'lock'}.records")
        self.starts = []
        self.successes = []
        self.events = []
        self.takes = 0
        self.error = None

    async def report(self, *_args):
        self.starts.append(tick := current().scheduled_at)
        await asyncio.sleep(self.takes)
        if self.error:
            raise self.error
        self.successes.append(tick)

    def nightly(self, expression="30 2 * * *", **options):
        options = {"name": "report", "singleton": True} | options
        return TaskSpec.cron(self.report, expression, **options)

    def periodic(self, every, **options):
        return TaskSpec.periodic(self.report, every, name="report", singleton=True, **options)

    @asynccontextmanager
    async def process(self, *specs):
        recorder = Recorder()
        sup = Supervisor(specs=specs, leader=self.leader, subscribers=recorder, log_failures=False)
        async with sup:
            await asyncio.sleep(1)  # Virtual time waits for the election and the records.
            yield sup
        self.events += recorder.events

    async def run_until(self, moment, *specs):
        """Returns the process's health at the end, and its shutdown's report."""
        async with self.process(*specs) as sup:
            await sleep_until(moment)
            return sup.health(), await sup.shutdown()

    def find(self, kind):
        return [event for event in self.events if event.kind == kind]

    @property
    def missed(self):
        return [event.count for event in self.find("runs_missed")]

    @property
    def notices(self):
        return [e.error.message if e.error else e.detail for e in self.find("record_notice")]

    @property
    def files(self):
        return sorted(self.folder.glob("task-*.json"))

    def records(self):
        with closing(self.leader._new_store(durable=False)) as store:
            return store.read(store.keys())

    def replace_record(self, text):
        [(key, old)] = self.records().items()
        with closing(self.leader._new_store(durable=False)) as store:
            assert store.swap(key, old, text)

    def edit_record(self, **fields):
        [text] = self.records().values()
        self.replace_record(json.dumps(json.loads(text) | fields))

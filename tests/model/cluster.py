"""Several supervisors, each standing for a process, share one singleton through one lock."""

import asyncio
import json
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from model.leaders import (
    RIVAL,
    Database,
    MemoryLeader,
    in_real_time,
    is_any_thread_at_work,
    let_records_settle,
)
from taskglass import Backoff, Supervisor, TaskSpec, current, testing

EVERY = 10
GRACE = 4
STANDBY_WAIT = 0.25
UNWELL_FOR = 60
PLACEMENT_TRIES = 20
MOST_PROCESSES = 3
DURATIONS = 0, 0, 1.03, 3.07, 26.11  # None ends on a tick, or as an operation comes.


class ClusterPlan(NamedTuple):
    mode: str
    options: dict
    attempts: list[tuple[float, bool, bool]]  # Seconds, whether it fails, and ignores a stop.
    operations: list[tuple]


def draw_cluster_plan(rng):
    pick = rng.choice
    options = {
        "max_retries": pick([0, 1, 3]),
        "backoff": Backoff.constant(pick([0.53, 13.19])),
        "catch_up": pick([None, None, 0, 4]),
        "timeout": pick([None, None, 12.3]),
        "on_shutdown": pick(["finish", "interrupt"]),
    }
    attempts = [(pick(DURATIONS), rng.random() < 0.3, rng.random() < 0.2) for _ in range(11)]
    kinds = {
        lambda: ("advance", pick([0.5, 2, 7, 11, 34])): 8,
        lambda: ("start", rng.random() < 0.7): 4,
        lambda: ("cancel", pick([0, 0, 1, 2])): 0.5,
        lambda: ("add", rng.randrange(3)): 1,
        lambda: ("fill_disk", pick([2, 11, 34])): 0.7,
        lambda: ("stop", pick([0, 0, 1, 2])): 2,
        lambda: ("crash", pick([0, 0, 1, 2])): 2,
        lambda: ("take_lock",): 1,
        lambda: ("free_lock",): 2,
        lambda: ("steer", "pause", rng.randrange(3)): 0.5,
        lambda: ("steer", "resume", rng.randrange(3)): 2,
        lambda: ("replay",): 0.5,
        lambda: ("fall_ill",): 0.3,
    }
    operations = [kind() for kind in rng.choices(list(kinds), list(kinds.values()), k=40)]
    return ClusterPlan(pick(["cron", "periodic"]), options, attempts, operations)


def wall():
    return testing.wall_clock().timestamp()


class Start(NamedTuple):
    at: float
    process: "Process"


class Process:
    def __init__(self, cluster, has_task):
        self.leader = MemoryLeader(cluster.database)
        self.leader._standby_wait = STANDBY_WAIT
        self.has_task = has_task
        self.recorder = testing.Recorder()
        self.sup = Supervisor(
            specs=[cluster.spec_for(self)] if has_task else [],
            leader=self.leader,
            subscribers=self.recorder,
            grace=GRACE,
            log_failures=False,
            loop_block_threshold=None,
        )
        self.last_events = None  # Of one that has crashed.
        self.ill_until = 0

    @property
    def events(self):
        return self.last_events or self.recorder.events

    @property
    def handle(self):
        return self.sup.tasks(name="report")[-1]

    @property
    def rank(self):
        return wall() >= self.ill_until, self.leader.holds


class Cluster:
    def __init__(self, plan):
        self.plan = plan
        self.database = Database()
        self.all = []
        self.up = []
        self.running = None  # The process whose call is under way.
        self.starts = defaultdict(list)  # By tick.
        self.calls = 0
        self.succeeded = set()
        self.faults = []
        self.pauses = []
        self.paused = False
        self.yet_to_hear = []  # Of a pause, which reaches the others only through the record.
        self.replays = 0
        self.known_assignee = None  # The last that every process has heard of.
        self.calm = False
        self.origin = wall()

    def spec_for(self, process):
        async def report():
            if process.last_events:
                return
            tick = round(current().scheduled_at.timestamp() - self.origin, 2)
            self._begin_call(process, tick)
            seconds, fails, stubborn = self.plan.attempts[self.calls % len(self.plan.attempts)]
            end = wall() + seconds * (not self.calm)
            interrupted = False
            try:
                while wall() < end - 0.001 and not process.last_events:
                    try:
                        await asyncio.sleep(end - wall())
                    except (asyncio.CancelledError, GeneratorExit):
                        if not stubborn:
                            raise
                        interrupted = True
            finally:
                if not process.last_events:
                    self.running = None
            if interrupted or (fails and not self.calm):
                raise OSError
            if not process.last_events:
                self.succeeded.add(tick)

        options = self.plan.options | {"name": "report", "singleton": True}
        if self.plan.mode == "cron":
            return TaskSpec.cron(report, f"*/{EVERY} * * * * *", **options)
        return TaskSpec.periodic(report, EVERY, **options)

    def _begin_call(self, process, tick):
        wrong = {
            "beside another call": self.running is not None,
            "with no claim": not self._record()["running"],
            "during a pause": self.paused and process not in self.yet_to_hear,
            "after its success": tick in self.succeeded,
            "too often": len(self.starts[tick]) > self.plan.options["max_retries"],
        }
        self.faults += [f"tick {tick} started {how}" for how, found in wrong.items() if found]
        self.running = process
        self.calls = self.calls + 1
        self.starts[tick].append(Start(wall() - self.origin, process))

    def _record(self):
        with self.database.mutex:
            [text] = self.database.texts.values() or ["{}"]
        return json.loads(text)

    def _is_claimed(self):
        """A run begins with its claim, a moment before its call."""
        record = self._record()
        return record["running"] and record["owner"].partition("/")[0] in self.database.alive

    def _candidates(self):
        return [process for process in self.up if process.has_task]

    def _runners(self):
        """Those in which the singleton is planned. A pause hides that."""
        planned = ("scheduled", "backoff", "ready")
        return [each for each in self._candidates() if each.handle.state in planned]

    async def play(self):
        try:
            for name, *arguments in [("start", True), *self.plan.operations]:
                await getattr(self, name)(*arguments)
                await self._settle()
            self.calm = True
            for step in self.start(True), self.add(0), self.free_lock(), self.steer("resume", 0):
                await step
                await self._settle()
            end = wall() - self.origin
            for seconds in (max(DURATIONS), max(DURATIONS), 2 * EVERY):
                await self.advance(seconds)
                await self._settle()
        finally:
            self.calm = True
            await asyncio.gather(*(process.sup.shutdown() for process in self.all))
            await asyncio.sleep(max(DURATIONS))
        assert not self.faults
        self._check_every_tick_is_accounted_for(end)
        self._check_unfinished_runs_were_retried(end)
        for process in self.all:
            self._check_catching_up(process)

    async def _settle(self):
        await in_real_time(self._check_somebody_leads)
        await asyncio.sleep(0.0013)  # For the records, and so that no two things come at once.
        await in_real_time(self._check_somebody_leads)
        await self._await_placement()
        assert not self.faults

    async def _await_placement(self):
        """A standby sees a vacancy in real time, and waits for the leader in virtual time."""
        for _ in range(PLACEMENT_TRIES):
            assignee = self._record().get("assignee")
            if assignee == self.known_assignee and self._is_placed():
                return
            await let_records_settle([each.leader for each in self._candidates()])
            self.known_assignee = assignee
            if not self._is_placed():
                await asyncio.sleep(STANDBY_WAIT + 0.0013)
        raise AssertionError(f"The singleton is not where it belongs: {self._record()}")

    def _is_placed(self):
        """It is with exactly one process, the best that has it, unless old code still runs."""
        candidates = self._candidates()
        if not candidates:
            return True
        well, leads = max(each.rank for each in candidates)
        record = self._record()
        process = record.get("assignee", "").partition("/")[0]
        if record.get("rank") != [well, 0, leads] or process not in self.database.alive:
            return False
        if self.paused or self.running is not None:
            return True
        return [each.rank for each in self._runners()] == [(well, leads)]

    def _check_somebody_leads(self):
        """At once: a leader that shuts down hands over before its code has ended."""
        leading = [process for process in self.up if process.sup.stats().leader]
        assert leading == [process for process in self.up if process.leader.holds]
        assert len(leading) == bool(self.up and self.database.holder != RIVAL)

    def _pick(self, index):
        """0 is the leader, if there is one."""
        return sorted(self.up, key=lambda each: not each.leader.holds)[index % len(self.up)]

    async def advance(self, seconds):
        """It stops where a process counts as well again, so that the others can hear of that."""
        end = wall() + seconds
        for moment in sorted(each.ill_until for each in self.up if wall() < each.ill_until < end):
            await asyncio.sleep(moment - wall() + 0.0013)
            await self._await_placement()
        await asyncio.sleep(end - wall())

    async def fill_disk(self, seconds):
        """Between runs, since a result that cannot be saved may rightly be lost."""
        with self.database.mutex:
            if self.running is not None or not self._record() or self._is_claimed():
                return
            self.database.is_full = True
        calls = self.calls
        await asyncio.sleep(seconds)
        assert self.calls == calls
        self.database.is_full = False
        await let_records_settle([each.leader for each in self._candidates()])

    async def add(self, index):
        if self.up and not (process := self._pick(index)).has_task:
            process.has_task = True
            process.sup.add(self.spec_for(process))

    async def cancel(self, index):
        """Between runs, since a canceled one is not retried."""
        if not self.up or self.running is not None:
            return
        process = self._pick(index)
        if process.has_task and process.handle.state in ("scheduled", "standby"):
            process.has_task = False
            process.handle.cancel()

    async def start(self, has_task):
        if len(self.up) < MOST_PROCESSES:
            self.all.append(process := Process(self, has_task))
            self.up.append(process)
            await process.sup.start()

    async def stop(self, index):
        if self.up:
            self.up.remove(process := self._pick(index))
            process.sup.request_shutdown()

            def check():
                assert not process.leader.holds

            await in_real_time(check)

    async def crash(self, index):
        """Not just after a claim or a result, where it may rightly cost a retry or repeat a run."""

        def crash_if_at_rest():
            with self.database.mutex:
                assert not is_any_thread_at_work()
                assert not process.has_task or process.handle.state != "ready"
                process.last_events = process.events
                process.leader.crash()

        if self.up:
            self.up.remove(process := self._pick(index))
            await in_real_time(crash_if_at_rest)
            self.running = None if self.running is process else self.running
            process.sup.request_shutdown(skip_grace=True)

    async def take_lock(self):
        self.database.holder = RIVAL

    async def free_lock(self):
        if self.database.holder == RIVAL:
            self.database.holder = None

    async def steer(self, method, index):
        candidates = self._candidates()
        if not candidates or self.paused == (method == "pause"):
            return

        def check_all_know():
            for process in candidates:
                assert (process.handle.info().requested == "pause") == self.paused
                # An attempt that has begun makes its call a turn of the loop later.
                assert process.handle.state != "running" or self.running is process

        await in_real_time(check_all_know)
        self.paused = False
        asked = candidates[index % len(candidates)]
        assert getattr(asked.handle, method)()
        if method == "pause":
            self.paused = True
            self.yet_to_hear = [process for process in candidates if process is not asked]
            self.pauses.append([wall() - self.origin, None])
        else:
            self.pauses[-1][1] = wall() - self.origin
        await in_real_time(check_all_know)
        self.yet_to_hear = []

    async def replay(self):
        """A replayed tick is a run like any other, once it has begun."""
        runners = self._runners()
        if runners and runners[0].handle.state == "scheduled":
            self.replays += 1
            tick = -self.replays * EVERY
            moment = datetime.fromtimestamp(self.origin + tick).astimezone()
            assert runners[0].handle.run_now(scheduled_at=moment)
            await asyncio.sleep(0.0013)
            assert tick in self.starts

    async def fall_ill(self):
        """A process whose health is down leaves the singleton to one that is well."""
        if not (runners := self._runners()):
            return

        async def fail():
            raise OSError

        process = runners[0]
        spec = TaskSpec.worker(fail, critical=True, backoff=Backoff.constant(0.01))
        handle = process.sup.add(spec)
        await asyncio.sleep(0.05)
        await let_records_settle([process.leader])
        process.ill_until = wall() + UNWELL_FOR
        handle.cancel()

    def _missed_by(self, process):
        """Each tick, with when it was counted."""
        for event in process.events:
            if event.kind == "runs_missed":
                first = datetime.fromisoformat(event.detail.split()[-2]).timestamp() - self.origin
                for number in range(event.count):
                    yield first + number * EVERY, event.time_ns / 1e9 - self.origin

    def _check_every_tick_is_accounted_for(self, end):
        seen = Counter(tick for process in self.all for tick, _ in self._missed_by(process))
        seen += Counter(self.starts.keys())
        assert [tick for tick, times in seen.items() if times > 1] == []
        for tick in range(EVERY, int(end), EVERY):
            # A pause also takes the one tick that was waiting behind a run, or for a leader.
            assert tick in seen or any(self._began(a) < tick <= b for a, b in self.pauses), tick

    def _began(self, pause):
        """Whoever takes a paused record counts nothing, so it reaches back to the last tick run."""
        begun = [(starts[0].at, tick) for tick, starts in self.starts.items()]
        started_at, tick = max((each for each in begun if each[0] <= pause), default=(0, 0))
        is_replay = tick < 0
        return started_at - EVERY if is_replay else tick

    def _check_unfinished_runs_were_retried(self, end):
        for tick, starts in self.starts.items():
            if tick < end and tick not in self.succeeded:
                assert len(starts) == self.plan.options["max_retries"] + 1, tick

    def _check_catching_up(self, process):
        bound = self.plan.options["catch_up"]
        bound = float("inf") if bound is None else bound
        for tick, counted_at in self._missed_by(process):
            too_old = counted_at - tick > min(EVERY, bound) - 0.001
            by_pause = any(a - 0.001 < counted_at < b + 0.001 for a, b in self.pauses)
            assert too_old or by_pause, f"tick {tick} could have run"
        takes = [at - self.origin for at in process.leader.took_at]
        for tick, [first, *_] in self.starts.items():
            # One that was claimed in time, just as the singleton moved, is not made up.
            claimed = self.origin + tick in process.leader.inherited_runs
            if first.process is process and tick >= 0 and not claimed:
                came_at = max(at for at in takes if at <= first.at + 0.0001)
                assert tick <= first.at + 0.001, f"tick {tick} ran early"
                assert came_at - tick <= bound + 0.001, f"tick {tick} was made up too late"

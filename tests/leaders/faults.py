"""Four processes run scheduled.py through seeded faults, and then its journal is judged.

The long version: PYTHONPATH=tests python tests/leaders/faults.py faults postgres|file COUNT [SEED]
With `handovers` for `faults`, it times that many clean handovers at the default lease.
"""

import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, nullcontext
from itertools import combinations
from pathlib import Path
from statistics import median

from support import eventually
from support.journal import FOLDER, Entry, Journal
from support.postgres import running_cluster
from support.processes import python

LEASE = 1.5
MAX_RETRIES = {"second": 3, "second_once": 0, "slow": 3, "slow_once": 0}


class LongJournal(Journal):
    """Parses each line once."""

    def __init__(self, path):
        super().__init__(path)
        self._read = 0
        self._entries = defaultdict(list)

    def entries(self, kind, after=0):
        with self.path.open() as file:
            file.seek(self._read)
            lines = file.read().split("\n")[:-1]
        for line in lines:
            of, pid, at, detail = line.split(" ", 3)
            self._entries[of].append(Entry(of, int(pid), float(at), detail))
            self._read += len(line) + 1
        return [entry for entry in self._entries[kind] if entry.time > after]


class Fleet(ExitStack):
    def __init__(self, journal, postgres, seed, lease=LEASE, slow=10):
        super().__init__()
        self.journal = journal
        self.postgres = postgres
        self.random = random.Random(seed)
        self.env = {"JOURNAL": journal.path, "LOCK": journal.path.with_name("lock"), "SLOW": slow}
        if postgres:
            self.env |= {"DSN": postgres.dsn, "LOCK": "faults", "LEASE": lease}
        self.processes = []
        self.freezes = []

    def fill(self):
        while len(self.processes) < 4:
            self.processes.append(self.enter_context(python(FOLDER / "scheduled.py", **self.env)))

    def victim(self):
        """Mostly the last process that took the lead."""
        spare = self.random.choice(self.processes)
        aimed = self.random.random() < 0.85
        last = self.journal.entries("leader")[-1].pid
        return next((each for each in self.processes if aimed and each.pid == last), spare)

    def end(self, victims, how):
        for each in victims:
            self.processes.remove(each)
            each.send_signal(how)
        if self.processes:
            self.fill()
        for each in victims:
            each.wait(60)

    def sigterm(self):
        self.end([self.victim()], signal.SIGTERM)

    def kill_9(self):
        self.end([self.victim()], signal.SIGKILL)

    def sigstop(self):
        victim = self.victim()
        began = time.time()
        victim.send_signal(signal.SIGSTOP)
        time.sleep(self.random.choice([0.3, 1, 3, 6]))
        victim.send_signal(signal.SIGCONT)
        self.freezes.append((victim.pid, began, time.time()))

    def all_down(self):
        self.end(list(self.processes), self.random.choice([signal.SIGTERM, signal.SIGKILL]))
        time.sleep(self.random.uniform(0, 3))
        self.fill()

    def killed_backend(self):
        locks = "pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')"
        self.postgres.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name ="
            f" 'taskglass:faults' AND {self.random.choice([locks, f'NOT {locks}', 'true'])}"
        )

    def restarted_server(self):
        self.postgres.stop(crash=self.random.random() < 0.5)
        time.sleep(self.random.uniform(0, 2))
        self.postgres.start()


def run(journal, postgres, count, seed, slow=10):
    """Returns the figures of a run in which every promise held. `slow` is a period in seconds."""
    periods = {"second": 1, "second_once": 1, "slow": slow, "slow_once": slow}
    kinds = ["sigterm", "kill_9", "sigstop", "all_down"]
    kinds += ["killed_backend", "restarted_server"] if postgres else []
    with Fleet(journal, postgres, seed, slow=slow) as fleet:
        faults = (kinds * count)[:count]
        fleet.random.shuffle(faults)
        fleet.fill()
        journal.await_entry("end")
        for fault in faults:
            began = time.time()
            getattr(fleet, fault)()
            if fleet.random.random() < 0.7:  # Otherwise the next one hits the recovery.
                journal.await_entry("start", after=time.time())
            time.sleep(fleet.random.uniform(0, 1.5))
        # A later run of each shows that all earlier ticks have been dealt with.
        last = {name: began // period * period for name, period in periods.items()}
        eventually(lambda: all_past(journal, last), timeout=90, every=0.3)
        fleet.end(list(fleet.processes), signal.SIGKILL)
    return judge(journal, periods, last, fleet.freezes) | Counter(faults)


def time_handovers(journal, postgres, count, seed):
    """The seconds from SIGTERM until a standby leads, and the ticks that were missed."""
    took = []
    with Fleet(journal, postgres, seed, lease=5) as fleet:
        fleet.fill()
        first = journal.await_entry("end").time
        for _ in range(count):
            time.sleep(fleet.random.uniform(2, 3))
            pid = journal.entries("leader")[-1].pid
            began = time.time()
            fleet.end([each for each in fleet.processes if each.pid == pid], signal.SIGTERM)
            took.append(journal.await_entry("leader", after=began).time - began)
    missed = sum(row[-1] for row in rows(journal, "missed") if row[1] > first)
    return {"median": median(took), "longest": max(took), "missed": missed}


def rows(journal, kind):
    return [(each.pid, each.time, *json.loads(each.detail)) for each in journal.entries(kind)]


def all_past(journal, last):
    starts = rows(journal, "start")
    return {name for _, _, name, tick, _ in starts if tick > last[name]} == set(last)


def judge(journal, periods, last, freezes):
    assert not [row for row in rows(journal, "trouble") if "damaged" in row[2]]
    figures = Counter()
    for name, period in periods.items():
        mine = {
            kind: [(pid, at, *rest) for pid, at, task, *rest in rows(journal, kind) if task == name]
            for kind in ("start", "step", "end", "fail", "missed", "cut_short", "saved")
        }
        figures += every_tick_is_accounted_for(name, period, mine, last[name])
        figures += none_starts_too_often(name, mine)
        figures += no_two_runs_overlap(name, mine, freezes)
    return figures


def every_tick_is_accounted_for(name, period, mine, last):
    started, succeeded = ({row[2] for row in mine[kind]} for kind in ("start", "end"))
    failed = {row[2] for row in mine["fail"] + mine["cut_short"]}
    missed = [first + n * period for _, _, first, count in mine["missed"] for n in range(count)]
    known = started | failed | set(missed)
    first = min(tick for tick in known if tick % period == 0)  # A start-up run is off the grid.
    ticks = set(range(int(first), int(last) + 1, period))
    assert not ticks - succeeded - failed - set(missed), (name, "lost")
    assert not started & set(missed), (name, "ran, and was counted as missed")
    return Counter(
        ticks=len(ticks),
        succeeded=len(ticks & succeeded),
        missed=len(ticks & set(missed)),
        failed=len(ticks & failed - succeeded),
        counted_missed_twice=len(missed) - len(set(missed)),
        succeeded_on_a_retry=len(ticks & failed & succeeded),
    )


def none_starts_too_often(name, mine):
    starts = defaultdict(list)
    repeats = 0
    for _, at, tick, _ in mine["start"]:
        starts[tick].append(at)
    assert max(map(len, starts.values())) <= MAX_RETRIES[name] + 1, name
    for pid, ended, tick, _ in mine["end"]:
        if again := [at for at in starts[tick] if at > ended]:
            saves = [at for by, at, run_at in mine["saved"] if by == pid and run_at != tick]
            assert not any(ended < at < max(again) for at in saves), (name, tick, "was recorded")
            repeats += 1
    return Counter(repeated_after_an_unsaved_success=repeats)


def no_two_runs_overlap(name, mine, freezes):
    times = defaultdict(list)
    for pid, at, _, attempt in mine["start"] + mine["step"] + mine["end"]:
        times[pid, attempt].append(at)
    spans = [(min(each), max(each), pid) for (pid, _), each in times.items()]
    long = [(pid, began, ended) for pid, began, ended in freezes if ended - began > LEASE]
    overlaps = [(a, b) for a, b in combinations(sorted(spans), 2) if b[0] < a[1]]
    for pair in overlaps:
        assert any(
            pid == frozen and start - 0.1 < ended and began < end
            for start, end, pid in pair
            for frozen, began, ended in long
        ), (name, pair)
    return Counter(overlaps_with_a_frozen_process=len(overlaps))


if __name__ == "__main__":
    what, lock, count, seed = [*sys.argv[1:], 1][:4]
    check = {"faults": run, "handovers": time_handovers}[what]
    path = Path(tempfile.mkdtemp(prefix="taskglass-faults-"), "journal")
    print("The journal is", path)
    with running_cluster() if lock == "postgres" else nullcontext() as cluster:
        print(json.dumps(check(LongJournal(path), cluster, int(count), int(seed)), indent=1))

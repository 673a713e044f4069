"""What is drawn: a supervisor's options, a list of operations, and how the run ends."""

from typing import NamedTuple

from taskglass import Backoff, Limit

SECONDS = 0, 0.1, 0.5, 1, 2, 7, 61
LIMIT = None, 0.5, 1, 3
BACKOFF = Backoff.constant(0.5), Backoff.exponential(0.4, max=3)
WHO = None, "operator"
PATIENCE = 30.0137  # For a block that is left, before the shutdown is requested.

STEPS = {
    "loop": (
        "ok ok fail fail fatal sleep sleep hang swallow survive protect watch spawn self_cancel"
        " children children await_other throttled to_thread to_stuck_thread"
    ),
    "thread": "ok fail wait awaitable children unaware stuck",
    "process": "ok fail wait crash unaware stuck",
}

LIMITS = {
    limit.name: limit
    for limit in (
        Limit("rate", rate=2, per=1.5),
        Limit("pool", concurrent=1),
        Limit("quota", rate=4, per=1.5, pause_on_retry_after=True, by="team"),
        Limit("breaker", trip_after=2, cool_off=1),
        Limit(
            "fair",
            rate=3,
            per=2,
            concurrent=2,
            trip_after=1,
            trip_on=Exception,
            cool_off=2,
            by="team",
        ),
    )
}


class Drawn(NamedTuple):
    """A spec. Its attempts take the `steps` in turn."""

    mode: str
    steps: list[str]
    options: dict
    run_in: str = "loop"
    at_add: bool = False  # Its labels and priority are given to `add`, and not to the spec.
    quota_cost: int | None = None

    def cost_for(self, limit):
        return self.quota_cost if limit == "quota" and self.quota_cost is not None else 1


class Plan(NamedTuple):
    options: dict
    has_leader: bool
    operations: list[tuple]
    ending: str


# The specs that others need. Every world makes each once.
NEEDED = {
    "db": Drawn("worker", ["serve", "serve_briefly", "fail"], {"backoff": Backoff.constant(0.5)}),
    "shaky": Drawn("worker", ["serve_briefly"], {"max_retries": 1}),
    "cache": Drawn("worker", ["serve"], {"needs": ["shaky"]}),
    "token": Drawn("periodic", ["fail", "sleep"], {}),
}
# Chance alone seldom gets as far as abandoned code or the last retry.
TROUBLEMAKERS = (
    Drawn("once", ["survive"], {"timeout": 0.5}),
    Drawn("periodic", ["survive", "ok"], {"timeout": 0.5}),
    Drawn("restartable", ["fail"], {"max_retries": 2}),
    Drawn("restartable", ["to_thread", "ok"], {"timeout": 0.5, "around": "passes"}),
    Drawn("restartable", ["unaware"], {"timeout": 1}, "thread"),
    Drawn("periodic", ["stuck", "ok"], {"timeout": 0.5, "name": "a", "unique": False}, "thread"),
    Drawn("restartable", ["stuck", "ok"], {"timeout": 0.5}, "process"),
)

_ANY_MODE = {
    "name": "abc",
    "unique": (False, True),
    "timeout": LIMIT,
    "heartbeat_timeout": LIMIT,
    "delay": SECONDS,
    "on_shutdown": ("finish", "interrupt"),
    "around": ("passes", "swallows"),
    "labels": ({"team": "x"}, {"team": "y", "tier": "1"}),
}
_PERMITS = {"max_concurrent": (1, 2), "slow_after": LIMIT}
_RETRIES = {"max_retries": (None, 0, 2), "backoff": BACKOFF, "retry_on_timeout": (False, True)}
_SCHEDULE = {"jitter": (0, 1), "stop_when_exhausted": (False, True)}
_BY_MODE = {
    "once": _PERMITS | {"critical": [False] * 19 + [True]},
    "restartable": _PERMITS | _RETRIES,
    "worker": _RETRIES,
    "periodic": _PERMITS | _RETRIES | _SCHEDULE | {"fixed_rate": (False, True)},
    "cron": _PERMITS | _RETRIES | _SCHEDULE,
}
_CHANGES = {"timeout": LIMIT, "max_retries": (None, 0), "every": (1, 5)}
_DISTURBANCES = ["clock_forward", "clock_back", "stall", "unstall", "look"] * 4 + ["shutdown"]
_SUPERVISOR = {
    "max_concurrent": (None, 1, 2, 4),
    "max_threads": (1, 4),
    "max_processes": (1, 2),
    "max_tasks": (4, 1000),
    "max_slot_queue": (0, 2),
    "grace": (0, 1, 4),
}


class _Drawer:
    """Each plan favours some features and omits others, which finds more than an even mix."""

    def __init__(self, rng):
        self._rng = rng
        self._pick = rng.choice
        self.has_leader = rng.random() < 0.25
        self._density = rng.choice([0.15, 0.3, 0.5])
        self._places = 6, rng.choice([0, 1, 3]), rng.choice([0, 0, 1, 3])

    def _some(self, choices, chance):
        rng = self._rng
        return {key: rng.choice(each) for key, each in choices.items() if rng.random() < chance}

    def spec(self):
        rng = self._rng
        mode = self._pick(list(_BY_MODE))
        [run_in] = rng.choices(list(STEPS), self._places)
        options = self._some(_ANY_MODE | _BY_MODE[mode], self._density)
        if rng.random() < 0.5:
            in_company = {
                "needs": [rng.sample(list(NEEDED), rng.randint(1, 2))],
                "limits": [rng.sample(list(LIMITS), rng.randint(1, 2))],
                "priority": (-1, 0.5, 30),
            }
            options |= self._some(in_company, 0.5)
        if self.has_leader and mode not in ("once", "restartable") and rng.random() < 0.6:
            # A name of its own, or it would inherit a pause that the model knows nothing of.
            options |= {"singleton": True, "name": f"single{rng.getrandbits(32)}"}
        steps = rng.choices(STEPS[run_in].split(), k=rng.randint(1, 3))
        return Drawn(mode, steps, options, run_in, rng.random() < 0.3)

    def guarded(self):
        pick = self._pick
        limits = pick([["rate"], ["rate"], ["breaker"], ["fair"], ["fair", "pool"]])
        steps = pick([["fail", "ok"], ["sleep"], ["fail", "fail", "sleep"], ["ok"], ["hang"]])
        return Drawn("restartable", steps, {"limits": limits, "labels": {"team": pick("xy")}})

    def metered(self):
        pick = self._pick
        options = {
            "limits": pick([["quota"], ["quota"], ["pool", "quota"], ["quota", "breaker"]]),
            "labels": {"team": pick("xxy")},
        }
        steps = pick([["ok"], ["sleep"], ["fail", "ok"], ["throttled", "ok"]])
        return Drawn("restartable", steps, options, quota_cost=pick([0, 1, 2, 3, 4]))

    def operations(self):
        rng = self._rng
        pick = self._pick
        spec = self.spec

        def task():  # Counted back from the newest active one.
            return rng.randrange(8)

        def steering():
            return pick(["pause", "run_now", "cancel_attempt"])

        def awaited():
            return pick(["outcome", "next_attempt", "events", "join"])

        kinds = {
            lambda: ("add", spec()): 1,
            lambda: ("add_when_ready", spec()): 1,
            lambda: ("submit", spec(), pick("xy"), pick(["queue", "replace", "drop"])): 1,
            lambda: ("submit", spec(), "x", "queue"): 1,
            lambda: ("submit", pick(TROUBLEMAKERS), pick("xy"), "replace"): 1,
            lambda: ("cancel", task(), pick(WHO)): 1,
            lambda: ("steer", task(), steering(), pick(WHO)): 1,
            lambda: ("resume", task(), pick(SECONDS), pick(WHO)): 1,
            lambda: ("update", task(), self._some(_CHANGES, 0.5)): 1,
            lambda: ("wait", task(), awaited(), pick(LIMIT)): 1,
            lambda: ("add_several", self.guarded(), rng.randint(2, 5)): 1,
            lambda: ("add_several", self.metered(), rng.randint(1, 3)): 1,
            lambda: ("add_ranked", rng.choices([-1, 0, 0, 0.5, 30], k=3)): 0.3,
            lambda: ("fail_often", pick([1, 19, 20])): 0.05,
            lambda: ("queue_up", pick("xy")): 1,
            lambda: ("turn",): 1,
            lambda: ("advance", pick(SECONDS)): 1,
            lambda: ("advance", pick([0.1, 0.5, 1])): 1,
            lambda: ("disturb", pick(_DISTURBANCES)): 1,
            lambda: ("move_lock", pick([False, True, True])): int(self.has_leader),
        }
        # Time always passes, and tasks always come.
        weights = [
            weight * pick([1, 3] if kind()[0] in ("advance", "add") else [0, 1, 1, 2])
            for kind, weight in kinds.items()
        ]
        return [kind() for kind in rng.choices(list(kinds), weights, k=rng.randint(30, 80))]


def draw_plan(rng):
    drawer = _Drawer(rng)
    options = {key: rng.choice(each) for key, each in _SUPERVISOR.items()}
    ending = rng.choice(["cancel_all", "cancel_all", "shutdown", "ctrl_c", "leave_block"])
    return Plan(options, drawer.has_leader, drawer.operations(), ending)

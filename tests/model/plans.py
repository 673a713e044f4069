"""What Hypothesis draws: a supervisor's options, and a list of operations."""

from hypothesis import strategies as st

from taskglass import Backoff, Limit

SECONDS = st.sampled_from([0, 0.1, 0.5, 1, 2, 7, 61])
LIMIT = st.sampled_from([None, 0.5, 1, 3])
BACKOFF = st.sampled_from([Backoff.constant(0.5), Backoff.exponential(0.4, max=3)])

LOOP_STEPS = (
    "ok ok fail fail fatal sleep sleep hang swallow survive protect watch spawn self_cancel"
    " children children await_other"
)
THREAD_STEPS = "ok fail wait awaitable children"

LIMITS = {
    limit.name: limit
    for limit in (
        Limit("rate", rate=2, per=1.5),
        Limit("pool", concurrent=1),
        Limit("breaker", trip_after=2, cool_off=1),
        Limit("fair", rate=3, per=2, concurrent=2, trip_after=1, cool_off=2, by="team"),
    )
}
# The specs that others need: a mode, steps and options each. Every world makes each once.
NEEDED = {
    "db": ("worker", ["serve", "serve_briefly", "fail"], {"backoff": Backoff.constant(0.5)}),
    "shaky": ("worker", ["serve_briefly"], {"max_retries": 1}),
    "cache": ("worker", ["serve"], {"needs": ["shaky"]}),
    "token": ("periodic", ["fail", "sleep"], {}),
}


def _spec(mode, threaded, **more):
    steps = st.sampled_from((THREAD_STEPS if threaded else LOOP_STEPS).split())
    optional = {
        "name": st.sampled_from("abc"),
        "unique": st.booleans(),
        "timeout": LIMIT,
        "heartbeat_timeout": LIMIT,
        "delay": SECONDS,
        "on_shutdown": st.sampled_from(["finish", "interrupt"]),
        "around": st.sampled_from(["passes", "swallows"]),
        "labels": st.sampled_from([{"team": "x"}, {"team": "y", "tier": "1"}]),
    }
    in_company = {
        "needs": st.lists(st.sampled_from(list(NEEDED)), min_size=1, max_size=2, unique=True),
        "limits": st.lists(st.sampled_from(list(LIMITS)), min_size=1, max_size=2, unique=True),
        "priority": st.sampled_from([-1, 0.5, 30]),
    }
    options = st.one_of(
        st.fixed_dictionaries({}, optional=optional | more),
        st.fixed_dictionaries({}, optional=optional | more | in_company),
    )
    return st.tuples(
        st.just(mode), st.just(threaded), st.lists(steps, min_size=1, max_size=3), options
    )


def _specs(threaded):
    permits = {"max_concurrent": st.sampled_from([1, 2]), "slow_after": LIMIT}  # Not for workers.
    retries = {
        "max_retries": st.sampled_from([None, 0, 2]),
        "backoff": BACKOFF,
        "retry_on_timeout": st.booleans(),
    }
    schedule = {"jitter": st.sampled_from([0, 1]), "stop_when_exhausted": st.booleans()}
    return st.one_of(
        _spec("once", threaded, critical=st.sampled_from([False] * 9 + [True]), **permits),
        _spec("restartable", threaded, **permits, **retries),
        _spec("worker", threaded, **retries),
        _spec("periodic", threaded, fixed_rate=st.booleans(), **permits, **retries, **schedule),
        _spec("cron", threaded, **permits, **retries, **schedule),
    )


_ON_LOOP, _ON_THREAD = _specs(False), _specs(True)
SPEC = st.integers(0, 7).flatmap(lambda number: _ON_THREAD if number == 7 else _ON_LOOP)
# Chance alone seldom gets as far as abandoned code or the last retry.
TROUBLEMAKER = st.sampled_from(
    [
        ("once", False, ["survive"], {"timeout": 0.5}),
        ("periodic", False, ["survive", "ok"], {"timeout": 0.5}),
        ("restartable", False, ["fail"], {"max_retries": 2}),
    ]
)
GUARDED = st.tuples(
    st.just("restartable"),
    st.just(False),
    st.sampled_from([["fail", "ok"], ["sleep"], ["fail", "fail", "sleep"]]),
    st.fixed_dictionaries(
        {
            "limits": st.sampled_from([["rate"], ["breaker"], ["fair"], ["fair", "pool"]]),
            "labels": st.sampled_from([{"team": "x"}, {"team": "y"}]),
        }
    ),
)
TASK = st.integers(0, 7)  # Counted back from the newest active task.
CHANGES = st.fixed_dictionaries(
    {},
    optional={
        "timeout": LIMIT,
        "max_retries": st.sampled_from([None, 0]),
        "every": st.sampled_from([1, 5]),
    },
)


def _op(name, *arguments):
    return st.tuples(st.just(name), *arguments)


OPERATION = st.one_of(
    _op("add", SPEC),
    _op("add_when_ready", SPEC),
    _op("submit", SPEC, st.sampled_from("xy"), st.sampled_from(["queue", "replace", "drop"])),
    _op("submit", SPEC, st.just("x"), st.just("queue")),
    _op("submit", TROUBLEMAKER, st.sampled_from("xy"), st.just("replace")),
    _op("cancel", TASK),
    _op("steer", TASK, st.sampled_from(["pause", "run_now", "cancel_attempt"])),
    _op("resume", TASK, SECONDS),
    _op("update", TASK, CHANGES),
    _op("wait", TASK, st.sampled_from(["outcome", "next_attempt", "events", "join"]), LIMIT),
    _op("add_several", GUARDED, st.integers(2, 5)),
    _op("queue_up", st.sampled_from("xy")),
    _op("turn"),
    _op("advance", SECONDS),
    _op("advance", st.sampled_from([0.1, 0.5, 1])),
    _op(
        "disturb",
        st.sampled_from(
            ["clock_forward", "clock_back", "stall", "unstall", "look"] * 4 + ["shutdown"]
        ),
    ),
)

OPTIONS = st.fixed_dictionaries(
    {
        "max_concurrent": st.sampled_from([None, 1, 2, 4]),
        "max_threads": st.sampled_from([1, 4]),
        "max_tasks": st.sampled_from([4, 1000]),
        "max_slot_queue": st.sampled_from([0, 2]),
        "grace": st.sampled_from([0, 1, 4]),
    }
)
ENDING = st.sampled_from(["cancel_all", "cancel_all", "shutdown", "leave_block"])
PLAN = st.tuples(OPTIONS, st.lists(OPERATION, min_size=30, max_size=80), ENDING)

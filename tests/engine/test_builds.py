"""Ordinary input that compiled code, which checks annotations, must take as plain Python does."""

import copy
import gc
import pickle
import time
import weakref
from datetime import timedelta
from pathlib import Path

import pytest

import taskglass
from support.bodies import forever, ok, recorded
from taskglass import CapacityError, ConfigError, Subscriber, Supervisor, TaskSpec, Trace


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda spec: pickle.loads(pickle.dumps(spec))])
async def test_a_spec_can_be_copied_and_pickled(clone):
    specs = [
        TaskSpec.periodic(ok, 5, labels={"a": "b"}),
        TaskSpec.cron(ok, "@daily", tz="Asia/Tokyo"),
    ]
    async with Supervisor() as sup:
        infos = [sup.add(clone(spec)).info() for spec in specs]
    assert [(info.schedule, info.labels) for info in infos] == [
        ("every 5 s", {"a": "b"}),
        ("0 0 * * * (Asia/Tokyo)", {}),
    ]


async def test_a_subscribers_options_are_read_loosely_and_once():
    class Loose(Subscriber):
        name = None
        tick_interval = timedelta(seconds=9)
        routine_finishes = 0
        starts_trace = 1
        logs_failures = property(lambda self: reads.append(1) or 1)

        def on_attempt(self, attempt):
            attempt.trace = Trace("t", "s", 3 & 1)

        def trouble(self):
            return OSError("no disk")

    reads = []
    async with recorded(Loose()) as (sup, events):
        assert (await sup.add(ok)).ok
        assert sup.health() == ("degraded", ("no disk",))
        sup.request_shutdown(None)
    assert (events.find("task_finished")[0].sampled is True, reads) == (True, [1])


@pytest.mark.parametrize("options", [{"capacity": 1e5}, {"capacity": True}, {"batch_size": None}])
def test_a_subscribers_wrong_option_is_a_config_error(options):
    with pytest.raises(ConfigError):
        Supervisor(subscribers=type("Wrong", (Subscriber,), options)())


async def test_a_refused_task_keeps_nothing_and_shows_no_frame_of_the_engine():
    class Payload:
        pass

    async def adds():
        gone.append(weakref.ref(payload := Payload()))
        sup.add(ok, payload)

    gone = []
    async with recorded(max_tasks=2, grace=0, log_failures=False) as (sup, events):
        sup.add(forever)
        assert isinstance((await sup.add(adds)).error, CapacityError)
        await sup.add(ok)
        gc.collect()
        assert gone[0]() is None
        sup.request_shutdown()
    assert "_engine" not in events.find("attempt_failed")[0].error.traceback.replace("/engine", "")


async def test_only_a_late_success_reaches_a_subscriber_that_wants_no_routine_ones():
    class Late(Subscriber):
        kinds = "attempt_succeeded"
        routine_successes = False

        def on_event(self, event):
            details.append(event.detail)

    def slow():
        while handle is None or handle.state != "stopping":
            time.sleep(0.005)

    details = []
    handle = None
    async with Supervisor(subscribers=Late()) as sup:
        await sup.add(ok)
        await (handle := sup.add(TaskSpec.once(slow, timeout=0.01)))
    assert details == ["late"]


@pytest.mark.skipif(not taskglass.COMPILED, reason="It looks at the compiled modules.")
def test_no_coroutine_is_compiled():
    """From Python 3.12 on, canceling one would give a `DeprecationWarning`."""
    modules = Path(taskglass.__file__).parent.rglob("*.so")
    sources = [each.with_name(f"{each.name.partition('.')[0]}.py") for each in modules]
    sources = [each for each in sources if each.exists()]
    assert sources and not [each for each in sources if "async def" in each.read_text()]

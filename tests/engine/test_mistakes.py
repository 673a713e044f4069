"""Wrong options and wrong calls get errors that show the fix."""

import functools
from datetime import datetime

import pytest

from support.bodies import ok
from taskglass import Backoff, ConfigError, Subscriber, Supervisor, TaskDefaults, TaskSpec

NAN = float("nan")


def generator():
    yield


async def async_generator():
    yield


async def needs_one(user):
    pass


class Async(Subscriber):
    async def on_event(self, event):
        pass


def subscriber(**attributes):
    return type("Custom", (Subscriber,), attributes)()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TaskSpec.once(ok()), r"right: sup\.add\(ok, arg\)"),
        (lambda: TaskSpec.once(None), r"not sup\.add\(fn\(arg\)\)"),
        (lambda: TaskSpec.once(generator), "loops over it"),
        (lambda: TaskSpec.once(functools.partial(async_generator)), "loops over it"),
        (lambda: TaskSpec(ok), r"TaskSpec\.once\(fn\)"),
        (lambda: TaskSpec.worker(TaskSpec.once(ok)), r"spec\.fn"),
        (lambda: TaskSpec.once(ok, timeout=0), "timeout must be more than 0"),
        (lambda: TaskSpec.once(ok, timeout=NAN), "timeout=nan"),
        (lambda: TaskSpec.once(ok, timeout="5"), "seconds or a timedelta"),
        (lambda: TaskSpec.once(ok, timeout=True), "seconds or a timedelta"),
        (lambda: TaskSpec.once(ok, timout=5), "Did you mean timeout"),
        (lambda: TaskSpec.once(ok, delay=-1), "delay must be 0 seconds or more"),
        (lambda: TaskSpec.once(ok, delay=datetime(2030, 1, 1)), "aware datetime"),
        (lambda: TaskSpec.once(ok, max_retries=3), r"Use TaskSpec\.restartable"),
        (lambda: TaskSpec.once(ok, singleton=True), "long-lived"),
        (lambda: TaskSpec.once(ok, name=" "), "not blank"),
        (lambda: TaskSpec.once(ok, name="__other__"), "another name"),
        (lambda: TaskSpec.once(ok, critical="false"), "True or False"),
        (lambda: TaskSpec.once(ok, fatal_on=ValueError()), "exception types"),
        (lambda: TaskSpec.once(ok, on_shutdown="wait"), "'finish', 'interrupt'"),
        (lambda: TaskSpec.worker(ok, max_concurrent=1), "needs no permit"),
        (lambda: TaskSpec.restartable(ok, max_retries=-1), "max_retries must be a whole"),
        (lambda: TaskSpec.restartable(ok, backoff=1), r"Backoff\.constant"),
        (lambda: TaskSpec.periodic(ok, every=0), "every must be more than 0"),
        (lambda: TaskSpec.cron(ok, "61 * * * *"), "bad minute"),
        (lambda: TaskSpec.cron(ok, "* * *"), "wrong number of fields"),
        (lambda: TaskSpec.cron(ok, "0 0 30 2 *"), "bad day-of-month"),
        (lambda: TaskSpec.cron(ok, "@reboot"), "@daily"),
        (lambda: TaskSpec.cron(ok, "@daily", tz="Mars/Olympus"), "Mars/Olympus.*IANA"),
        (lambda: TaskSpec.cron(ok, "@daily", tz="../etc/passwd"), "IANA"),
        (lambda: Backoff.exponential(0), "first must be more than 0"),
        (lambda: Backoff.exponential(5, max=1), "no shorter than first"),
        (lambda: Backoff.exponential(1, factor=0.5), "1 or more"),
        (lambda: Backoff.exponential(1, jitter=0.5), "'equal'"),
        (lambda: TaskDefaults(timeout=-1), "timeout"),
        (lambda: Supervisor(max_concurrent=0), "max_concurrent"),
        (lambda: Supervisor(defaults={}), "TaskDefaults"),
        (lambda: Supervisor(specs=[needs_one]), "at least 1 argument"),
        (lambda: Supervisor(specs=[TaskSpec.worker(ok, singleton=True)]), "FileLeader"),
        (lambda: Supervisor(subscribers=[ok]), r"sup\.events\(\)"),
        (lambda: Supervisor(subscribers=[Async()]), r"Async\.on_event is async"),
        (lambda: Supervisor(subscribers=[Subscriber]), r"write Subscriber\(\)"),
        (lambda: Supervisor(subscribers=[subscriber(capacity=0)]), "capacity"),
        (lambda: Supervisor(subscribers=[subscriber(kinds=["task_done"])]), "task_finished"),
        (lambda: Supervisor(subscribers=[subscriber()] * 2), "list it once"),
    ],
)
def test_a_wrong_declaration(call, message):
    with pytest.raises(ConfigError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sup: sup.add(ok()), r"wrong: sup\.add\(ok\(arg\)\)"),
        (lambda sup: sup.add(ok, 1, 2), "at most 1 argument"),
        (lambda sup: sup.add(needs_one, user=1), r"partial\(fn, user=\.\.\.\)"),
        (lambda sup: sup.add(ok, delay=NAN), "delay"),
        (lambda sup: sup.submit(ok), "needs a slot"),
        (lambda sup: sup.submit(ok, slot=""), "not blank"),
        (lambda sup: sup.submit(ok, slot="s", policy="skip"), "'queue', 'replace', 'drop'"),
        (lambda sup: sup.tasks(state="sleeping"), "'scheduled'"),
        (lambda sup: sup.subscribe(print), "before the start"),
    ],
)
async def test_a_wrong_call_adds_nothing(call, message):
    async with Supervisor() as sup:
        with pytest.raises(ConfigError, match=message):
            call(sup)
        assert sup.stats().active == 0


@pytest.mark.parametrize("fatal_on", [KeyError, [KeyError], {KeyError}, KeyError | OSError])
async def test_spellings_of_fatal_on(fatal_on):
    async def job():
        raise KeyError

    async with Supervisor(log_failures=False) as sup:
        assert (await sup.add(TaskSpec.once(job, fatal_on=fatal_on))).kind == "fatal"


async def test_a_right_call_does_not_excuse_the_wrong_one_that_follows():
    async def short_lived():
        pass

    async with Supervisor() as sup:
        await sup.add(needs_one, 1)
        with pytest.raises(ConfigError, match="at least 1 argument"):
            sup.add(needs_one)
        await sup.add(short_lived)
        del short_lived
        with pytest.raises(ConfigError, match="NoneType"):
            sup.add(None)

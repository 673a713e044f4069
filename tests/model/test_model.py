"""MODEL_PLANS=20000 makes this a long run; MODEL_SEED picks other plans."""

import asyncio
import gc
import logging
import os
import random

import pytest

from model.cluster import Cluster, draw_cluster_plan
from model.outside import ThreadCalls, is_busy_beside_the_loop
from model.plans import draw_plan
from model.world import World
from taskglass import COMPILED, testing

PLANS = int(os.environ.get("MODEL_PLANS", 300))
SEED = os.environ.get("MODEL_SEED", "1" if COMPILED else "0")  # Each build plays other plans.
FIRST = int(os.environ.get("MODEL_FIRST", 0))

pytestmark = pytest.mark.timeout(120 + PLANS)


def is_unexpected_error(record):
    expected = record.getMessage().startswith("Subscriber Unreliable")
    return record.levelno >= logging.ERROR and not expected


class ErrorLog(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.errors = []

    def emit(self, record):
        self.errors.append(self.format(record))


@pytest.fixture
def logged_errors(monkeypatch):
    logger = logging.getLogger("taskglass")
    handler = ErrorLog()
    # Or pytest would keep the warnings of every plan.
    monkeypatch.setattr(logger, "filters", [is_unexpected_error])
    logger.addHandler(handler)
    yield handler.errors
    logger.removeHandler(handler)


@pytest.fixture(autouse=True)
def _in_virtual_time_only(monkeypatch):
    monkeypatch.setattr("taskglass._processes.parent.Calls", ThreadCalls)
    monkeypatch.setattr("taskglass._engine.run.run.Run._is_busy", is_busy_beside_the_loop)
    monkeypatch.setattr("taskglass._singletons.record_keeper.READ_EVERY", 0.01)
    # No thread here hangs, so a busy machine must not make virtual time pass.
    monkeypatch.setattr("taskglass.testing._virtual_time._THREAD_PATIENCE", 10)


@pytest.fixture(autouse=True)
def _quick_collections():
    gc.freeze()  # Or each full one would visit every module that the tests have imported.
    yield
    gc.unfreeze()


def play(make, *arguments, **options):
    unhandled = []

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, what: unhandled.append(what))
        async with asyncio.timeout(10_000):
            await make(*arguments, **options).play()

    testing.run(main())
    assert not unhandled


def play_plans(count, draw, check, logged_errors):
    operations = 0
    for number in range(FIRST, FIRST + count):
        plan = draw(random.Random(f"{SEED}/{number}"))
        try:
            check(plan, number)
            assert not logged_errors
        except BaseException as error:
            again = f"MODEL_SEED={SEED} MODEL_FIRST={number} MODEL_PLANS=1"
            error.add_note(f"{plan}\n{again} plays it again, though threads may race otherwise.")
            raise
        operations += len(plan.operations)
    print(f"\n{operations:,} operations in {count:,} plans")


def test_random_operations_keep_every_invariant(logged_errors):
    def check(plan, number):
        play(World, plan, observed=True)
        if number % 2:  # With the other ending: the probes, or a shutdown with work left.
            ending = "shutdown" if plan.ending == "cancel_all" else "cancel_all"
            play(World, plan._replace(ending=ending), observed=False)

    play_plans(PLANS, draw_plan, check, logged_errors)


def test_random_deploys_crashes_and_lost_locks_lose_no_tick(logged_errors):
    count = max(PLANS // 15, 1)
    play_plans(count, draw_cluster_plan, lambda plan, _: play(Cluster, plan), logged_errors)

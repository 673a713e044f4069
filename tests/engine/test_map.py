"""`map` and `map_blocking`."""

import asyncio
import itertools
import math
import sys
import threading
import tracemalloc

import pytest

from support import needs_gil
from support.bodies import boom, forever, now, ok, output_of
from taskglass import (
    ConfigError,
    DeadlockError,
    Limit,
    NotRunningError,
    Supervisor,
    TaskSpec,
    current,
)


async def nap(seconds):
    await asyncio.sleep(seconds)
    return -seconds


async def as_async(items):
    for item in items:
        yield item


either_input = pytest.mark.parametrize("given", [iter, as_async])


class Counted:
    """An endless input that knows how far it has been read."""

    taken = 0

    def __iter__(self):
        for self.taken in itertools.count(1):
            yield 1


@either_input
@pytest.mark.parametrize("ordered", [False, True])
async def test_each_item_comes_with_its_outcome(given, ordered):
    async with Supervisor() as sup:
        batch = sup.map(nap, given([3, 1, 2, 4]), ordered=ordered)
        results = [(item, outcome.value, now()) async for item, outcome in batch]
    in_order = [(3, -3, 3), (1, -1, 3), (2, -2, 3), (4, -4, 4)]
    assert results == (in_order if ordered else [(1, -1, 1), (2, -2, 2), (3, -3, 3), (4, -4, 4)])


async def test_failures_are_outcomes_and_labels_reach_every_job():
    async def check(number):
        assert number
        return dict(current().labels)

    async with Supervisor(log_failures=False) as sup:
        results = dict([each async for each in sup.map(check, [0, 1], labels={"run": "a"})])
        assert [each async for each in sup.map(check, [])] == []
    assert (results[0].kind, results[1].value) == ("failed", {"run": "a"})


@either_input
@pytest.mark.parametrize(
    ("of_supervisor", "of_spec", "in_flight"),
    [
        ({}, {}, 200),
        ({"max_concurrent": 500}, {}, 1_000),
        ({"max_concurrent": 9}, {"max_concurrent": 3}, 6),
        ({}, {"limits": Limit("api", concurrent=4)}, 8),
    ],
)
async def test_it_takes_twice_as_many_as_can_run_and_none_after_a_break(
    given, of_supervisor, of_spec, in_flight
):
    items = Counted()
    finished = []

    async def job(seconds):
        finished.append(await nap(seconds))

    async with Supervisor(**of_supervisor) as sup:
        async for _ in sup.map(TaskSpec.once(job, **of_spec), given(items)):
            break
    assert items.taken == len(finished) == in_flight


@either_input
@pytest.mark.parametrize("ordered", [False, True])
async def test_an_error_of_the_input_comes_after_the_outcomes_before_it(given, ordered):
    def items():
        yield from [2, 1, 3]
        raise KeyError("bad row")

    seen = []
    async with Supervisor() as sup:
        with pytest.raises(KeyError, match="bad row"):
            async for item, _ in sup.map(nap, given(items()), ordered=ordered):
                seen.append(item)
    assert sorted(seen) == [1, 2, 3]


async def test_a_slow_input_holds_up_no_outcome_and_a_shutdown_ends_the_wait_for_it():
    async def items():
        yield 1
        await forever()

    seen = []
    async with Supervisor() as sup:
        asyncio.get_running_loop().call_later(50, sup.request_shutdown)
        with pytest.raises(NotRunningError):
            async for _ in sup.map(nap, items()):
                seen.append(now())
    assert (seen, now()) == ([1], 50)


@either_input
@pytest.mark.parametrize("count", [2, 1_000])
async def test_after_a_shutdown_it_gives_what_was_in_flight_and_raises(given, count):
    outcomes = []
    async with Supervisor(max_concurrent=1, log_failures=False) as sup:
        asyncio.get_running_loop().call_later(1, sup.request_shutdown)
        with pytest.raises(NotRunningError, match="before map"):
            async for _, outcome in sup.map(nap, given([15] * count)):
                outcomes.append((outcome.kind, outcome.undone))
    assert outcomes == [("canceled", True), ("completed", False)]


@either_input
async def test_a_wait_that_is_given_up_loses_no_outcome(given):
    seen = []
    async with Supervisor(max_concurrent=2) as sup:
        batch = sup.map(nap, given(range(20)))
        while len(seen) < 20:
            try:
                seen.append((await asyncio.wait_for(anext(batch), 0.7))[0])
            except TimeoutError:
                continue
        assert await anext(batch, None) is None
    assert sorted(seen) == list(range(20))


@either_input
async def test_it_waits_for_room_in_a_supervisor_that_is_full(given):
    async with Supervisor(max_tasks=3) as sup:
        assert sorted([item async for item, _ in sup.map(nap, given(range(10)))]) == [*range(10)]


@pytest.mark.parametrize("threaded", [False, True])
async def test_inside_a_task_it_needs_only_one_permit(threaded):
    async def on_loop():
        return sum([outcome.value async for _, outcome in sup.map(ok, range(50))])

    def on_thread():
        return sum(outcome.value for _, outcome in sup.map_blocking(abs, range(50)))

    async with Supervisor(max_concurrent=1, max_threads=1) as sup:
        assert (await sup.add(on_thread if threaded else on_loop)).unwrap() == 1_225


def test_it_runs_in_child_processes():
    spec = TaskSpec.once(math.factorial, run_in="process")
    with Supervisor(max_processes=2) as sup:
        batch = sup.map_blocking(spec, [3, 4, 5, threading.Lock()], ordered=True)
        assert [next(batch)[1].value for _ in range(3)] == [6, 24, 120]
        with pytest.raises(ConfigError, match="pickle"):
            next(batch)


@pytest.mark.real_time
@needs_gil("the interpreter frees memory in batches of megabytes")
async def test_memory_does_not_grow_with_the_input():
    async def peak(count):
        tracemalloc.reset_peak()
        assert sum([outcome.ok async for _, outcome in sup.map(ok, range(count))]) == count
        return tracemalloc.get_traced_memory()[1]

    asyncio.get_running_loop().set_debug(False)  # Tracing its stack for each task takes minutes.
    async with Supervisor() as sup:
        tracemalloc.start()
        try:
            assert await peak(2_000) + 500_000 > await peak(20_000)
        finally:
            tracemalloc.stop()


@pytest.mark.service
def test_ctrl_c_stops_it_promptly_and_the_rest_can_still_be_read():
    source = """
        import itertools, os, signal, threading
        from support import eventually
        from support.family import is_blocked
        from taskglass import NotRunningError, Supervisor, current

        def work(number):
            if number == 100:
                # Python puts off a signal that comes just as a blocking call begins.
                eventually(lambda: is_blocked(os.getpid()))
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            current().wait(60 if number >= 100 else 0)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        numbers, seen = itertools.count(), []
        try:
            with Supervisor(max_threads=1, log_failures=False) as sup:
                batch = sup.map_blocking(work, numbers)
                for number, _ in batch:
                    seen.append(number)
        except KeyboardInterrupt:
            try:
                seen.extend(number for number, _ in batch)
            except NotRunningError:
                print(sorted(seen) == list(range(next(numbers))), len(seen) < 103)
    """
    assert output_of(source, timeout=30) == "True True\n"


def test_ctrl_c_inside_the_input_does_not_pass_for_its_end():
    def items():
        yield from range(10)
        raise KeyboardInterrupt

    results = []
    with Supervisor() as sup:
        batch = sup.map_blocking(ok, items())
        with pytest.raises(KeyboardInterrupt):
            results.extend(batch)
        with pytest.raises(NotRunningError, match="cut short by KeyboardInterrupt"):
            results.extend(batch)
    assert sorted(item for item, _ in results) == list(range(10))


class CtrlC:
    """A profiler that raises where Python could: as a function begins, or a builtin returns."""

    def __init__(self, at_step):
        self.steps_left = at_step

    def __call__(self, frame, event, _):
        files = [each.f_code.co_filename for each in (frame, frame.f_back) if each]
        in_map = any(file.endswith(("batches.py", "batch.py", "arrivals.py")) for file in files)
        if in_map and event in ("call", "c_return"):
            self.steps_left -= 1
            if self.steps_left == 0:
                raise KeyboardInterrupt


@pytest.mark.parametrize("ordered", [False, True])
def test_after_ctrl_c_at_any_step_it_is_whole_or_says_that_it_is_not(ordered):
    endings = set()
    with Supervisor(max_concurrent=1) as sup:
        for step in range(1, 300):
            items = iter(range(5))
            batch = sup.map_blocking(ok, items, ordered=ordered)
            results = []
            sys.setprofile(CtrlC(step))
            try:
                results.extend(batch)
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            try:
                results.extend(batch)
            except NotRunningError:
                endings.add("cut short")
                taken = next(items, 5)
                assert len(results) in (taken - 1, taken)
            else:
                endings.add("whole")
                assert len(results) == 5
            assert sorted(item for item, _ in results) == list(range(len(results)))
    assert endings == {"whole", "cut short"}


async def test_an_input_that_is_canceled_cuts_the_batch_short():
    async def items():
        yield 1
        raise asyncio.CancelledError

    seen = []
    async with Supervisor() as sup, asyncio.timeout(60):
        with pytest.raises(NotRunningError, match="cut short by CancelledError"):
            async for item, _ in sup.map(nap, items()):
                seen.append(item)
    assert seen == [1]


async def test_an_async_input_is_not_asked_again_until_the_caller_reads_on():
    asked_at = []

    async def items():
        for number in range(10):
            asked_at.append(now())
            await asyncio.sleep(1)
            yield number

    async with Supervisor() as sup:
        batch = sup.map(ok, items())
        assert (await anext(batch))[0] == 0
        await asyncio.sleep(100)
        assert asked_at == [0, 1]
        assert [item async for item, _ in batch] == list(range(1, 10))


@either_input
async def test_jobs_go_on_while_a_slow_caller_works(given):
    async with Supervisor(max_concurrent=2) as sup:
        async for _ in sup.map(nap, given([1] * 20)):
            await asyncio.sleep(1)
    assert now() == 21


async def test_mistakes():
    async with Supervisor() as sup:
        for spec, items, says in [
            (TaskSpec.worker(boom), [], "long-lived"),
            (forever, [], "takes at most 0 argument"),
            (ok, 5, "an iterable"),
        ]:
            with pytest.raises(ConfigError, match=says):
                sup.map(spec, items)
        with pytest.raises(ConfigError, match="only map"):
            sup.map_blocking(ok, Stream())
        with pytest.raises(DeadlockError, match="async for"):
            next(sup.map_blocking(ok, [1]))
    with pytest.raises(NotRunningError):
        await anext(sup.map(ok, [1]))


class Stream:
    def __aiter__(self):
        return self

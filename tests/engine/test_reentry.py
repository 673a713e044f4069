"""Calls from signal handlers and finalizers, and users' code that must not run under the lock."""

import asyncio
import gc
import sys
import threading
import weakref
from itertools import count

import pytest

from support import eventually, needs_gil
from support.bodies import boom, forever, ok, output_of, recorded, settle
from taskglass import (
    CapacityError,
    DeadlockError,
    Subscriber,
    Supervisor,
    TaskError,
    TaskSpec,
)

STORM = """
    import asyncio, random, signal, sys
    from collections import deque
    from taskglass import Supervisor

    async def job():
        await asyncio.sleep(0)

    async def main(how, call):
        handles, live, calls, on = [], deque(maxlen=8), 0, True
        pick = random.Random(0)

        def start():
            if call == "submit":
                return sup.submit(job, slot="a", policy="replace")
            return sup.add(job)

        def meddle(*_):
            nonlocal calls
            if on and live:
                calls += 1
                pick.choice(list(live)).cancel() if call == "cancel" else handles.append(start())

        class Garbage:
            def __init__(self):
                self.me = self
            __del__ = meddle

        async with Supervisor(subscribers=[lambda event: None]) as sup:
            signal.signal(signal.SIGALRM, meddle)
            signal.setitimer(signal.ITIMER_REAL, *[0.0005 * (how == "signal")] * 2)
            while calls < 300 or len(handles) < 10_000:
                handles.append(handle := start())
                live.append(handle)
                if how == "finalizer":
                    Garbage()
                if pick.random() < 0.4:
                    await asyncio.sleep(0)
            on = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            for handle in handles:
                await handle
            print(sup.stats().active, sup.slots(), len(handles) - len({h.id for h in handles}))
            print([reason for reason in sup.health().reasons if "dropping" not in reason])
        print((await sup.shutdown()).clean)

    sys.unraisablehook = lambda what: print(what.exc_value)
    asyncio.run(main(%r, %r))
"""


@pytest.mark.parametrize("call", ["add", "submit", "cancel"])
@pytest.mark.parametrize("how", ["signal", "finalizer"])
def test_a_storm_of_calls_from_inside_other_calls_loses_nothing(how, call):
    assert output_of(STORM % (how, call)).split() == ["0", "{}", "0", "[]", "True"]


def in_the_middle(sup, action):
    """Call `action` as a finalizer would that lands in the middle of a change."""
    return sup._engine.lock.run(action)


async def test_a_call_in_the_middle_of_another_takes_effect_after_it_and_in_order():
    def meddle():
        added = sup.add(ok, 1)
        dropped = sup.add(ok)
        assert (dropped.cancel(), sleeper.pause(), sleeper.cancel()) == (True, True, True)
        assert (added.state, sleeper.state, sup.stats().active) == ("ready", "scheduled", 1)
        return added, dropped

    async with recorded() as (sup, events):
        sleeper = sup.add(ok, delay=1000)
        added, dropped = in_the_middle(sup, meddle)
        assert (sleeper.outcome.kind, sup.get(added.id)) == ("canceled", added)
        assert ((await added).value, (await dropped).kind) == (1, "canceled")
    kinds = [event.kind for event in events.find(task_id=sleeper.id)]
    assert kinds[-3:] == ["task_paused", "cancel_requested", "task_finished"]


async def test_a_refusal_that_comes_too_late_to_raise_is_the_outcome_and_is_logged(caplog):
    async with Supervisor(max_tasks=1) as sup:
        sup.add(ok)
        outcome = await in_the_middle(sup, lambda: sup.add(ok))
    assert (outcome.kind, outcome.rejection) == ("rejected", "queue_full")
    assert isinstance(outcome.error, CapacityError)
    assert "was rejected" in caplog.text


def test_a_blocking_wait_in_the_middle_of_a_call_is_refused():
    with Supervisor(grace=0) as sup:
        handle = sup.add(forever)
        for wait in (handle.wait, sup.join_blocking, sup.shutdown_blocking):
            with pytest.raises(DeadlockError, match="signal handler or finalizer"):
                in_the_middle(sup, wait)
        sup.request_shutdown()


def test_a_signal_handler_can_end_the_wait_that_it_interrupts():
    def cancel_at(step):
        steps = count()
        return lambda *_: next(steps) == step and canceled.append(handle.cancel())

    with Supervisor() as sup:
        for step in count():
            handle = sup.add(ok, delay=1000)
            canceled = []
            sys.setprofile(cancel_at(step))
            try:
                assert handle.wait(0.02).kind == "canceled"
            except TimeoutError:  # The wait had begun by this step.
                break
            finally:
                sys.setprofile(None)
    assert step > 3


ON_A_THREAD = pytest.param(
    "thread", marks=needs_gil("the thread that made an object frees it, wherever it is by then")
)


@pytest.mark.parametrize(
    "ending",
    ["return", "raise", ON_A_THREAD, "cancel", "withdraw", "reject", "timeout", "shutdown"],
)
async def test_no_code_of_the_users_runs_under_the_lock(ending):
    seen = []

    def note(what):
        seen.append((what, sup._engine.lock.held_here()))

    class Watched:
        def __init__(self, what):
            self.what = what

        def __del__(self):
            note(self.what)

    class Error(TaskError):
        def __init__(self):
            self.held = Watched("exception")

        retry_after = property(lambda self: note("retry_after"))
        exit_code = property(lambda self: note("exit_code"))

        def __str__(self):
            note("str")
            return ""

    class Hook(Subscriber):
        kinds = ()

        def on_attempt(self, attempt):
            note("hook")
            return Watched("attachment")

        def trouble(self):
            note("trouble")

    class Awaited(asyncio.Future):
        def cancel(self, msg=None):
            note("cancel")
            return super().cancel(msg)

    async def job(argument):
        try:
            if ending not in ("return", "raise"):
                await Awaited()
        finally:
            if ending in ("raise", "timeout"):
                raise Error
        return Watched("value")

    async with Supervisor(subscribers=[Hook()], log_failures=False, grace=1) as sup:
        fn = (lambda argument: Watched("value")) if ending == "thread" else job
        spec = TaskSpec.restartable(fn, max_retries=1, timeout=5)
        if ending == "reject":
            sup.submit(ok, slot="s")
        task_id = sup.submit(spec, Watched("argument"), slot="s", policy="drop").id
        if ending == "cancel":
            await settle()
        if ending in ("cancel", "withdraw"):
            sup.get(task_id).cancel()
        await (settle() if ending == "shutdown" else sup.join())
        sup.health()
    await sup.start()  # The last report kept the arguments of what was left undone.
    await sup.shutdown()

    def collected():  # A thread of the first run may take a moment to end.
        gc.collect()
        return "argument" in dict(seen)

    eventually(collected)
    assert [what for what, locked in seen if locked] == []


@pytest.mark.real_time
@needs_gil("the thread that made an object runs its finalizer")
async def test_a_slow_finalizer_of_a_threads_argument_holds_up_nothing():
    entered = threading.Event()
    release = threading.Event()

    class Connection:
        def __del__(self):
            entered.set()
            release.wait(60)

    go = threading.Event()
    async with Supervisor() as sup:
        sup.add(lambda connection: go.wait(), Connection())
        go.set()
        await asyncio.to_thread(entered.wait)
        assert (sup.health().status, (await sup.add(ok)).ok, release.is_set()) == (
            "ok",
            True,
            False,
        )
        release.set()


@pytest.mark.real_time
async def test_a_stopped_supervisor_and_all_that_its_tasks_held_can_be_collected():
    class Marker(Subscriber):
        pass

    async def use(sup):
        async with sup:
            failed = sup.add(boom)
            with pytest.raises(ValueError):
                (await failed).unwrap()  # The exception now leads to this frame, and the handle.
            sup.add(TaskSpec.cron(ok, "@daily")), sup.add(TaskSpec.worker(forever))
            sup.submit(int, slot="s"), sup.submit(TaskSpec.once(ok, timeout=9), slot="s")
            await sup.join()

    gone = weakref.ref(marker := Marker())
    await use(Supervisor(subscribers=[marker], log_failures=False))
    del marker
    async with asyncio.timeout(30):
        while gone() is not None:  # Its threads end a moment after the shutdown.
            gc.collect()
            await asyncio.sleep(0.01)

"""What goes to a child, and what comes back."""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import threading
import traceback
import weakref
from contextvars import copy_context
from functools import partial

import pytest

from processes import bodies, imported_late
from processes.bodies import once
from support import eventually, eventually_async, needs_gil
from support.family import is_running
from taskglass import ConfigError, LogFields, Supervisor, TaskContext, TaskSpec
from taskglass._processes.parent import pool
from taskglass.testing import Recorder
from taskglass_status import TOKEN_VARIABLE

pytestmark = pytest.mark.real_time


@pytest.fixture(scope="module")
def sup():
    """One warm child serves most of this file."""
    with Supervisor(max_processes=1, log_failures=False, carry=[bodies.SESSION]) as sup:
        yield sup


def outcome(sup, fn, *args, **options):
    return sup.add(once(fn, **options), *args).wait(30)


def test_a_child_is_another_process_and_is_used_again(sup):
    assert outcome(sup, bodies.pid).value == outcome(sup, bodies.pid).value != os.getpid()


@pytest.mark.parametrize("fn", [bodies.facts, bodies.facts_on_a_loop, bodies.awaitable])
def test_current_knows_the_attempt(sup, fn):
    handle = sup.submit(once(fn, name="n"), slot="tenant-1", labels={"team": "a"})
    assert handle.wait(30).value == (handle.id, "n", 1, "tenant-1", {"team": "a"}, False)


def test_the_childs_context_has_every_member(sup):
    members = {name for name in dir(TaskContext) if not name.startswith("_")}
    assert members <= set(outcome(sup, bodies.members_of_current).value)


@pytest.mark.parametrize("method", ["call_on_loop", "children"])
def test_what_needs_the_supervisor_says_so(sup, method):
    error = outcome(sup, bodies.use, method).error
    assert type(error) is ConfigError
    assert f"current().{method}() needs the supervisor" in str(error)


@pytest.mark.parametrize("size", [0, 7_000, 65_500, 65_536, 3_000_000])
@pytest.mark.parametrize("kind", [bytes, bytearray, lambda size: "é" * size, lambda n: [*range(n)]])
def test_values_of_any_size_arrive_whole(sup, kind, size):
    value = kind(size if size < 100_000 or kind in (bytes, bytearray) else 200_000)
    assert outcome(sup, bodies.echo, (1, value, 2)).value == (1, value, 2)


def test_a_long_string_arrives_whole_and_once(sup):
    text = "a" * 1_500_000 + "é\ud800" * 600_000 + "\N{SNOWMAN}"
    first, second, _ = outcome(sup, bodies.echo, [text, text, [*range(20_000)]]).value
    assert first == text
    assert first is second


def test_plain_and_carried_variables_come_along(sup):
    def add():
        bodies.REQUEST.set("r-1")
        bodies.SESSION.set({"user": 7})
        return outcome(sup, bodies.variables).value

    assert copy_context().run(add) == ("r-1", {"user": 7})
    assert outcome(sup, bodies.variables).value == (None, None)


@pytest.mark.parametrize("holder", bodies.HELD_VARIABLES)
def test_a_variable_comes_along_whatever_holds_it(sup, holder):
    def add():
        bodies.held_variable(holder).set("de")
        return outcome(sup, bodies.read_held_variable, holder).value

    assert copy_context().run(add) == "de"
    assert outcome(sup, bodies.read_held_variable, holder).value == "en"


def test_a_variable_comes_along_if_the_function_imports_its_module_late(sup):
    def add():
        imported_late.TENANT.set("acme")
        return outcome(sup, bodies.read_late_variable).value

    assert copy_context().run(add) == "acme"


def test_around_is_entered_in_the_child_and_cannot_hide_a_failure(sup):
    assert type(outcome(sup, bodies.fail, "file", around=[bodies.noted]).error) is FileNotFoundError
    found = outcome(sup, bodies.entered, around=[bodies.APP.context]).value
    assert (found, bodies.ENTERED) == ((["in", "FileNotFoundError"], True), [])


@pytest.mark.parametrize("kind", ["keywords", "formatted", "holding", "frozen", "local", "file"])
def test_an_exception_keeps_its_name_text_and_place(sup, kind):
    with pytest.raises(Exception) as local:
        bodies.fail(kind)
    result = outcome(sup, bodies.fail, kind)
    error = result.error
    expected = local.value
    assert (result.kind, type(error).__name__) == ("failed", type(expected).__name__)
    assert (str(error), error.args) == (str(expected), expected.args)
    assert isinstance(error, KeyError if kind == "local" else type(expected))
    assert (
        vars(error).items()
        >= {k: v for k, v in vars(expected).items() if k != "connection"}.items()
    )
    assert "in fail\n    raise {" in "".join(traceback.format_exception(error))


def test_causes_and_members_come_back(sup):
    handle = sup.add(once(bodies.fail_with_causes))
    group = handle.wait(30).error
    assert [type(each) for each in group.exceptions] == [ValueError, bodies.Keywords]
    assert group.__cause__.host == "db"
    text = handle.info().last_error.traceback
    assert "raise group from error" in text
    assert "Its attribute(s) connection could not be pickled" in text
    assert "taskglass/_" not in text


@pytest.mark.parametrize(
    ("kind", "options", "ends", "code"),
    [
        ("fatal", {}, "fatal", None),
        ("exit", {}, "fatal", 4),
        ("local", {"fatal_on": KeyError}, "fatal", None),
        ("task", {}, "failed", 75),
    ],
)
def test_the_rules_for_failures_hold(sup, kind, options, ends, code):
    result = outcome(sup, bodies.fail, kind, **options)
    assert (result.kind, result.exit_code) == (ends, code)


def test_a_secret_is_masked_in_events_only(sup):
    handle = sup.add(once(bodies.fail), "secret")
    assert "hunter2" in str(handle.wait(30).error)
    assert "hunter2" not in str(handle.info().last_error)


@pytest.mark.parametrize(
    ("fn", "args", "says"),
    [
        (bodies.lock, (), "The result of lock cannot be sent between processes"),
        (bodies.one_way, (), "The result of one_way cannot be unpickled in the parent"),
        (bodies.one_way, (1_000_000,), "The result of one_way cannot be unpickled in the parent"),
        (bodies.echo, (bodies.OneWay(),), "An argument of echo cannot be unpickled in the child"),
        (bodies.echo, ([bytes(1_000_000), threading.Lock()],), "An argument cannot be sent"),
        (bodies.generator, (), "generator returned a generator"),
    ],
)
def test_a_value_that_cannot_travel_fails_one_attempt(sup, fn, args, says):
    child = outcome(sup, bodies.pid).value
    assert says in str(outcome(sup, fn, *args).error)
    assert outcome(sup, bodies.pid).value == child


def test_what_cannot_be_sent_is_refused_at_the_spec_or_at_add(sup):
    def inner():
        pass

    for fn, says in (lambda: 1, "is a lambda"), (partial(inner), "is defined inside a function"):
        with pytest.raises(ConfigError, match=says):
            once(fn)
    for spec, args, says in [
        (once(bodies.call), (len, threading.Lock()), "Its argument 2, a lock, cannot be sent"),
        (once(bodies.echo), multiprocessing.Pipe()[:1], "the end of a multiprocessing pipe"),
        (once(bodies.App().context), (), "Its function cannot be sent"),
        (once(bodies.pid, around=[inner]), (), "An entry of its around"),
    ]:
        with pytest.raises(ConfigError, match=says):
            sup.add(spec, *args)
    assert sup.tasks() == []


def test_log_records_reach_the_parents_handlers_with_the_tasks_fields(sup, caplog):
    caplog.handler.addFilter(fields := LogFields())
    try:
        handle = sup.add(once(bodies.logs))
        handle.wait(30)
        hello, failed, stray = caplog.records
        caplog.set_level(logging.DEBUG, "bodies")
        outcome(sup, bodies.logs)
    finally:
        caplog.handler.removeFilter(fields)
    assert (hello.msg, hello.getMessage(), hello.rows) == ("hello %s", "hello there", [1, 2])
    assert (hello.task, hello.task_id, hello.attempt, stray.task) == ("logs", handle.id, 1, "-")
    assert hello.process != os.getpid()
    assert repr(hello.lock).startswith("<unlocked _thread.lock")
    assert failed.exc_info[0] is FileNotFoundError
    assert "in fail\n" in caplog.text
    assert caplog.records[3].getMessage() == "quiet"


def test_a_loggers_filter_runs_once_wherever_it_was_added(caplog):
    with Supervisor() as sup:
        outcome(sup, bodies.log_through_filters)
    assert caplog.messages == ["[at import] hello", "[late] hello", "[in the child] hello"]


def test_prints_go_to_the_parents_streams_as_a_threads_do(sup, capsys):
    outcome(sup, bodies.print_and_crash)
    assert capsys.readouterr().out == "last words\n"


def test_bytes_programs_and_forks_write_to_the_real_output(capfd):
    with Supervisor() as sup:
        assert outcome(sup, bodies.prints).kind == "completed"
    out, err = capfd.readouterr()
    assert sorted(out.splitlines()) == ["bytes", "fork", "no end of line", "one 1", "program"]
    assert err == "trouble\n"


def test_prints_become_log_records_if_their_logger_has_a_level(sup, caplog, capsys):
    caplog.set_level(logging.INFO, "taskglass_prints")
    caplog.handler.addFilter(fields := LogFields())
    try:
        outcome(sup, print, "100% done", name="n")
    finally:
        caplog.handler.removeFilter(fields)
    assert [(each.getMessage(), each.task) for each in caplog.records] == [("100% done", "n")]
    assert capsys.readouterr().out == ""


def test_a_signal_handler_may_print_in_the_middle_of_a_message(sup, caplog):
    assert outcome(sup, bodies.print_from_a_signal_handler, 5_000_000).value == 5_000_000
    assert [each.data == bytes(5_000_000) for each in caplog.records] == [True] * 3


def test_what_a_child_starts_can_be_terminated_at_once(sup):
    assert outcome(sup, bodies.terminate_at_once).value == {-signal.SIGTERM}


def test_a_child_is_not_given_the_control_token(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "a" * 16)
    monkeypatch.setenv("OTHER", "kept")
    with Supervisor(max_processes=1) as sup:
        found = [outcome(sup, os.getenv, name).value for name in (TOKEN_VARIABLE, "OTHER")]
    assert found == [None, "kept"]


async def test_each_report_of_a_short_attempt_arrives():
    async with Supervisor(max_processes=1, subscribers=[events := Recorder()]) as sup:
        for _ in range(20):
            await (handle := sup.add(once(bodies.flood), 3))
            assert handle.info().progress == (3, 3, {"token": "***"})
    assert [each.progress.done for each in events.find("progress")] == [1, 2, 3] * 20


def test_the_parents_factory_makes_a_childs_log_records(sup, caplog):
    class Record(logging.LogRecord):
        pass

    logging.setLogRecordFactory(Record)
    try:
        outcome(sup, bodies.logs)
    finally:
        logging.setLogRecordFactory(logging.LogRecord)
    assert (type(caplog.records[0]), caplog.messages[0]) == (Record, "hello there")


def test_a_handler_that_breaks_off_a_call_does_not_give_its_result_to_the_next(sup):
    class Interrupting(logging.Handler):
        def emit(self, record):
            raise KeyboardInterrupt

    bodies.log.addHandler(handler := Interrupting())
    try:
        assert type(outcome(sup, bodies.logs).error) is KeyboardInterrupt
    finally:
        bodies.log.removeHandler(handler)
    assert outcome(sup, bodies.echo, 1).value == 1


def test_a_flood_of_progress_is_thinned_and_its_last_report_arrives(sup):
    handle = sup.add(once(bodies.flood), 5_000)
    handle.wait(30)
    assert handle.info().progress == (5_000, 5_000, {"token": "***"})


def test_a_fork_in_the_child_does_not_answer_for_it(sup):
    assert outcome(sup, bodies.fork_and_log).value == "child"
    assert outcome(sup, bodies.echo, 1).value == 1


async def test_no_argument_is_kept_after_its_attempt():
    kept = []
    async with Supervisor(max_processes=1, log_failures=False) as sup:
        gc.disable()
        try:
            for fn in bodies.call, bodies.echo:  # The first fails.
                kept.append(weakref.ref(argument := {1}))
                await sup.add(once(fn), argument)
                del argument
                await eventually_async(lambda: kept[-1]() is None)
        finally:
            gc.enable()


async def test_a_child_can_be_needed_and_can_need():
    lock = TaskSpec.periodic(bodies.lock, every=3_600)
    async with Supervisor(max_processes=1, log_failures=False) as sup:

        def need(spec, needs):
            return sup.add(once(bodies.need, needs=needs), spec)

        assert (await need("provider", [bodies.PROVIDER])).value == {"port": 5432}
        assert "must list exactly one spec named provide" in str((await need("provider", [])).error)
        assert "What need needs cannot be sent" in str((await need("lock", [lock])).error)
        assert "ready() is for workers" in str((await sup.add(once(bodies.provide))).error)


async def test_a_blocked_loop_does_not_stop_a_batch():
    async with Supervisor(max_processes=1) as sup:
        for _ in range(3):
            await sup.add(once(bodies.echo), 1)
        handles = [sup.add(once(bodies.echo), number) for number in range(100)]
        eventually(lambda: all(handle.outcome for handle in handles))


async def test_max_processes_holds_even_when_attempts_are_withdrawn(tmp_path):
    async with Supervisor(max_processes=1) as sup:
        for _ in range(200):
            sup.add(once(bodies.pid)).cancel()
        handles = [sup.add(once(bodies.steady), tmp_path / "go") for _ in range(3)]
        assert handles[2].info().held_by == "processes"
        (tmp_path / "go").touch()
        assert len({(await handle).value for handle in handles}) == 1
        worker = sup.add(TaskSpec.worker(bodies.wait_for_stop, run_in="process"))
        await eventually_async(lambda: worker.info().progress)
        assert (await sup.add(once(bodies.pid))).value != (await handles[0]).value


async def test_an_idle_child_ends_and_one_that_dies_idle_fails_nothing(monkeypatch, capfd):
    async with Supervisor(max_processes=1) as sup:
        await sup.add(once(bodies.logs))
        assert "printed\n" in capfd.readouterr().out
        first = (await sup.add(once(bodies.pid))).value
        os.kill(first, 9)
        eventually(lambda: not is_running(first))
        second = (await sup.add(once(bodies.pid))).value
        assert second not in (None, first)
        monkeypatch.setattr(pool, "IDLE_LIFE", 0)
        await eventually_async(lambda: not is_running(second))
        assert (await sup.add(once(bodies.echo), 1)).value == 1


def move_money(accounts):
    accounts[0] += 7
    accounts[len(accounts) - 1] -= 7


def open_account(accounts):
    accounts[len(accounts)] = 0


def append_bytes(buffer):
    buffer += bytes(10)


@pytest.mark.parametrize(
    ("make", "change", "total"),
    [
        (lambda: dict.fromkeys(range(200_000), 0), move_money, bodies.sum_of_values),
        (lambda: dict.fromkeys(range(200_000), 0), open_account, bodies.sum_of_values),
        (lambda: bytearray(3_000_000), append_bytes, sum),
    ],
)
@needs_gil("other threads run during pickle.dumps")
async def test_an_argument_that_the_loop_keeps_changing_arrives_as_a_snapshot(make, change, total):
    value = make()

    async def keep_changing():
        while True:
            change(value)
            await asyncio.sleep(0.001)

    changing = asyncio.create_task(keep_changing())
    async with Supervisor(max_processes=1) as sup:
        totals = [(await sup.add(once(total), value)).unwrap() for _ in range(5)]
    assert not changing.done()
    changing.cancel()
    assert totals == [0] * 5

"""What a job takes along from its submitter, and what surrounds its attempts."""

import asyncio
import enum
import gc
import threading
import uuid
import weakref
from collections import namedtuple
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass, make_dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property

import attrs
import msgspec
import pydantic
import pytest
import structlog
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider

from support.bodies import Script, boom, forever, ok, recorded, settle
from taskglass import ConfigError, Supervisor, TaskSpec, current

value = ContextVar("value", default="unset")


class Color(enum.Enum):
    RED = object()


class Lazy:
    @property
    def __class__(self):
        raise RuntimeError("Working outside of a request.")


@dataclass(frozen=True)
class Tenant:
    name: object

    @cached_property
    def session(self):
        return threading.Lock()


@dataclass
class Mutable:
    name: str


class Model(pydantic.BaseModel, frozen=True):
    name: object


class ModelWithClient(Model):
    _client: object = pydantic.PrivateAttr(default_factory=threading.Lock)


FROZEN = (
    Tenant,
    make_dataclass("Slotted", ["name"], frozen=True, slots=True),
    namedtuple("Named", "name"),
    lambda name: Model(name=name),
    attrs.make_class("Attrs", ["name"], frozen=True, slots=True),
    msgspec.defstruct("Struct", ["name"], frozen=True),
)


async def read():
    return value.get()


@pytest.mark.parametrize("fn", [read, lambda: value.get()], ids=["loop", "thread"])
async def test_plain_values_come_along_and_live_objects_stay_behind(fn):
    value.set("the supervisor's")
    async with Supervisor() as sup:
        for plain in (
            *("text", b"bytes", 7, 1.5, Decimal(1), True, None, uuid.uuid4(), Color.RED),
            *(datetime.now(), timedelta(1), ("de", 1), frozenset({"admin"})),
            *(holder(holder(("de", uuid.uuid4()))) for holder in FROZEN),
        ):
            value.set(plain)
            assert (await sup.add(fn)).value is plain
        with_session = Tenant("acme")
        assert with_session.session
        for live in (
            *(object(), {}, [], threading.Lock(), Lazy(), ("de", []), Mutable("acme")),
            *(holder(Tenant([])) for holder in FROZEN),
            with_session,
            ModelWithClient(name="acme"),
        ):
            value.set(live)
            assert (await sup.add(fn)).value == "unset"
            assert (await sup.submit(fn, slot="s")).value == "unset"


async def test_a_job_has_the_starts_values_where_its_submitter_set_none():
    other = ContextVar("other")
    value.set("the supervisor's")
    other.set(session := object())
    async with Supervisor() as sup:
        assert (await sup.add(other.get)).value is session
        assert (await Context().run(sup.add, read)).value == "the supervisor's"
        other.set(object())
        assert (await sup.add(read)).value == "the supervisor's"


async def test_a_live_object_comes_along_if_it_is_listed_and_is_otherwise_not_kept():
    other = ContextVar("other")
    async with Supervisor(carry=value) as sup:
        value.set(session := threading.Event())
        token = other.set(threading.Event())
        gone = weakref.ref(other.get())
        handle = sup.add(read, delay=5)
        other.reset(token)
        assert gone() is None
        assert (await handle).value is session


async def test_the_trace_baggage_and_log_bindings_come_along_but_not_a_suppression():
    async def job():
        span = trace.get_current_span()
        bound = structlog.contextvars.get_contextvars()
        return span, baggage.get_all(), bound, context.get_value("suppress_instrumentation")

    async with Supervisor() as sup:
        with TracerProvider().get_tracer("app").start_as_current_span("request") as span:
            scope = context.set_value("suppress_instrumentation", True)
            token = context.attach(baggage.set_baggage("tenant", "acme", scope))
            with structlog.contextvars.bound_contextvars(user={"id": 7}):
                handle = sup.add(job)
            context.detach(token)
        assert (await handle).value == (span, {"tenant": "acme"}, {"user": {"id": 7}}, None)


def noting(log, name, *, swallow=False):
    @contextmanager
    def wrapper():
        log.append((name, current().attempt, threading.get_ident()))
        token = value.set(name)
        try:
            yield
        except BaseException as error:
            log.append((name, type(error).__name__))
            if not swallow:
                raise
        finally:
            value.reset(token)

    return wrapper


@pytest.mark.parametrize("threaded", [False, True])
async def test_around_is_entered_in_order_on_the_attempts_thread_and_hides_no_failure(threaded):
    log = []
    threads = []

    def plain():
        threads.append(threading.get_ident())
        if current().attempt == 1:
            raise OSError
        return value.get()

    async def coroutine():
        return plain()

    inner = [noting(log, "spec", swallow=True)]
    async with Supervisor(around=noting(log, "supervisor"), log_failures=False) as sup:
        outcome = await sup.add(
            TaskSpec.restartable(plain if threaded else coroutine, around=inner)
        )
    assert (outcome.value, outcome.attempts) == ("spec", 2)
    assert log == [
        ("supervisor", 1, threads[0]),
        ("spec", 1, threads[0]),
        ("spec", "OSError"),
        ("supervisor", "OSError"),
        ("supervisor", 2, threads[1]),
        ("spec", 2, threads[1]),
    ]


async def test_an_awaitable_from_a_plain_function_is_inside_around_too():
    async with Supervisor(around=noting([], "inside")) as sup:
        assert (await sup.add(lambda: read())).value == "inside"


@pytest.mark.parametrize("where", ["enter", "exit"])
async def test_an_async_wrapper_can_fail_the_attempt(where):
    @asynccontextmanager
    async def transaction():
        await asyncio.sleep(1)
        if where == "enter":
            raise OSError(where)
        yield
        raise OSError(where)

    script = Script()
    async with Supervisor(log_failures=False) as sup:
        outcome = await sup.add(TaskSpec.once(script, around=transaction))
    assert (outcome.kind, str(outcome.error), len(script.starts)) == (
        "failed",
        where,
        where == "exit",
    )


async def test_a_wrapper_can_hide_neither_a_timeout_nor_a_cancel_nor_the_stack():
    around = [lambda: suppress(BaseException)]
    async with recorded(around=around, log_failures=False) as (sup, events):
        assert (await sup.add(TaskSpec.once(forever, timeout=1))).kind == "failed"
        handle = sup.add(forever)
        await settle()
        handle.cancel()
        assert (await handle).kind == "canceled"
    assert events.find("attempt_timed_out")[0].stack.splitlines()[0].endswith("in forever")


@pytest.mark.parametrize(
    ("wrapper", "advice"),
    [(asynccontextmanager(lambda: 0), "coroutines only"), (dict, "no context manager")],
)
async def test_a_wrapper_of_the_wrong_kind_is_fatal_and_says_why(wrapper, advice):
    async with Supervisor(log_failures=False) as sup:
        outcome = await sup.add(TaskSpec.restartable(int, around=wrapper))
    assert (outcome.kind, advice in str(outcome.error)) == ("fatal", True)


@pytest.mark.parametrize(
    "options", [{"around": [nullcontext()]}, {"around": 3}, {"carry": ["request"]}]
)
def test_wrong_wrappers_and_variables_are_refused_at_once(options):
    with pytest.raises(ConfigError, match="is not valid"):
        Supervisor(**options)


async def test_a_finished_task_keeps_no_wrapper():
    async with Supervisor() as sup:
        gone = weakref.ref(wrapper := noting([], "once"))
        await sup.add(TaskSpec.once(ok, around=wrapper))
        del wrapper
        await sup.add(ok)
        await settle()
        gc.collect()
        assert gone() is None


@pytest.mark.parametrize("takes_context", [True, False])
async def test_the_loops_task_factory_sees_every_attempt_without_the_lock(takes_context):
    seen = []

    def factory(loop, coroutine, **options):
        seen.append((coroutine.__qualname__, sup._engine.lock.held_here()))
        return asyncio.Task(coroutine, loop=loop, **options)

    async def own_name():
        return asyncio.current_task().get_name()

    async with Supervisor(log_failures=False) as sup:
        loop = asyncio.get_running_loop()
        loop.set_task_factory(factory if takes_context else lambda loop, coro: factory(loop, coro))
        value.set("mine")
        assert (await sup.add(read)).value == "mine"
        await sup.add(TaskSpec.restartable(boom, max_retries=1))
        assert seen == [("read", False), ("boom", False), ("boom", False)]
        assert (await sup.add(own_name)).value == "own_name"


async def test_a_task_factory_that_raises_fails_the_attempt():
    async with Supervisor(log_failures=False) as sup:
        asyncio.get_running_loop().set_task_factory(lambda *_, **__: 1 / 0)
        outcome = await sup.add(ok)
        asyncio.get_running_loop().set_task_factory(None)
    assert (outcome.kind, type(outcome.error)) == ("failed", ZeroDivisionError)

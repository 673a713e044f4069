"""Large values are cut up and small ones unpickled on the loop, and neither may change them."""

import collections
import dataclasses
import datetime
import decimal
import io
import math
import os
import pickle
import random
import socket
import sys
import threading
import uuid
import weakref
from functools import partial
from typing import ClassVar, NamedTuple

import pydantic
import pytest

from processes import bodies
from taskglass._processes import large_dumps, large_loads, pickling
from taskglass._processes.channel import Channel
from taskglass._processes.inert import unpickle_if_inert
from taskglass._processes.slices import joined

MANY = 6_000


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(pickling, "_LARGEST_MEMO", 100)


def sent(value, how=pickling.pickled):
    near, far = socket.socketpair()
    with near, far:
        sender = threading.Thread(target=Channel(near).send, args=(b"", how(value)))
        sender.start()
        copy = Channel(far).receive()
        sender.join()
    return copy


class Pair(NamedTuple):
    left: object


class Model(pydantic.BaseModel):
    size: int


@dataclasses.dataclass
class Row:
    content: object = None


class Weak:
    def __init__(self, target):
        self.target = weakref.ref(target)

    def __reduce__(self):
        return Row, (self.target(),)


class Slotted:
    __slots__ = ("content",)

    def __init__(self, content=None):
        self.content = content


class Constructed(Row):
    def __reduce__(self):
        return Constructed, (self.content,)


class Borrowing(Row):
    """Its state is nothing that it refers to."""

    lent: ClassVar = []

    def __getstate__(self):
        return {"content": self.lent}


class Lent(Row):
    """Only its hook leads to its text."""

    text = ""

    def __getstate__(self):
        return {"content": Lent.text}


def rows():
    return [{"id": n, "tags": [str(n)], "pair": (n, ())} for n in range(MANY)]


@pytest.mark.parametrize("how", [pickling.pickled, pickling.pickled_in_child])
@pytest.mark.parametrize(
    "make",
    [
        rows,
        lambda: {f"key {n}": [n] for n in range(MANY)},
        lambda: {f"word {n}" for n in range(MANY)},
        lambda: [f"{n:200}" for n in range(MANY)],
        lambda: [Row([Pair(bodies.Point(n)), socket.AF_UNIX]) for n in range(MANY)],
        lambda: [Model(size=n) for n in range(MANY)],
    ],
)
def test_data_that_is_not_shared_travels_in_slices_and_keeps_its_order(make, how, monkeypatch):
    value, kinds = make(), []

    def join(whole, pieces, loads):
        kinds.append(set(map(type, pieces)))
        return joined(whole, pieces, loads)

    monkeypatch.setattr(large_loads, "joined", join)
    [copy] = sent([value], how)
    assert (copy, kinds) == (value, [{bytes}])
    assert type(value) is set or list(copy) == list(value)


@pytest.mark.parametrize("place", [0, 9, MANY // 2, MANY - 2])
def test_what_is_shared_stays_shared(place):
    value = rows()
    value[-1]["tags"] = value[place]["tags"]
    value[1_000]["all"], value[2_000] = value, bodies.Point(value[3_000])
    copy, again, row = sent((value, value, value[4_000]))
    assert copy is again is copy[1_000]["all"]
    assert copy[-1]["tags"] is copy[place]["tags"]
    assert copy[2_000].x is copy[3_000]
    assert row is copy[4_000]
    assert [each["id"] for each in copy if type(each) is dict] == [
        n for n in range(MANY) if n != 2_000
    ]


@pytest.mark.parametrize("make", [Borrowing, partial(Row, []), partial(Slotted, [])])
def test_what_instances_share_stays_shared(make):
    copy = sent([make() for _ in range(MANY)])
    assert len({id(each.content) for each in copy}) == 1


def test_what_is_weakly_shared_stays_shared():
    value = [Row(f"{n:20}") for n in range(MANY)]
    copy, weak = sent((value, Weak(value[MANY // 2])), pickling.pickled_in_child)
    assert weak.content is copy[MANY // 2]


def test_a_repeated_long_text_travels_once():
    copy = sent([*(f"{n:20}" for n in range(MANY)), *["x" * 5_000] * MANY])
    assert copy[MANY] is copy[-1]


@pytest.mark.parametrize("how", [pickling.pickled, pickling.pickled_in_child])
def test_a_long_text_is_cut_up_wherever_it_is(how, monkeypatch):
    monkeypatch.setattr(pickling, "_LARGEST_MEMO", math.inf)
    value = [*range(3 * MANY), Row("x" * (10 * large_dumps.LONG_TEXT))]
    assert max(map(len, how(value))) < large_dumps.LONG_TEXT + 100
    assert sent(value, how) == value


@pytest.mark.parametrize(
    "hide",
    [
        lambda text: Lent(),
        lambda text: [*range(3 * MANY), text],
        lambda text: (*range(3 * MANY), Slotted(Pair(text))),
        lambda text: {**dict.fromkeys(range(MANY)), "last": Row({"text": text})},
        lambda text: [[[*range(100)] for _ in range(200)], collections.deque([text])],
    ],
)
def test_a_long_text_in_an_argument_is_never_encoded_whole(hide, monkeypatch):
    monkeypatch.setattr(pickling, "_LARGEST_MEMO", math.inf)
    size = sys.getsizeof(text := "é" * (2 * large_dumps.LONG_TEXT))
    monkeypatch.setattr(Lent, "text", text)
    pickling.pickled(hide(text))
    assert sys.getsizeof(text) == size
    pickle.dumps(text)
    assert sys.getsizeof(text) > size  # A string keeps its encoding.


def graph(chance, *, circular):
    """Random objects that share members. Only if `circular` may a cycle begin at a tuple."""
    made = [(), "text", Row, socket.AF_UNIX, b"bytes", 1.5]
    kinds = [Row, Slotted, Pair, Constructed, bodies.Point, lambda each: (each, str(len(made)))]
    for _ in range(300):
        made.append(chance.choice([*kinds, lambda each: [each]])(chance.choice(made)))
    mutable = [each for each in made if type(each) in (Row, Slotted)]
    for each in chance.sample(mutable, 20):
        made.append(chance.choice(kinds)(each))
        each.content = [each.content, made[-1]]
    return chance.sample(made, len(made)) if circular else made


@pytest.mark.parametrize("circular", [False, True])
def test_any_graph_arrives_as_pickle_itself_would_bring_it(circular, monkeypatch):
    slow, dump = [], large_dumps._PythonPickler.dump
    monkeypatch.setattr(large_dumps._PythonPickler, "dump", lambda *a: slow.append(1) or dump(*a))
    for seed in range(int(os.environ.get("TASKGLASS_TEST_GRAPHS", "15"))):
        chance = random.Random(seed)
        monkeypatch.setattr(large_dumps, "_BATCH", chance.choice([1, 2, 7, 400]))
        value = graph(chance, circular=circular)
        large_dumps.dump_large(value, file := pickling._File(), math.inf)
        copy = large_loads.Unpickler(io.BytesIO(b"".join(file._pieces))).load()
        assert pickle.dumps(copy) == pickle.dumps(pickle.loads(pickle.dumps(value))), seed
    assert bool(slow) == circular


def test_the_picklers_memo_stays_small_and_its_temporary_objects_go():
    shared = []
    value = [Slotted([shared]) for _ in range(MANY)]
    with large_dumps._Table(math.inf) as table:
        (pickler := large_dumps._QuickPickler(io.BytesIO(), table)).dump(value)
        assert len(pickler.memo.copy()) < 1_000
        assert table.size > 3 * MANY
        assert sum(map(len, table._kept)) < 2.1 * MANY


def test_the_unpickler_lets_go_of_its_objects_block_by_block(monkeypatch):
    held, load = [], large_loads.Unpickler.load

    def noted(unpickler):
        value = load(unpickler)
        held.append(sum(each is not None for each in unpickler.memo.copy().values()))
        return value

    monkeypatch.setattr(large_loads.Unpickler, "load", noted)
    monkeypatch.setattr(large_loads, "_BLOCKS_FREED_AT_ONCE", 1)
    data = pickle.dumps(value := [str(n) for n in range(70_000)])
    assert large_loads.load_large(io.BytesIO(data).read, len(data)) == value
    assert held == [70_001, 70_001 - 2**16, 0]


class Finalized:
    def __del__(self):
        pass


@pytest.mark.parametrize(
    "value",
    [
        pickle.STACK_GLOBAL[0],
        Model(size=1),
        bodies.Point([Pair(1), socket.AF_UNIX, collections.Counter("aab")]),
        (datetime.datetime.now(datetime.UTC), decimal.Decimal("1.5"), uuid.uuid4()),
    ],
)
def test_ordinary_results_are_inert(value):
    assert unpickle_if_inert(pickle.dumps(value, pickle.HIGHEST_PROTOCOL)) == (value,)


def test_a_class_that_is_known_does_not_vouch_for_what_it_holds():
    for inner in 1, 2, bodies.Rebuilt(), 3, bodies.Rebuilt():
        found = unpickle_if_inert(pickle.dumps(bodies.Point(inner), pickle.HIGHEST_PROTOCOL))
        assert found == ((bodies.Point(inner),) if type(inner) is int else None)


@pytest.mark.parametrize("make", [bodies.Rebuilt, bodies.OneWay, Finalized, lambda: bodies.echo])
def test_what_could_run_code_is_not(make):
    assert unpickle_if_inert(pickle.dumps([make()], pickle.HIGHEST_PROTOCOL)) is None

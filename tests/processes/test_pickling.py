"""Large values are cut up and small ones unpickled on the loop, and neither may change them."""

import collections
import datetime
import decimal
import pickle
import socket
import threading
import uuid
from typing import NamedTuple

import pydantic
import pytest

from processes import bodies
from taskglass._processes import pickling
from taskglass._processes.channel import Channel
from taskglass._processes.inert import unpickle_if_inert
from taskglass._processes.slices import sliced

MANY = 20_000


@pytest.fixture(autouse=True)
def slice_sooner(monkeypatch):
    monkeypatch.setattr(pickling, "_QUICK_IN_ONE_PIECE", 2 * pickling.SMALL)


def sent(value):
    near, far = socket.socketpair()
    with near, far:
        sender = threading.Thread(target=Channel(near).send, args=(b"", pickling.pickled(value)))
        sender.start()
        copy = Channel(far).receive()
        sender.join()
    return copy


def rows():
    return [{"id": n, "tags": [str(n)], "pair": (n, ())} for n in range(MANY)]


@pytest.mark.parametrize(
    "make",
    [
        rows,
        lambda: {f"key {n}": [n] for n in range(MANY)},
        lambda: {f"word {n}" for n in range(MANY)},
        lambda: [f"{n:200}" for n in range(MANY)],
    ],
)
def test_plain_data_travels_in_slices_and_keeps_its_order(make, monkeypatch):
    value, joins = make(), []
    assert {type(piece) for piece in sliced(value)[1]} == {bytes}
    join = pickling.joined
    monkeypatch.setattr(pickling, "joined", lambda *cut: joins.append(1) or join(*cut))
    [copy] = sent([value])
    assert (copy, joins) == (value, [1])
    assert type(value) is set or list(copy) == list(value)


@pytest.mark.parametrize("place", [0, 9, 10_000, MANY - 2])
def test_what_is_shared_stays_shared(place):
    value = rows()
    value[-1]["tags"] = value[place]["tags"]
    value[5_000]["all"], value[7_000] = value, bodies.Point(value[3_000])
    copy, again, row = sent((value, value, value[15_000]))
    assert copy is again is copy[5_000]["all"]
    assert copy[-1]["tags"] is copy[place]["tags"]
    assert copy[7_000].x is copy[3_000]
    assert row is copy[15_000]
    assert [each["id"] for each in copy if type(each) is dict] == [
        n for n in range(MANY) if n != 7_000
    ]


def test_a_repeated_long_text_travels_once():
    copy = sent([*map(str, range(MANY)), *["x" * 5_000] * MANY])
    assert copy[MANY] is copy[-1]


class Pair(NamedTuple):
    left: int


class Model(pydantic.BaseModel):
    size: int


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

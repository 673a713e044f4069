"""What tells the records of singletons with one name apart."""

from collections import namedtuple
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from uuid import UUID

from taskglass._singletons.leaders.identity import identity_of

Color = Enum("Color", "RED BLUE")
Pair = namedtuple("Pair", "left right")


def of(*args, **keywords):
    return identity_of(partial(print, *args, **keywords), (), None)


def test_every_plain_value_tells_tasks_apart():
    values = [None, True, False, "1", b"1", 10**5000, *Color]
    for n in (1, 2):
        values += [n, n / 4, Decimal(n), Fraction(n, 3), UUID(int=n), timedelta(n), time(n)]
        values += [date(2030, 1, n), datetime(2030, 1, n, tzinfo=UTC), Pair(0, n), ((n,),)]
        values += [frozenset([n])]
    assert len({*map(of, values), *(of(key=each) for each in values)}) == 2 * len(values)


def test_it_does_not_matter_how_the_arguments_were_bound():
    inner = partial(print, 1, b=0)
    inner.note = "An attribute keeps partial from merging the two."
    assert identity_of(partial(inner, 2, b=2, a=1), (3,), None) == of(1, 2, 3, a=1, b=2)


def test_what_may_differ_between_processes_is_left_out():
    assert of(object(), [1], (1, object()), client=object()) == of({}, [2], (2, object()))
    assert of(frozenset([0, 8])) == of(frozenset([8, 0]))


def test_no_method_of_a_subclass_is_called():
    def refuse(*_args):
        raise AssertionError

    methods = dict.fromkeys(["__repr__", "__str__", "__format__", "__iter__", "__int__"], refuse)
    for value in ("EUR", 7, 0.5, (1, 2)):
        assert of(type("Own", (type(value),), methods)(value)) == of(value)


def test_the_text_is_part_of_format_1():
    identity = identity_of(partial(print, "EUR", days=30), (object(), Color.RED), "slot")
    assert identity == """['slot', "'EUR'", None, 'Color.RED', ('days', '0x1e')]"""

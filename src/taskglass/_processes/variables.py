"""Takes context variables to a child. One cannot be pickled, so it goes by its address."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

from taskglass._processes.addresses import MAIN_MODULES, Address, addresses_of_all, global_address
from taskglass._processes.pickling import try_pickle


class SentVariable(NamedTuple):
    """One variable, and its value."""

    name: str
    addresses: list[Address]
    data: bytes


def modules_holding(variables: Iterable[ContextVar[Any]]) -> frozenset[str]:
    """The child imports these first, since a function may import one only as it runs."""
    modules = (address.module for each in variables for address in _addresses(each)[:1])
    return frozenset(modules).difference(MAIN_MODULES)


def pack_variables(values: Mapping[ContextVar[Any], object]) -> list[SentVariable]:
    """Those that have an address, and a value that can be pickled."""
    return [
        SentVariable(variable.name, addresses, data)
        for variable, value in values.items()
        if (addresses := _addresses(variable)) and (data := try_pickle(value))
    ]


def set_variables(variables: list[SentVariable], unpickle: Callable[[bytes], object]) -> None:
    """In the child. One that it does not have is one that none of its code can read."""
    for sent in variables:
        for address in sent.addresses:
            variable = address.find()
            if type(variable) is ContextVar and variable.name == sent.name:
                with suppress(Exception):
                    variable.set(unpickle(sent.data))
                break


def _addresses(variable: ContextVar[Any]) -> list[Address]:
    if variable.name.startswith("structlog_"):  # Its bridge takes it.
        return []
    address = global_address(variable)
    if address is not None and address.module not in MAIN_MODULES:
        return [address]
    found = _all_variables(module_count=len(sys.modules)).get(variable, [])
    return found or ([] if address is None else [address])


@lru_cache(1)
def _all_variables(*, module_count: int) -> dict[ContextVar[Any], list[Address]]:
    """The search is slow, so only an import makes it repeat."""
    found: dict[ContextVar[Any], list[Address]] = {}
    for variable, address in addresses_of_all(ContextVar):
        found.setdefault(variable, []).append(address)
    return found

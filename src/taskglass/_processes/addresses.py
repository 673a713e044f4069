"""Names an object by the way to it from a module, so that a child can find its own counterpart.

The search runs no code of the objects that it passes: one may be a lazy module, or a proxy.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

MAIN_MODULES = ("__main__", "__mp_main__")  # The second, in a process that is a child itself.

_MAX_STEPS = 3
_MAX_MEMBERS = 1_000  # A larger container is data.


class Address(NamedTuple):
    """A module, and the attributes, keys or indexes to follow from it."""

    module: str
    steps: tuple[object, ...]

    def find(self) -> object:
        """`None` if this process has not imported the module, or has nothing there."""
        found: object = sys.modules.get(self.module)
        for step in self.steps:
            found = _members(found).get(step)
        return found


def global_address(value: object) -> Address | None:
    """The variable of a module that holds it."""
    return _global_address(_Identity(value))


class _Identity:
    """A key for any object, which keeps it alive, so that its id is not used again."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


@lru_cache(256)
def _global_address(key: _Identity) -> Address | None:
    for name, module in _modules():
        for variable, value in _members(module).items():
            if value is key.value:
                return Address(name, (variable,))
    return None


def _modules() -> list[tuple[str, object]]:
    """In the order in which their imports ended, so one that defines a name comes first."""
    modules = sorted(sys.modules.copy().items(), key=lambda item: item[0] in MAIN_MODULES)
    return [(name, module) for name, module in modules if issubclass(type(module), ModuleType)]


def addresses_of_all(kind: type) -> Iterator[tuple[Any, Address]]:
    """Each object of that type within a few steps of a module, by the shortest ways first."""
    holders = [(module, Address(name, ())) for name, module in _modules()]
    seen = {id(module): module for module, _ in holders}
    for steps_left in reversed(range(_MAX_STEPS)):
        next_holders = []
        for holder, (module, steps) in holders:
            for step, member in _members(holder).items():
                if type(member) is kind:
                    yield member, Address(module, (*steps, step))
                elif steps_left and id(member) not in seen:
                    seen[id(member)] = member
                    next_holders.append((member, Address(module, (*steps, step))))
        holders = next_holders


def _members(holder: Any) -> dict[object, object]:
    """What a module, class, instance, closure or small container holds."""
    kind = type(holder)
    if kind in (dict, list, tuple) and len(holder) > _MAX_MEMBERS:
        return {}
    if kind is dict:
        return {key: value for key, value in holder.copy().items() if type(key) is str}
    if kind in (list, tuple):
        return dict(enumerate(holder))
    members: dict[object, object] = {}
    if kind is FunctionType:
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is empty.
                members[name] = cell.cell_contents
        return members
    for name, descriptor in _storage_of(_Identity(kind)):
        with suppress(AttributeError, TypeError):
            value = descriptor.__get__(holder)
            members.update(value.copy() if name == "__dict__" else {name: value})
    return members


@lru_cache(1_024)
def _storage_of(kind: _Identity) -> list[tuple[str, Any]]:
    """The interpreter's own descriptors for the `__dict__` and the slots of a type's instances."""
    assert isinstance(kind.value, type)
    return [
        (name, descriptor)
        for base in kind.value.__mro__
        for name, descriptor in vars(base).copy().items()
        if type(descriptor) in (GetSetDescriptorType, MemberDescriptorType)
        and (name == "__dict__" or ("__slots__" in vars(base) and name != "__weakref__"))
    ]

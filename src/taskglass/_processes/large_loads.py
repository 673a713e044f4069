"""Unpickles a value of any size and shape in short steps, between which other threads run."""

import gc
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from struct import calcsize, pack
from typing import Any

from taskglass._processes.large_dumps import SHARED, SLICES
from taskglass._processes.slices import joined

_PIECE = 1 << 20
_AGE_EVERY = 1 << 23
_BLOCK = 1 << 16  # The entries of a memo whose indexes differ only in their lower two bytes.
_BLOCKS_FREED_AT_ONCE = 4


class Unpickler(pickle.Unpickler):
    """For any pickle, those of `dump_large` among them."""

    def __init__(self, file: Any, loads: Callable[[bytes], Any] = pickle.loads) -> None:
        super().__init__(file)
        self._loads = loads  # For slices.
        self._shared: list[Any] = []

    def persistent_load(self, reference: Any) -> Any:
        """See `large_dumps`."""
        if type(reference) is int:
            return self._shared[reference]
        kind, value, *more = reference
        if kind == SLICES:
            return joined(value, more[0], self._loads)
        if kind == SHARED:
            self._shared.append(value)
            return value
        text = ""
        for _ in range(len(value)):
            text += value.popleft()  # It grows in place. `join` would copy all of it in one step.
        value.append(text)  # In case it is referred to again.
        return text


def load_large(read: Callable[[int], bytes], size: int) -> Any:
    """Unpickle the next `size` bytes. They are all read, even if that fails."""
    unpickler = Unpickler(file := _File(read, size))
    try:
        value = unpickler.load()
    finally:
        while file.read(_PIECE):
            pass
    # Its memo has every object, and would let go of them all in one step.
    blocks = sys.getsizeof(unpickler) // calcsize("P") // _BLOCK
    for data in _overwrites(blocks if blocks > _BLOCKS_FREED_AT_ONCE else 0):
        file.source, file.left = io.BytesIO(data).read, len(data)
        unpickler.load()
    return value


def _overwrites(blocks: int) -> Iterator[bytes]:
    """Pickles that each put `None` in one block of an unpickler's memo."""
    puts = bytearray()
    for block in range(blocks):
        puts = puts or bytearray().join(pickle.LONG_BINPUT + pack("<I", n) for n in range(_BLOCK))
        puts[3::5], puts[4::5] = (bytes([upper]) * _BLOCK for upper in pack("<H", block))
        yield pickle.FRAME + pack("<Q", len(puts) + 2) + pickle.NONE + puts + pickle.STOP


class _File:
    """Pickle calls it for every 64 kB, and since it is Python, the interpreter lock can pass."""

    def __init__(self, source: Callable[[int], bytes], size: int) -> None:
        self.source, self.left = source, size
        self._age_at = size - _AGE_EVERY

    def read(self, size: int) -> bytes:
        size = min(size, self.left)
        self.left -= size
        if self.left < self._age_at and gc.isenabled():
            # A list ages while it is short. Later, two quick collections would scan all of it.
            self._age_at = self.left - _AGE_EVERY
            gc.collect(1)
        return self.source(size)

    def readinto(self, target: memoryview) -> int:
        done = 0
        while piece := self.read(min(len(target) - done, _PIECE)):
            target[done : done + len(piece)] = piece
            done += len(piece)
        return done

    def readline(self) -> bytes:
        raise pickle.UnpicklingError("Only pickle's oldest protocols have lines.")

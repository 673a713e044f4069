"""A heap whose members can move or leave."""

from heapq import heapify, heappop, heappush
from typing import Any, Generic, TypeAlias, TypeVar

Rank: TypeAlias = tuple[float, int]  # The lowest goes first.
_Member = TypeVar("_Member")


class Ranking(Generic[_Member]):
    """A member's old entries stay in the heap until they reach its top, or fill half of it."""

    def __init__(self) -> None:
        # An entry has the two parts of the rank, a number that breaks ties, and the member.
        self.entries: dict[_Member, tuple[Any, ...]] = {}
        self._heap: list[tuple[Any, ...]] = []
        self._puts = 0

    def put(self, member: _Member, rank: Rank) -> bool:
        """False if it has that rank already."""
        old = self.entries.get(member)
        if old is not None and old[1] == rank[1] and old[0] == rank[0]:
            return False
        self._puts += 1
        entry: tuple[Any, ...] = rank[0], rank[1], self._puts, member
        self.entries[member] = entry
        heappush(self._heap, entry)
        if old is not None:
            self._prune()
        return True

    def remove(self, member: _Member) -> bool:
        """False if it is no member."""
        if found := member in self.entries:
            del self.entries[member]
            self._prune()
        return found

    def _prune(self) -> None:
        heap = self._heap
        entries = self.entries
        while heap and entries.get(heap[0][3]) is not heap[0]:
            heappop(heap)
        if len(heap) > 2 * len(entries) + 8:
            self._heap = list(entries.values())
            heapify(self._heap)

    def first(self) -> _Member:
        member: _Member = self._heap[0][3]
        return member

    def lowest(self) -> Rank:
        top = self._heap[0]
        return top[0], top[1]

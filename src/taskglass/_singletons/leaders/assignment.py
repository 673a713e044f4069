"""Which of the processes that have a singleton is to run it. Pure: no clock, no I/O."""

from typing import NamedTuple


class Rank(NamedTuple):
    """How well a process suits a singleton. The fields count in this order."""

    well: bool
    """Its health has not been `down` lately."""
    dependents: int
    """How many of its singletons need this one, and so can only run beside it."""
    leads: bool

    def beats(self, other: "Rank") -> bool:
        # Of two that say they lead, the one in the record has lost the lock.
        return self > other or (self == other and self.leads)


class Bid(NamedTuple):
    """A task's offer to be the one that runs."""

    rank: Rank
    has_needs: bool
    """Every singleton that it needs is assigned to its process."""
    has_waited: bool
    """It has given the leader time to go first."""

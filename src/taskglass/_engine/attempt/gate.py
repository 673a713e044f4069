"""What can hold a ready task back. The gates themselves are in `dispatch`."""

from abc import ABC, abstractmethod

from taskglass._engine.task import Task
from taskglass._model.declare.policy import Policy


class Gate(ABC):
    """An attempt starts once it has entered every gate that applies, and leaves them at its end."""

    by_value: bool = False  # Whether its lines are those of a label's values.

    def applies_to(self, policy: Policy) -> bool:
        """Whether tasks of this policy must pass. It is asked once for each spec."""
        return True

    @abstractmethod
    def enter(self, task: Task) -> bool:
        """Let the task in, or say that it must wait."""

    def leave(self, task: Task) -> None:  # noqa: B027
        """Its attempt has ended or was withdrawn, or a later gate has held it."""

    @abstractmethod
    def held_by(self, task: Task) -> str:
        """What to tell users about a task that it has just refused."""

    def obstacle(self, task: Task) -> str | None:
        """For a gate that stays closed for long: `held_by`, if `enter` would say no now."""
        return None

    def note_wait(self, task: Task) -> None:  # noqa: B027
        """Its attempt has begun to wait for other tasks."""

    def note_withdrawal(self, task: Task) -> None:  # noqa: B027
        """A task that has a cost no longer waits."""

    def note_abandoned_end(self, task: Task) -> None:  # noqa: B027
        """Code that ran on after `leave` has ended."""

    def line(self, task: Task) -> object:
        """A key. If the gate refuses a task, it would refuse all with the same key.

        They are tried again when one of them ends, or the key is given to `ReadyQueue.reopen`.
        """
        return self

    def holders(self, task: Task) -> list[Task]:
        """The tasks of which one must get on before this one can enter, if there are such."""
        return []

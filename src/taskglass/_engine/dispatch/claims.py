"""What the engine asks, and tells, about the stored record of a singleton.

Not compiled, since its subclasses are not.
"""

from taskglass._engine.task import Failure, Task
from taskglass._engine.task.decide import Result


class Claims:
    """As it is, it lets no singleton run, and keeps no records."""

    def owns(self, task: Task) -> bool:
        """Whether the task may go on from its own position."""
        return False

    def is_meant_for_here(self, task: Task) -> bool:
        """Whether it runs in this process, or will as soon as it has its record."""
        return False

    def claim(self, task: Task) -> bool:
        """Claim the run that is due. If that must first be saved, its line is reopened then."""
        return True

    def awaits_record(self, task: Task) -> bool:
        """Whether it has claimed a run, and that is not saved yet."""
        return False

    def keeps_run(self, task: Task) -> bool:
        """Whether the next process will take up the run that this task leaves."""
        return False

    def has_inherited_trouble(self, task: Task) -> bool:
        """Whether it was failing or overdue when it came here, and no attempt has ended since."""
        return False

    def cover_running_code(self) -> bool:
        """Whether every singleton's code that runs has a claim, so that another may lead."""
        return False

    def troubles(self, *, of_the_store: bool) -> list[str]:
        """The reasons for degraded health."""
        return []

    def begin_lead(self, takeover: bool) -> None:
        """This process leads."""

    def resign(self) -> None:
        """From now on a singleton only saves how its attempt ends."""

    def note_position(self, task: Task) -> None:
        """The task's schedule has moved on, or it was paused or resumed."""

    def note_delay(self, task: Task, until: float) -> None:
        """It was resumed with a delay, which ends at this Unix time."""

    def note_return(self, task: Task) -> None:
        """Its code has returned without having seen a stop, so it did all its work."""

    def note_result(self, task: Task, result: Result, failure: Failure | None) -> None:
        """Its attempt has ended, though the code may run on."""

    def note_wait(self, task: Task) -> None:
        """The task is about to wait anew, or to leave."""

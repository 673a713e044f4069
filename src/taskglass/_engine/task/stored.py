"""What a task knows of itself if it came from a `JobQueue`."""

from taskglass._engine.task.ending import Ending


class StoredJob:
    """It lasts for one attempt at most. Then the job is the queue's again."""

    def __init__(self, id: str, queue: str, attempts: int, retries: int) -> None:
        self.id = id
        self.queue = queue
        self.earlier_attempts = attempts
        self.earlier_retries = retries
        self.ending: Ending | None = None
        self.lost_lease = False

    def note_lost_lease(self) -> None:
        self.lost_lease = True

    def end(self, ending: Ending) -> None:
        """Abandoned code that returns after all replaces the first ending."""
        self.ending = ending

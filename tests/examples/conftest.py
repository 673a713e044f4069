from support.queues import cluster, location, queue

__all__ = ["cluster", "location", "queue"]

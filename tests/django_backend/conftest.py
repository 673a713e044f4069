from support.queues import cluster, location

__all__ = ["cluster", "location"]

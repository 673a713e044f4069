"""Elects a leader and keeps the singletons' records: threads and I/O, above the engine."""

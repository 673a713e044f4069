"""What surrounds a run in its process: threads, signals and the exit."""

"""The locks that decide which process runs the singleton tasks."""

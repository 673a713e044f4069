"""`run_in="process"`: `parent/` makes the calls, `child/` serves them, and both use the rest.

Nothing imports it until a task asks for a process. It knows nothing of tasks or their state.
"""

import a_task_library_that_is_not_installed  # noqa: F401

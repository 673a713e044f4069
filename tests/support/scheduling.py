"""A pytest plugin that shortens a parallel run. The Makefile loads it."""

import gc
from collections import Counter

import pytest

# Each takes over half a minute. Begun late, it would run on while the other workers idle.
LONGEST = ("test_install.py", "test_losing_postgres.py", "test_model.py", "test_workers.py")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The longest files, then those that start other programs, then those with the most tests."""
    sizes = Counter(item.path for item in items)
    services = {item.path for item in items if item.get_closest_marker("service")}
    items.sort(
        key=lambda item: (
            item.path.name not in LONGEST,
            item.path not in services,
            -sizes[item.path],
        )
    )


def pytest_collection_finish():
    """A full garbage collection of every imported library takes long enough to block a loop."""
    gc.collect()
    gc.freeze()

"""docs/architecture.md says what the engine's source does."""

import re

import pytest

from support import ROOT
from taskglass._engine.task.states import TRANSITIONS

PAGE = (ROOT / "docs/architecture.md").read_text()


def test_the_state_diagram_is_the_table_of_transitions():
    drawn = {
        (old, new)
        for olds, news in re.findall(r"^ +([\w &]+) --> ([\w &]+)$", PAGE, re.M)
        for old in olds.split(" & ")
        for new in news.split(" & ")
    }
    assert drawn == {(old, new) for old, news in TRANSITIONS.items() for new in news}


@pytest.mark.parametrize("package", ["src/taskglass", "src/taskglass/_engine"])
def test_every_folder_is_on_the_map(package):
    folders = [file.parent.name for file in (ROOT / package).glob("*/__init__.py")]
    assert folders
    assert [name for name in folders if f"| `{name}/` |" not in PAGE] == []

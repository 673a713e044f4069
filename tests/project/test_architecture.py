"""docs/architecture.md says what the engine's source does."""

import ast
import re
from collections import defaultdict

from support import ROOT
from taskglass._engine.task.states import TRANSITIONS

PAGE = (ROOT / "docs/architecture.md").read_text()
ENGINE = ROOT / "src/taskglass/_engine"
OWNED_WHOLE = ("stop", "usage", "line", "need", "lenders")
ROWS = [
    (re.findall(r"`(.+?)`", files), re.findall(r"`(.+?)`", writes))
    for files, _, writes in re.findall(r"^\| (`[\w/]+\.py`.*?) \|(.*?)\|(.*?)\|$", PAGE, re.M)
]


def fields_written_by(file):
    """Each `thing.field` that the file assigns or deletes, but for an object's own."""
    source = re.sub(r"handle\._task, .* = ", "", (ENGINE / file).read_text())  # As it is made.
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            target = node.value if isinstance(node, ast.Subscript) else node
            if isinstance(target, ast.Attribute) and not target.attr.startswith("__"):
                owner = ast.unparse(target.value)
                owner = "stop" if owner.startswith("self.interrupt(") else owner
                owner = owner.rpartition(".")[2].replace("ensure_details()", "details")
                if owner != "self":
                    yield f"{owner}.{'*' if owner in OWNED_WHOLE else target.attr}"


def test_every_file_of_the_engine_has_a_row():
    files = {str(path.relative_to(ENGINE)) for path in ENGINE.rglob("[!_]*.py")}
    assert sorted(file for listed, _ in ROWS for file in listed) == sorted(files)


def test_each_field_is_written_by_the_one_file_that_lists_it():
    writers = defaultdict(list)
    for files, listed in ROWS:
        assert {field for file in files for field in fields_written_by(file)} == set(listed), files
        for field in listed:
            writers[field].append(files)
    assert {field: files for field, files in writers.items() if len(files) > 1} == {}


def test_the_state_diagram_is_the_table_of_transitions():
    drawn = {
        (old, new)
        for olds, news in re.findall(r"^ +([\w &]+) --> ([\w &]+)$", PAGE, re.M)
        for old in olds.split(" & ")
        for new in news.split(" & ")
    }
    assert drawn == {(old, new) for old, news in TRANSITIONS.items() for new in news}

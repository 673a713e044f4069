"""The recipe in docs/singletons.md, under `taskglass run --leader`."""

import json
import re

import pytest

from support import ROOT, eventually
from support.command import taskglass
from support.postgres import PASSWORD

pytestmark = pytest.mark.service

RECIPE = re.search(r"```python\n(.*?)```", (ROOT / "docs/singletons.md").read_text(), re.DOTALL)[1]


def test_the_recipe_makes_up_the_night_that_it_was_down_for(tmp_path):
    assert len(RECIPE.splitlines()) <= 10
    (tmp_path / "jobs.py").write_text(RECIPE)
    arguments = ("run", "jobs:specs", "--leader", "state/leader.lock")
    with taskglass(*arguments, cwd=tmp_path) as run:
        files = tmp_path / "state" / "leader.lock.records"
        [file] = eventually(lambda: list(files.glob("task-*")))
        eventually(lambda: json.loads(file.read_text())["next_tick"])
        assert run.stop() == 0
    record = json.loads(file.read_text())
    last_night = record["next_tick"] - 86_400
    file.write_text(json.dumps(record | {"next_tick": last_night}))
    with taskglass(*arguments, cwd=tmp_path) as run:
        eventually(lambda: json.loads(file.read_text())["last_success"])
        assert run.stop() == 0
    assert json.loads(file.read_text())["last_tick"] == last_night


def test_a_dsn_may_come_from_the_environment_and_the_lock_is_named_for_the_target(
    tmp_path, postgres
):
    (tmp_path / "jobs.py").write_text(RECIPE)
    with taskglass("run", "jobs.py:specs", cwd=tmp_path, TASKGLASS_LEADER=postgres.dsn) as run:
        eventually(lambda: postgres.lock_holders("jobs:specs"), every=0.1)
        assert run.stop() == 0
        assert PASSWORD not in run.out + run.err

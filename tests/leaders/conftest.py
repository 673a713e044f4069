import pytest

from leaders.nightly import Service
from support.journal import Journal
from support.postgres import running_cluster


@pytest.fixture(scope="session")
def postgres():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def app(tmp_path, monkeypatch):
    # These tests are about neither wait, and would spend most of their time in them.
    monkeypatch.setattr("taskglass._leaders.file._NEW_FILE_WAIT", 0)
    monkeypatch.setattr("taskglass._engine.dispatch.timing._WALL_CHECK_EVERY", 3_600.0)
    return Service(tmp_path)

import pytest

from leaders.nightly import Service, quick_leader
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
def app(request, tmp_path, monkeypatch):
    # These tests are about neither wait, and would spend most of their time in them.
    monkeypatch.setattr("taskglass._singletons.leaders.file._NEW_FILE_WAIT", 0)
    monkeypatch.setattr("taskglass._engine.dispatch.timing._WALL_CHECK_EVERY", 3_600.0)
    service = Service(tmp_path)
    if getattr(request, "param", None) == "postgres":  # No test could wait out this lease.
        service.leader = quick_leader(request.getfixturevalue("postgres").dsn, tmp_path.name, 600)
    return service

"""The default of `max_processes`, with control groups laid out as Linux does."""

import os

import pytest

from taskglass._util import cores

V1 = "4:memory:/pod\n3:cpu,cpuacct:/pod/app\n0::/\n"


@pytest.fixture(autouse=True)
def _large_node(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHON_CPU_COUNT", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(cores, "_OWN_GROUPS", str(tmp_path / "own"))
    monkeypatch.setattr(cores, "_GROUPS", str(tmp_path))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"own": "0::/\n", "cpu.max": "max 100000\n"}, 64),
        ({"own": "0::/\n", "cpu.max": "100000 100000\n"}, 1),
        ({"own": "0::/\n", "cpu.max": "10000 100000\n"}, 1),
        ({"own": "0::/\n", "cpu.max": "250000 100000\n"}, 3),
        ({"own": "0::/\n", "cpu.max": "9900000 100000\n"}, 64),
        ({"own": "0::/pod/app\n", "pod/cpu.max": "200 100", "pod/app/cpu.max": "400 100"}, 2),
        ({"own": V1, "cpu/cpu.cfs_quota_us": "200\n", "cpu/cpu.cfs_period_us": "100\n"}, 2),
        ({"own": V1, "cpu/pod/cpu.cfs_quota_us": "300", "cpu/pod/cpu.cfs_period_us": "100"}, 3),
        ({"own": V1, "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}, 64),
    ],
)
def test_it_follows_the_cpu_quota(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.usable_cores() == expected


@pytest.mark.parametrize(("told", "expected"), [("3", 3), ("100", 100), ("default", 64), ("0", 64)])
def test_it_follows_python_cpu_count(monkeypatch, told, expected):
    monkeypatch.setenv("PYTHON_CPU_COUNT", told)
    assert cores.usable_cores() == expected

"""The short version of faults.py: each kind of fault once, on four real processes."""

import pytest

from leaders.faults import LongJournal, run

pytestmark = pytest.mark.service


def test_no_tick_is_lost_repeated_or_overlapped(postgres, tmp_path):
    figures = run(LongJournal(tmp_path / "journal"), postgres, count=6, seed=1, slow=5)
    assert figures["succeeded"] >= 4
    assert figures["missed"] + figures["failed"] + figures["succeeded_on_a_retry"] > 0

"""The queue of changed nodes, when polls overlap."""

from datetime import UTC, datetime, timedelta

import pytest

from app.sync.rereads import Rereads

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(("seconds_later", "is_called_off"), [(1, True), (-1, False)])
def test_only_a_newer_poll_calls_off_a_read(seconds_later, is_called_off):
    queue = Rereads(reader=None, budget=None, high_priority=None, low_priority=None)
    [read] = queue.replace_queue({1}, NOON, urgent=(), insist=True)

    queue.replace_queue(set(), NOON + timedelta(seconds=seconds_later), urgent=(), insist=False)

    assert read.is_set() == is_called_off

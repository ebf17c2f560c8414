"""Floods become digests, and buyers' text is inert."""

from datetime import timedelta

import pytest

from app.events.notifications import inert
from app.monitoring.floods import Flood, judge
from tests.support.fleets import NOW


def messages(raised_at):
    """Review every 3 seconds for an hour. Returns (second, alerts told of) for each message."""
    flood, told = None, []
    for second in range(0, 3600, 3):
        now, new = (
            NOW + timedelta(seconds=second),
            sum(second - 3 < at <= second for at in raised_at),
        )
        if flood or new:
            verdict = judge(flood or Flood("stuck", now, now), new, 0, now)
            flood = verdict.remembered
            told += [] if verdict.in_digest else [(second, 1)] * new
            told += [(second, verdict.digest.raised)] if verdict.digest else []
    assert sum(number for _, number in told) == len(raised_at)
    assert flood is None
    return told


def test_a_few_alerts_are_each_told_at_once():
    times = [0, 3, 60, 900, 1200, 1500, 1800, 2100]

    assert messages(times) == [(at, 1) for at in times]


def test_a_flood_is_told_of_at_once_and_then_summed_up():
    assert messages([0] * 130) == [(0, 130)]
    assert messages([n / 10 for n in range(-29, 101)]) == [(0, 30), (24, 100)]
    steady = messages([n * 4.6 for n in range(130)])
    assert [number for _, number in steady] == [1, 1, 1, 1, 126]


def test_a_flood_that_goes_on_gets_a_digest_every_ten_minutes():
    assert [at for at, _ in messages(range(0, 1800, 30))[4:]] == [600, 1200, 1800]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Order wc_order-12 (res_4f) in São Paulo", "Order wc_order-12 (res_4f) in São Paulo"),
        ("a\r\n# b\u2028c", "a  # b c"),
        ("\x1b[2J\u202eab", "\ufffd\uff3b2J\ufffdab"),
        ("**a** _b_ `c`", "\uff0a\uff0aa\uff0a\uff0a \uff3fb\uff3f \uff40c\uff40"),
        ("[pay](https://a.example)", "\uff3bpay\uff3d(https:\u200b//a.example)"),
        ("@everyone <!here>", "@\u200beveryone \uff1c!here\uff1e"),
    ],
)
def test_markup_is_shown_and_not_obeyed(text, shown):
    assert inert(text) == shown

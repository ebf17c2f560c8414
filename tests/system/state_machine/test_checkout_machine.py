"""Random checkouts, checked against the plain model after every step.

`MODEL_EXAMPLES=300 pytest tests/system/state_machine` runs for longer, and shrinks a failure.
"""

import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from app.monitoring import alerts
from app.reservations import line_watch
from app.sync import leader, refresh
from tests.support import seams
from tests.system.state_machine.machine import Checkout, Shop

LONGER = int(os.environ.get("MODEL_EXAMPLES", "0"))
QUICK = settings(
    max_examples=8,
    stateful_step_count=35,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def shop(panel, database, start, monkeypatch):
    # Most of a read on demand is spent waiting for these two.
    monkeypatch.setattr(leader, "LISTEN_SECONDS", 0.02)
    monkeypatch.setattr(refresh, "CHECK_SECONDS", 0.01)
    monkeypatch.setattr(alerts, "REVIEW_SECONDS", 3600)  # The machine reviews after each step.
    monkeypatch.setattr(line_watch, "CHECK_SECONDS", 3600)
    return Shop(panel, database, start)


def run(shop, how=QUICK):
    # Seeded by number, or any edit to the machine's source would deal different examples.
    run_state_machine_as_test(seed(1)(lambda: Checkout(shop)), settings=how)


def test_the_promises_hold_through_any_checkout(shop):
    if LONGER:
        run(shop, settings(QUICK, max_examples=LONGER, phases=[Phase.generate, Phase.shrink]))
    else:
        run(shop)

    print(sorted(shop.seen.items()))  # with -s, what the run got to try
    calls = {"hold", "rush", "cart", "replay", "confirm", "extend", "cancel", "edit", "move"}
    assert shop.seen.keys() >= calls | {"upgrade", "browse", "late confirm", "given back"}
    assert shop.seen.keys() >= {"release", "wait in line", "offer", "shortfall served"}
    mishaps = {"install failed", "payment after a cancellation", "id in use", "mismatch"}
    assert shop.seen.keys() >= mishaps | {"shortfall", "server id reused", "node id reused"}


def test_the_machine_catches_a_missed_hand_over(shop, monkeypatch):
    seams.remove_hand_over(monkeypatch)

    with pytest.raises(AssertionError, match=r"fulfilled|promise 9"):
        run(shop)


@pytest.mark.parametrize("mend", seams.PAID_ORDER_PROTECTIONS)
def test_the_machine_catches_a_lost_order(shop, monkeypatch, mend):
    monkeypatch.setattr(*seams.PAID_ORDER_PROTECTIONS[mend])

    with pytest.raises(AssertionError, match="Failing test case"):
        run(shop)

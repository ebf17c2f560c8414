"""Checkouts, checked against the plain model after every step.

The random ones differ whenever the source does, since Hypothesis borrows its constants. So what
must be reached in every run, and what the controls need, is told as fixed stories.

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
    max_examples=4,
    stateful_step_count=35,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)

SIZE = {"memory": 2048, "cpu": 100, "disk": 2000}
LARGE = SIZE | {"memory": 4096}
HOLD, PAY = ("hold", 1, SIZE, {}, 1500, True), ("confirm", 0)
INSTALL = ("a_holds_server_appears", 0, None, "installing")
# Each step is a rule of the machine, with its arguments. A story bears its protection's name.
STORIES = {
    "the hand-over": [HOLD, INSTALL],
    "failed installs": [HOLD, PAY, INSTALL, *[("an_install_ends", 0, "install_failed")] * 2],
    "refused payments": [HOLD, ("cancel", 0), ("confirm_after_cancelling", 0)],
    "the line": [("join_the_line", 2, LARGE, {}, 1500, 3500)],
    "older servers": [("confirm_with_an_id_in_use", SIZE, 0, True)],
    "reused ids": [
        ("upgrade", 0, SIZE, 1500),
        PAY,
        ("a_servers_id_goes_to_another", 0, 4096),
        HOLD,
        *(("a_node_changes", number, "id reused") for number in (0, 0, 0)),
    ],
    "late payments": [
        *[("hold", 2, LARGE, {}, 500, True), ("wait", 1000, False)] * 2,
        *[("confirm_late", 0)] * 2,
        ("cancel", 0),
    ],
    "other calls": [
        HOLD,
        ("move", 0, False),
        ("edit", 0, SIZE | {"memory": 1024}, None),
        ("extend", 0, 3500),
        ("replay", 0),
        ("confirm_with_an_id_in_use", SIZE, 0, False),
        ("cart", [(1, SIZE, {}), (2, SIZE, {})]),
        ("rush", 1, SIZE),
        ("browse", 1, SIZE, 0),
    ],
}


@pytest.fixture
def shop(panel, database, start, monkeypatch):
    # Most of a read on demand is spent waiting for these two.
    monkeypatch.setattr(leader, "LISTEN_SECONDS", 0.02)
    monkeypatch.setattr(refresh, "CHECK_SECONDS", 0.01)
    monkeypatch.setattr(alerts, "REVIEW_SECONDS", 3600)  # The machine reviews after each step.
    monkeypatch.setattr(line_watch, "CHECK_SECONDS", 3600)
    return Shop(panel, database, start)


def tell(shop, story):
    machine = Checkout(shop)
    for rule, *arguments in STORIES[story]:
        getattr(machine, rule)(*arguments)
        machine.the_promises_hold()


def test_the_promises_hold_through_any_checkout(shop):
    how = QUICK
    if LONGER:
        how = settings(QUICK, max_examples=LONGER, phases=[Phase.generate, Phase.shrink])

    run_state_machine_as_test(seed(1)(lambda: Checkout(shop)), settings=how)

    print(sorted(shop.seen.items()))  # with -s, what the run got to try
    assert len(shop.seen) >= 15


def test_they_hold_through_every_call_and_mishap(shop):
    for story in STORIES:
        tell(shop, story)

    calls = {"hold", "rush", "cart", "replay", "confirm", "extend", "cancel", "edit", "move"}
    assert shop.seen.keys() >= calls | {"upgrade", "browse", "late confirm", "given back"}
    assert shop.seen.keys() >= {"release", "wait in line", "offer", "shortfall served"}
    mishaps = {"install failed", "payment after a cancellation", "id in use", "mismatch"}
    assert shop.seen.keys() >= mishaps | {"shortfall", "server id reused", "node id reused"}


def test_the_machine_catches_a_missed_hand_over(shop, monkeypatch):
    seams.remove_hand_over(monkeypatch)

    with pytest.raises(AssertionError, match=r"fulfilled|promise 9"):
        tell(shop, "the hand-over")


@pytest.mark.parametrize("protection", seams.PAID_ORDER_PROTECTIONS)
def test_the_machine_catches_a_lost_order(shop, monkeypatch, protection):
    monkeypatch.setattr(*seams.PAID_ORDER_PROTECTIONS[protection])

    with pytest.raises(AssertionError):
        tell(shop, protection)

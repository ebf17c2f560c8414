"""Strict rules on two replicas. Each race is run as shipped, and without its protection.

A transaction that has decided waits a moment for its rival to do the same, so that the
unprotected run loses every time.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial
from threading import Barrier, BrokenBarrierError

import pytest

from app.admin import rules
from tests.integration.policy.calls import rule, try_rule
from tests.support import seams
from tests.support.client import at_once

pytestmark = pytest.mark.parametrize("protected", [True, False], ids=["locked", "control"])


@pytest.fixture
def linger_after(protected, monkeypatch):
    """Under a lock the rival never comes, so only the control needs patience."""

    def linger_after(owner, name):
        step, rivals = getattr(owner, name), Barrier(2, timeout=0.4 if protected else 20)

        async def linger():
            with suppress(BrokenBarrierError):
                await asyncio.to_thread(rivals.wait)

        seams.after_step(monkeypatch, owner, name, linger)
        return partial(monkeypatch.setattr, owner, name, step)

    return linger_after


@pytest.fixture
def race(protected, monkeypatch, linger_after, database):
    """Make two calls at once, and count their outcomes."""
    if not protected:  # Or the journal's key might stop one of them, and have it run again.
        database.allow_duplicates_in("location_changes")

    def race(*calls, deciding=seams.PREFETCH):
        with monkeypatch.context() as patch:
            if not protected:
                seams.remove_rule_lock(patch)
                seams.remove_mirror_lock(patch)
                seams.remove_location_locks(patch)
            stop_lingering = linger_after(*deciding)
            answers = at_once(calls)
            stop_lingering()
        return Counter(answer.json().get("code", "done") for answer in answers)

    return race


def test_members_arriving_at_once_in_different_locations(
    protected, monkeypatch, linger_after, panel, start
):
    """The locations' own locks stay in the control: they are no help here."""
    for name in ("eu", "us"):
        panel.add_node(location=panel.add_location(name))
    replicas = start(), start()
    rule(replicas[0], "ab", "together", "ab"), rule(replicas[0], "bc", "together", "bc")
    rule(replicas[0], "xy", "together", "xy")
    unnamed = [replicas[0].hold(location=name) for name in ("eu", "us")]
    if not protected:
        seams.remove_rule_lock(monkeypatch)
    linger_after(*seams.PREFETCH)

    holds = at_once(
        [
            partial(api.reserve, location=name, external_id=member)
            for api, name, member in zip(replicas, ("eu", "us"), "ac", strict=True)
        ]
    )
    confirms = at_once(
        [
            partial(api.confirm, hold, external_id=member)
            for api, hold, member in zip(replicas, unnamed, "xy", strict=True)
        ]
    )

    assert sorted(hold.status_code for hold in holds) == [201, 409 if protected else 201]
    assert sorted(each.status_code for each in confirms) == [200, 409 if protected else 200]


def test_separated_members_arriving_at_once_and_rules_saved_at_once(race, protected, panel, start):
    panel.add_node(memory=65536), panel.add_node(memory=2048)
    first, second = start(), start()
    rule(first, "ab", "separate", "ab")

    # Without ports, so that no constraint on them can stand in for the locks.
    held = race(
        partial(first.reserve, external_id="a", ports={"count": 0}),
        partial(second.reserve, external_id="b", ports={"count": 0}),
    )
    saved = race(
        partial(try_rule, first, "with", "together", "xy"),
        partial(try_rule, second, "without", "separate", "xy"),
        deciding=(rules, "_require_satisfiable"),
    )

    assert held == {"done": 2}
    assert {hold["node_id"] for hold in first.reservations()} == ({1, 2} if protected else {1})
    assert saved == ({"done": 1, "rule_conflict": 1} if protected else {"done": 2})

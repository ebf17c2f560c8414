"""The ledger blames Roost for what is certain, and for nothing that is in doubt."""

from collections import Counter

import pytest

from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.messages import Reply, Request
from benchmarks.soak.ledger.moves import HeldRoom, Move
from benchmarks.soak.ledger.room import NEVER, NOTHING, Amounts, Node, Room, Span, Stay, Wish
from benchmarks.soak.ledger.rules import Member, Rule
from benchmarks.soak.ledger.sales import Sales
from benchmarks.soak.ledger.stock import PLANS, Stock
from benchmarks.soak.report import LONG_RUN, MUST_HAPPEN, MUST_HAPPEN_IN_A_LONG_RUN, Plan, Report

HALF, MOST = Amounts(memory=50), Amounts(memory=60)


@pytest.fixture
def findings():
    return Findings()


@pytest.fixture
def room(findings):
    return Room([Node(number, "eu", Amounts(100, 100, 100, 10)) for number in (1, 2)], findings)


@pytest.fixture
def broken(room, findings):
    def broken():
        room.judge()
        return set(findings.breaches)

    return broken


def granted(amounts, asked, answered, node_id=1, **more):
    return Stay(node_id, amounts, maybe_from=asked, sure_from=answered, **more)


@pytest.mark.parametrize(("cancel_sent", "verdict"), [(3, set()), (5, {Promise.NO_OVERSELL})])
def test_a_grant_oversells_unless_a_cancel_may_have_come_first(room, broken, cancel_sent, verdict):
    room.add(granted(MOST, 0, 1)).end(Span(cancel_sent, 9))
    room.add(granted(HALF, 2, 4))

    assert broken() == verdict


def test_an_exact_fit_is_no_oversell_but_a_shared_port_is(room, broken):
    room.add(granted(HALF, 0, 1, port_ids=frozenset([7])))
    room.add(granted(HALF, 0, 2, port_ids=frozenset([8])))
    assert broken() == set()

    room.add(granted(NOTHING, 3, 4, port_ids=frozenset([8])))
    assert broken() == {Promise.NO_OVERSELL}


@pytest.mark.parametrize(("rival_sent", "verdict"), [(3, set()), (5, {Promise.NO_FALSE_REFUSAL})])
def test_a_refusal_is_false_unless_a_rival_may_have_come_first(room, broken, rival_sent, verdict):
    with room.awaiting_answer():
        room.refused(Wish(HALF, [1], "buyer"), Span(2, 4))
        room.add(granted(MOST, rival_sent, 9))

    assert broken() == verdict


def test_a_node_that_may_be_closed_has_no_room(room, broken):
    room.add(Stay(1, NOTHING, maybe_from=3, closes_node=True))
    room.refused(Wish(HALF, [1], "buyer"), Span(2, 4))

    assert broken() == set()


@pytest.mark.parametrize(("times", "is_wrong"), [(0, True), (1, False), (2, True)])
def test_a_sale_must_be_counted_once(room, broken, times, is_wrong):
    room.add(granted(HALF, 0, 1))
    room.reported(1, Amounts(memory=50 * times), Span(2, 3))

    assert broken() == ({Promise.COUNTED_ONCE} if is_wrong else set())


@pytest.mark.parametrize(
    ("asked", "status", "code", "verdict"),
    [
        ({"needs_panel": True}, 201, None, {Promise.FAIL_CLOSED}),
        ({"needs_panel": True}, 503, "panel_unavailable", set()),
        ({"needs_panel": True, "key": "a repeat"}, 200, None, set()),
        ({"served_until": NEVER}, 503, "panel_unavailable", {Promise.FAIL_CLOSED}),
        ({}, 500, "internal_error", {Promise.NO_ERROR}),
    ],
)
def test_on_stale_figures_only_live_holds_are_served(
    room, findings, broken, asked, status, code, verdict
):
    sales = Sales(room, findings, max_staleness=3)
    sales.panel_lost_at = 0

    sales.hear(Request("POST", "/", **asked), Reply(status, {"code": code}, Span(4, 5)))

    assert broken() == verdict


def test_a_run_that_was_too_easy_fails(findings):
    for promise in set(Promise) - {Promise.FAIL_CLOSED}:
        findings.check(promise, True, "")
    tally = Counter({"operations": 100, "writes on a nearly full fleet": 49})

    report = Report(Plan(operations=101, faults=2), 1, tally, Counter(Crash=1, Outage=2), findings)

    assert report.failures == [
        "Only 100 operations were done.",
        "Under half of the operations were writes on a nearly full fleet.",
        "Crash: fired only 1 times.",
        *(f"There were no {work}." for work in MUST_HAPPEN),
        "Fail closed: never put to the test.",
    ]


def test_a_long_run_fails_without_rules_plans_or_moves(findings):
    for promise in set(Promise) - {Promise.MOVES}:
        findings.check(promise, True, "")
    tally = Counter(dict.fromkeys(["operations", "writes on a nearly full fleet"], LONG_RUN))
    tally.update(MUST_HAPPEN)

    short, long = (Report(Plan(n), 1, tally, Counter(), findings) for n in (1000, LONG_RUN))

    assert short.failures == []
    assert long.failures == [
        *(f"There were no {work}." for work in MUST_HAPPEN_IN_A_LONG_RUN),
        "A move plan follows the panel: never put to the test.",
    ]


@pytest.mark.parametrize(("subject", "verdict"), [("a", set()), ("b", {Promise.NO_OVERSELL})])
def test_a_hold_and_the_call_for_its_server_take_their_room_once(room, broken, subject, verdict):
    room.add(granted(MOST, 1, 2, subject="a", port_ids=frozenset([1])))
    room.add(granted(MOST, 3, 4, subject=subject, port_ids=frozenset([1])))

    assert broken() == verdict


@pytest.mark.parametrize(
    ("wanted", "asked", "verdict"),
    [(HALF, 5, {Promise.NO_ORDER_LOST}), (MOST, 5, set()), (HALF, 2, set())],
    ids=["overtaken", "too large", "asked before it joined"],
)
def test_no_new_hold_may_take_room_that_fits_a_paid_order(room, broken, wanted, asked, verdict):
    room.add(granted(HALF, 0, 1, subject="old"))
    room.add(granted(Amounts(memory=10), asked, 6, subject="visitor", is_new_hold=True))

    room.waited(Wish(wanted, [1], "paid"), Span(3, 9))

    assert broken() == verdict


@pytest.mark.parametrize("by_a_move_plan", [False, True])
@pytest.mark.parametrize("node_id", [1, 2])
@pytest.mark.parametrize(("kind", "allowed"), [("together", 1), ("separate", 2), ("node", 1)])
def test_a_member_is_placed_only_where_its_rule_allows(
    room, broken, kind, allowed, node_id, by_a_move_plan
):
    rule = Rule(kind, node_ids=[1])
    room.add(granted(NOTHING, 0, 1, member=Member(rule, "first")))

    if by_a_move_plan:
        room.planned({Member(rule, "second"): node_id}, "plan", Span(2, 3))
    else:
        room.add(granted(NOTHING, 2, 3, node_id, member=Member(rule, "second")))

    assert broken() == (set() if node_id == allowed else {Promise.RULES})


@pytest.mark.parametrize(
    ("kind", "verdict"), [("separate", set()), ("together", {Promise.NO_FALSE_REFUSAL})]
)
def test_a_rule_excuses_a_refusal_only_on_the_nodes_that_it_bars(room, broken, kind, verdict):
    rule = Rule(kind)
    room.add(granted(HALF, 0, 1, member=Member(rule, "first")))

    room.refused(Wish(HALF, [1], "buyer", Member(rule, "second")), Span(2, 4))

    assert broken() == verdict


@pytest.mark.parametrize(("remaining", "is_wrong"), [(0, True), (1, False), (2, False), (3, True)])
def test_stock_lies_between_what_is_surely_free_and_what_may_be(findings, remaining, is_wrong):
    room = Room([Node(1, "eu", Amounts(*(3 * each for each in PLANS["gold"])))], findings)
    room.add(granted(PLANS["gold"], 0, 1))
    room.add(granted(PLANS["gold"], 2, 9))
    figures = {"wood": 3, "stone": 1, "iron": 2, "gold": remaining}
    items = [
        {"plan": plan, "location_id": "eu", "remaining": left, "fits": left > 0}
        for plan, left in figures.items()
    ]

    Stock(room, findings).shown("eu", Reply(200, {"items": items}, Span(3, 4)))
    room.judge()

    assert set(findings.breaches) == ({Promise.STOCK} if is_wrong else set())


@pytest.mark.parametrize(
    ("sold_at", "node_id", "memory", "oversells"),
    [(3, 2, 50, False), (3, 2, 51, True), (3, 1, 30, False), (3, 1, 31, True), (6, 1, 31, True)],
)
def test_room_that_a_move_plan_holds_is_not_for_sale(
    room, broken, sold_at, node_id, memory, oversells
):
    """A server of 50 is to leave node 1, so that an order of 70 fits there."""
    server = room.add(granted(HALF, 0, 0))
    move = Move(7, HALF, 1, frozenset(), 2, [])
    idle = Move(8, NOTHING, 2, frozenset(), 1, [])  # keeps the plan open
    held = HeldRoom(room, "plan", [move, idle], host_id=1, wanted=Amounts(memory=70))
    held.begin(Span(1, 2))
    server.end(Span(5, NEVER))
    held.pass_first_move(at=5)

    room.add(granted(Amounts(memory), sold_at, sold_at, node_id))

    assert broken() == ({Promise.NO_OVERSELL} if oversells else set())

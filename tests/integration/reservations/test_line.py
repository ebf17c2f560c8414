"""The line for room: shortfalls first, then waiting holds.

Unless a test says otherwise the background job is off, so what it sees was done by a writer.
"""

from datetime import datetime, timedelta
from functools import partial

import pytest

from app.reservations import line, line_watch, serve_line
from app.reservations.commands import line_turn
from tests.support import seams
from tests.support.client import at_once, invalid_fields, limited_by, ok, refusal
from tests.support.orders import build
from tests.support.replica import eventually


@pytest.fixture
def node(panel, monkeypatch):
    monkeypatch.setattr(line_watch, "CHECK_SECONDS", 3600)
    panel.add_location("eu")
    panel.add_node(memory=4096, location=panel.add_location("us"))
    return panel.add_node(memory=4096)


@pytest.fixture
def api(node, start):
    return start()


def released(api, **fields):
    return ok(api.release(api.hold(**fields)))


def fall_short(api, hold, **body):
    assert refusal(api.confirm(hold, **body)) == (409, "no_capacity")
    return hold


def statuses(api, *holds):
    return [api.get(hold)["status"] for hold in holds]


def test_room_goes_to_the_earliest_payment_that_fits_and_then_to_those_who_wait(alerts, api):
    large, second, first = (released(api, memory=each) for each in (4096, 2048, 2048))
    fillers = [api.hold(memory=1024) for _ in range(4)]
    early, late = api.waiting(memory=1024, ttl_seconds=60), api.waiting(memory=1024)
    for number, hold in enumerate((large, first, second)):
        fall_short(api, hold, external_id=str(number))
    assert (early["node_id"], early["allocations"], len(alerts(api))) == (None, [], 3)

    ok(api.edit(fillers[0], memory=1))
    assert statuses(api, first, early) == ["expired", "waiting"]
    ok(api.release(fillers[0]))  # Nothing is kept idle for the paid, who do not fit yet.
    assert statuses(api, first, early, late) == ["expired", "pending", "waiting"]
    offered = api.get(early)
    [event] = api.events(type="reservation.offered")
    lifetime = datetime.fromisoformat(offered["expires_at"]) - datetime.fromisoformat(event["at"])
    assert (lifetime, offered["in_line_since"]) == (timedelta(seconds=60), None)

    ok(api.cancel(late))
    for filler in fillers[1:]:
        ok(api.release(filler))
    assert statuses(api, large, first, second) == ["expired", "confirmed", "expired"]
    assert api.history(first) == ["created", "expired", "shortfall", "confirmed"]
    assert {each["reservation_id"] for each in alerts(api)} == {large["id"], second["id"]}


@pytest.mark.parametrize("protected", [True, False])
def test_no_visitor_on_any_replica_takes_room_that_a_deadline_freed(
    api, start, database, monkeypatch, protected
):
    paid = released(api, memory=4096)
    api.hold(memory=4096)
    fall_short(api, paid, external_id="1")
    restarted = start()
    if not protected:
        seams.remove_line_before_commands(monkeypatch)
    database.pass_time(901)

    replies = at_once([each.reserve for each in (api, restarted) * 4])

    assert any(reply.is_success for reply in replies) != protected
    assert (api.get(paid)["status"] == "confirmed") == protected


def test_an_idle_roost_serves_the_line_at_a_deadline_and_after_an_outage(
    node, start, database, monkeypatch
):
    monkeypatch.setattr(line_watch, "CHECK_SECONDS", 0.05)
    api = start()
    paid = released(api, memory=3072)
    database.age_mirror(7200)
    assert refusal(api.confirm(paid, external_id="1")) == (503, "panel_unavailable")
    assert api.get(paid)["in_line_since"]

    api.sync()
    eventually(lambda: api.get(paid)["status"] == "confirmed")
    api.hold(ttl_seconds=2)
    waiting = api.waiting()

    eventually(lambda: api.get(waiting)["status"] == "pending")
    assert not api.availability(memory=1)["fits"]


def test_whatever_makes_room_serves_the_line(api, panel, node):
    full = panel.add_server(node, memory=4096)
    api.sync()
    wishes = [{}, {"labels": ["gpu"]}, {"ports": {"ranges": ["7777"]}}, {"memory": 8192}]
    holds = [api.waiting(**wish) for wish in wishes]
    changes = [
        partial(panel.delete_server, full),
        partial(api.policy, nodes={str(node.id): {"labels": ["gpu"]}}),
        partial(panel.add_ports, node, [7777]),
        partial(panel.add_node, memory=8192),
    ]

    for done, change in enumerate(changes, start=1):
        change()
        api.sync()
        assert statuses(api, *holds) == ["pending"] * done + ["waiting"] * (4 - done)


def test_an_upgrade_that_was_paid_for_late_waits_for_its_own_node(api, panel, node, database):
    server, abroad = panel.add_server(node, memory=1024), panel.nodes[1]
    other = panel.add_server(node, memory=1024)
    api.sync()
    upgrades = [ok(api.upgrade(each, memory=2048), 201) for each in (server, other)]
    database.pass_time(901)
    api.hold(memory=2048)
    filler = api.hold(memory=3072, location="us")
    for upgrade in upgrades:
        fall_short(api, upgrade)

    panel.add_node()
    panel.add_server(node, memory=1024)
    api.sync()
    panel.transfer(server, abroad)
    api.sync()
    assert statuses(api, *upgrades) == ["expired", "expired"]
    ok(api.release(filler))
    panel.delete_server(other)
    api.sync()

    grown, orphan = map(api.get, upgrades)
    assert (grown["status"], grown["node_id"]) == ("confirmed", abroad.id)
    assert (orphan["shortfall"], orphan["in_line_since"]) == ("server_gone", None)


def test_a_paid_hold_whose_node_is_deleted_goes_before_any_visitor(api, start, panel, node):
    moved, passive, large = (
        api.paid_hold(str(memory), memory=memory) for memory in (1, 1023, 3072)
    )
    spare = panel.add_node(memory=3072)
    api.sync()
    panel.delete_node(node)
    api.sync()
    assert {api.get(hold)["at_risk"] for hold in (moved, passive, large)} == {"node_gone"}
    assert ok(api.move(moved))["node_id"] == spare.id

    assert limited_by(start().reserve(memory=2049)) == ["memory"]
    assert (api.get(passive)["node_id"], api.history(passive)[-1]) == (spare.id, "moved")
    assert api.get(large)["in_line_since"]


def test_a_paid_hold_with_no_node_left_is_served_without_a_call(api, panel, node):
    paid = api.paid_hold()
    panel.delete_node(node)
    api.sync()
    assert (api.get(paid)["shortfall"], api.get(paid)["at_risk"]) == ("no_capacity", "node_gone")

    new = panel.add_node()
    api.sync()

    assert (api.get(paid)["node_id"], api.get(paid)["shortfall"]) == (new.id, None)


def test_the_ways_out_of_the_line(api, other_shop, panel, node):
    refunded, built, held_again, stays = (released(api, external_id=name) for name in "abcd")
    filler = api.hold(memory=4096)
    for hold in (refunded, built, held_again, stays):
        fall_short(api, hold)

    ok(api.cancel(refunded))
    build(panel, panel.nodes[1], built)
    api.sync()
    assert limited_by(api.reserve(external_id="c")) == ["memory"]
    assert api.get(held_again)["in_line_since"]
    ok(api.cancel(api.hold(external_id="C", location="us")))
    other_shop.hold(external_id="d", location="us")
    assert refusal(api.confirm(stays)) == (409, "external_id_in_use")
    ok(api.release(filler))

    found = statuses(api, refunded, built, held_again, stays)
    assert found == ["cancelled", "fulfilled", "expired", "confirmed"]
    assert api.get(held_again)["shortfall"] == "no_capacity"
    assert api.get(stays)["shortfall"] == "external_id_in_use"
    assert api.memory_on(node) == (0, 1024)


def test_a_shortfall_from_before_the_line_joins_when_it_is_confirmed_again(api, database):
    old = released(api, memory=4096, external_id="1")
    filler = api.hold()
    fall_short(api, old)
    database.sql("UPDATE reservations SET in_line_since = NULL")
    database.pass_time(0)

    ok(api.release(filler))
    filler = api.hold()
    fall_short(api, old)
    ok(api.release(filler))

    assert api.get(old)["status"] == "confirmed"


def test_what_each_call_does_to_a_waiting_hold(api, other_shop, panel, node, database):
    filler = api.hold(memory=4096)
    paid, given_up, cancelled, built = (api.waiting(external_id=name) for name in "abcd")
    lapsing = api.waiting(wait_seconds=60, key="once")

    assert ok(api.reserve(wait_seconds=60, key="once")) == lapsing
    for shop in (api, other_shop):
        assert refusal(shop.reserve(external_id="A", location="us")) == (409, "external_id_in_use")
    for refused in (api.move(paid), api.move(paid, from_node_id=node.id), api.extend(paid)):
        assert refusal(refused) == (409, "invalid_state")
    fall_short(api, paid)
    assert ok(api.release(given_up))["status"] == "expired"
    assert ok(api.cancel(cancelled))["status"] == "cancelled"
    panel.add_server(panel.nodes[1], memory=1024, external_id="d")
    api.sync()
    assert [each["id"] for each in api.reservations(status="waiting")] == [lapsing["id"]]
    database.pass_time(61)
    assert (api.get(lapsing)["status"], api.reservations(status="waiting")) == ("expired", [])
    assert ok(api.admin.post("/v1/admin/expire")) == {"expired": 1}
    ok(api.release(filler))

    found = statuses(api, paid, given_up, built, lapsing)
    assert found == ["confirmed", "expired", "fulfilled", "expired"]
    assert ok(api.confirm(given_up))["node_id"] == node.id


def test_an_edit_keeps_its_place_unless_it_asks_for_more(api):
    fillers = [api.hold(memory=2048), api.hold(memory=2047)]
    first, second, third = (api.waiting(memory=memory) for memory in (1024, 4096, 2048))

    assert ok(api.edit(first, memory=2048))["in_line_since"] > third["in_line_since"]
    smaller = ok(api.edit(second, memory=2048, customer="ann", ports={"count": 0}))
    assert smaller["in_line_since"] == second["in_line_since"]
    ok(api.release(fillers[0]))

    assert statuses(api, first, second, third) == ["waiting", "pending", "waiting"]
    assert ok(api.edit(first, location="us"))["status"] == "pending"
    assert ok(api.edit(third, memory=1))["status"] == "pending"


def test_waiting_is_bounded(api, monkeypatch):
    monkeypatch.setattr(line_turn, "LONGEST_LINE", 2)
    api.policy(max_pending_per_customer=2)
    late = released(api, external_id="1")
    assert api.hold(memory=4096, customer="ann", wait_seconds=60)["status"] == "pending"
    api.waiting(customer="ann")

    assert refusal(api.reserve(customer="ann", wait_seconds=60)) == (409, "too_many_holds")
    last = api.waiting(wait_seconds="691200")
    assert refusal(api.edit(last, customer="ann")) == (409, "too_many_holds")
    assert refusal(api.reserve(wait_seconds=60)) == (409, "too_many_holds")
    assert api.get(fall_short(api, late))["in_line_since"]
    for bad in (0, 691201, "soon", True):
        assert invalid_fields(api.reserve(wait_seconds=bad)) == ["wait_seconds"]
    assert invalid_fields(api.cart({}, {"wait_seconds": 60})) == ["items.1.wait_seconds"]


def test_a_cap_or_a_rule_holds_somebody_back_only_while_it_applies(api, panel, node):
    cart = api.hold(memory=2048)
    capped = api.waiting(memory=4096)
    api.policy(max_pending_percent=50)
    roomy = panel.add_node(memory=6144)
    api.sync()
    rule = {"kind": "node", "members": ["ruled"], "nodes": [{"id": panel.nodes[1].id}]}
    assert api.admin.put("/v1/admin/rules/abroad", json=rule).is_success
    ruled = api.waiting(external_id="ruled")
    assert api.get(capped)["status"] == "waiting"

    ok(api.confirm(cart, external_id="1"))
    assert (api.get(capped)["node_id"], api.get(ruled)["status"]) == (roomy.id, "waiting")
    assert api.admin.delete("/v1/admin/rules/abroad").is_success

    assert not api.reserve().is_success
    assert api.get(ruled)["status"] == "pending"


def test_a_visitor_waits_behind_a_line_that_takes_several_transactions(api, monkeypatch):
    monkeypatch.setattr(serve_line, "MOST_IN_A_TRANSACTION", 1)
    filler = api.hold(memory=4096)
    holds = [api.waiting() for _ in range(4)]

    ok(api.release(filler))
    assert statuses(api, *holds) == ["pending", "waiting", "waiting", "waiting"]

    assert limited_by(api.reserve()) == ["memory"]
    assert statuses(api, *holds) == ["pending"] * 4


def test_a_sale_never_searches_the_line(api, start, monkeypatch):
    other = start()
    for extra in range(line.FEW_NEWCOMERS + 1):
        api.waiting(memory=8192 + extra)
    first = other.hold()
    searches = seams.count_calls(monkeypatch, line.Line, "candidates")

    for replica in (api, other, api):
        replica.hold()
    assert searches == []
    ok(api.release(first))
    assert len(searches) == 1


@pytest.mark.parametrize("kind", ["separate", "together"])
def test_a_carts_colocation_binds_an_item_that_is_served_from_the_line(api, panel, node, kind):
    other = panel.add_node(memory=4096)
    api.sync()
    item = {"location": "eu", "memory": 1024, "disk": 1024, "cpu": 0}
    cart = {"items": [item, item], "colocation": {"kind": kind}}
    staying, late = ok(api.store.post("/v1/reservation-batches", json=cart), 201)["items"]
    ok(api.release(late))
    rests = {each.id: 4096 - 1024 * (each.id == staying["node_id"]) for each in (node, other)}
    fillers = [api.hold(memory=memory) for memory in sorted(rests.values(), reverse=True)]
    allowed, barred = sorted(fillers, key=lambda hold: hold["node_id"] != late["node_id"])
    assert refusal(api.confirm(late, external_id="1")) == (409, "no_capacity")

    ok(api.cancel(barred))
    assert api.get(late)["shortfall"] == "no_capacity"

    ok(api.cancel(allowed))
    assert (api.get(late)["status"], api.get(late)["node_id"]) == ("confirmed", late["node_id"])

"""A payment that comes after its hold has expired, or has lost its node."""

from functools import partial

import pytest

from tests.support.client import at_once, limited_by, ok, ports_of, refusal


@pytest.fixture
def node(panel):
    panel.add_location("eu")
    panel.add_node(location=panel.add_location("us"))
    return panel.add_node(memory=4096)


@pytest.fixture
def api(node, start):
    return start()


def test_a_late_payment_gets_its_old_node_and_ports_if_it_can(api, panel, node, database):
    api.hold(memory=1)
    hold = api.hold(memory=2048, ports={"count": 2})
    panel.add_node(memory=65536)
    api.sync()
    database.pass_time(20 * 86400)

    paid = ok(api.confirm(hold, external_id="1"))

    assert (paid["status"], paid["expires_at"], paid["shortfall_at"]) == ("confirmed", None, None)
    assert (paid["node_id"], paid["allocations"]) == (node.id, hold["allocations"])
    assert api.memory_on(node) == (0, 2048)
    assert api.history(hold) == ["created", "expired", "confirmed"]


def test_what_was_resold_meanwhile_stays_with_its_new_buyer(api, panel, node, database):
    first, second = api.hold(external_id="1"), api.hold(external_id="2")
    database.pass_time(901)
    newcomer = api.hold(memory=3072)
    other = panel.add_node()
    api.sync()
    assert ports_of(newcomer) == ports_of(first)

    same_node, elsewhere = ok(api.confirm(first)), ok(api.confirm(second))

    assert (same_node["node_id"], elsewhere["node_id"]) == (node.id, other.id)
    assert ports_of(same_node) != ports_of(newcomer)
    assert api.get(newcomer) == newcomer


def test_no_room_is_a_shortfall_until_there_is_some(api, node, database):
    hold = api.hold(memory=4096)
    database.pass_time(901)
    newcomer = api.hold()

    assert limited_by(api.confirm(hold, external_id="1042")) == ["memory"]

    short = api.get(hold)
    times = {name: short[name] for name in ("shortfall_at", "paid_at", "expires_at", "created_at")}
    times["in_line_since"] = short["paid_at"]
    assert all(times.values())
    changed = {"status": "expired", "external_id": "1042", "shortfall": "no_capacity"}
    assert short == hold | times | changed
    assert limited_by(api.confirm(hold, external_id="1042")) == ["memory"]
    [event] = api.events(type="reservation.shortfall")
    assert (event["reservation_id"], event["data"]["external_id"]) == (hold["id"], "1042")
    assert api.memory_on(node) == (0, 1024)

    ok(api.cancel(newcomer))
    paid = ok(api.confirm(hold, external_id="1042"))
    assert (paid["status"], paid["shortfall_at"]) == ("confirmed", None)


def test_a_hold_whose_node_is_gone_is_placed_again(api, panel, node):
    pending, paid, edited = api.hold(external_id="1"), api.paid_hold("2"), api.paid_hold("3")
    panel.delete_node(node)
    api.sync()
    for hold in (pending, paid, edited):
        assert refusal(api.confirm(hold)) == (409, "no_capacity")
        short = api.get(hold)
        assert (short["status"], short["at_risk"]) == ("confirmed", "node_gone")
        assert short["shortfall_at"]

    new = panel.add_node()
    api.sync()

    for answer in (api.confirm(pending), api.confirm(paid), api.edit(edited, memory=2048)):
        hold = ok(answer)
        assert (hold["status"], hold["node_id"], hold["at_risk"]) == ("confirmed", new.id, None)
        assert hold["shortfall_at"] is None, "it has found room"
    assert api.memory_on(new) == (0, 4096)


def test_a_late_payment_needs_a_node_that_is_for_sale_and_fresh_figures(api, node, database):
    lapsed, live = api.hold(external_id="1", ttl_seconds=60), api.hold(external_id="2")
    database.pass_time(61)
    database.age_mirror(7200)

    assert refusal(api.confirm(lapsed)) == (503, "panel_unavailable")
    assert api.get(lapsed)["shortfall"] == "panel_unavailable"
    assert ok(api.confirm(live))["status"] == "confirmed"

    node.maintenance_mode = True
    api.sync()
    assert refusal(api.confirm(lapsed)) == (409, "no_capacity")


def test_a_late_payment_whose_server_exists_needs_no_room(api, panel, node, database):
    hold = api.hold(memory=4096, external_id="1")
    database.pass_time(901)
    server = panel.add_server(node, memory=4096, external_id="1")
    api.sync()

    paid = ok(api.confirm(hold))

    assert (paid["status"], paid["server_id"]) == ("fulfilled", server.id)
    assert api.memory_on(node) == (4096, 0)


def test_an_order_that_was_held_again_is_not_revived_as_well(api, node, database):
    hold = api.hold(external_id="1")
    database.pass_time(901)
    api.hold(location="us", external_id="1")

    assert refusal(api.confirm(hold)) == (409, "external_id_in_use")
    assert (api.memory_on(node), api.get(hold)["shortfall"]) == ((0, 0), "external_id_in_use")


def test_late_payments_and_new_buyers_race_for_the_same_room(api, start, node, database):
    other = start()
    late = [api.hold(external_id=number) for number in range(4)]
    database.pass_time(901)

    answers = at_once([partial(api.confirm, hold) for hold in late] + [other.reserve] * 4)

    granted = [answer.json() for answer in answers if answer.is_success]
    assert len({port for hold in granted for port in ports_of(hold)}) == len(granted) == 4
    assert api.memory_on(node) == (0, 4096)
    shortfalls = [bool(api.get(hold)["shortfall_at"]) for hold in late]
    assert shortfalls == [answer.is_error for answer in answers[:4]]

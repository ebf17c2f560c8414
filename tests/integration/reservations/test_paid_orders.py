"""Promise 9: a paid order keeps its room, or an alert names it until somebody has dealt with it."""

import pytest

from app.demo.panel import Reply
from app.monitoring.retention import prune
from tests.support.billing import Billing
from tests.support.client import limited_by, ok, refusal
from tests.support.database import with_database
from tests.support.orders import build

ID_IN_USE = (409, "external_id_in_use")
INVALID_STATE = (409, "invalid_state")


@pytest.fixture
def node(panel):
    return panel.add_node(memory=4096)


@pytest.fixture
def api(alerts, node, start):
    return start(gateway="enforce")


@pytest.fixture
def named(api, alerts):
    """Call it for the (type, reservation id) of each open alert about an order."""
    return lambda: [(alert["type"], alert["reservation_id"]) for alert in alerts(api)]


# Installs


@pytest.mark.parametrize("status", ["install_failed", "reinstall_failed"])
def test_deleting_a_failed_install_gives_the_buyer_the_room_back(api, panel, node, named, status):
    hold = api.paid_hold(memory=4096)
    server = build(panel, node, hold, status="installing")
    api.sync()
    assert named() == []

    server.status = status
    api.sync()
    assert named() == [("install_failed", hold["id"])]

    panel.delete_server(server)
    api.poll()
    assert api.get(hold) == hold
    assert limited_by(api.reserve(memory=4096)) == ["memory"]
    assert named() == []


def test_a_retry_that_finds_its_server_deleted_has_all_of_its_ports_back(api, panel, node):
    hold = api.paid_hold(external_id="1042", ports={"count": 3})
    server = build(panel, node, hold, status="installing")
    api.sync()
    panel.delete_server(server)

    Billing(api.url, panel.key).created("1042")

    given = {port.id for port in panel.allocations_of(panel.find_server("1042"))}
    assert given == {port["id"] for port in hold["allocations"]}


@pytest.mark.parametrize("unanswered", ["its own", "another's"])
def test_a_failed_look_up_loses_a_returning_hold_no_port(api, panel, node, unanswered):
    hold = api.paid_hold(ports={"count": 19})
    server = build(panel, node, hold, status="installing")
    other = panel.add_server(node, memory=512)
    api.sync()
    path = f"/servers/{server.id if unanswered == 'its own' else other.id}"
    panel.interceptor = lambda call, reply: Reply(200, b"<html>") if call.path == path else None

    panel.delete_server(server), panel.delete_server(other)
    api.poll()
    assert limited_by(api.reserve(memory=512, ports={"count": 2})) == ["ports"]

    panel.interceptor = None
    api.sync()
    assert api.get(hold) == hold


def test_a_reinstall_is_no_new_sale(api, panel, node, named):
    hold = api.paid_hold()
    server = build(panel, node, hold, status="installing")
    for server.status in ("installing", None, "installing", "install_failed"):
        api.sync()
    assert named() == []

    panel.delete_server(server)
    api.poll()

    assert (api.get(hold)["status"], api.memory_on(node)) == ("fulfilled", (0, 0))


def test_an_install_that_never_ends_is_stuck(api, panel, node, database, named):
    hold = api.paid_hold()
    build(panel, node, hold, status="installing")
    api.sync()

    database.sql("UPDATE reservations SET paid_at = paid_at - interval '4 hours'")
    assert named() == [], "the server is new"
    database.sql("UPDATE servers SET read_at = read_at - interval '4 hours'")
    assert named() == [("stuck", hold["id"])]


@pytest.mark.parametrize("status", ["installing", "install_failed"])
def test_a_refund_during_the_install_is_final(api, panel, node, named, status):
    hold = api.paid_hold()
    server = build(panel, node, hold, status=status)
    api.sync()

    assert ok(api.cancel(hold))["status"] == "cancelled"
    assert api.history(hold)[-1] == "cancelled"
    assert api.memory_on(node) == (1024, 0), "the server counts for as long as it exists"

    panel.delete_server(server)
    api.poll()
    assert (api.get(hold)["status"], api.memory_on(node), named()) == ("cancelled", (0, 0), [])


def test_a_paid_hold_comes_back_though_another_has_taken_its_id(api, panel, node, named):
    hold = api.paid_hold("7")
    server = build(panel, node, hold, status="installing")
    api.sync()
    server.external_id = None
    api.sync()
    api.hold(external_id="7")

    panel.delete_server(server)
    api.sync()

    assert (api.get(hold)["status"], api.memory_on(node)) == ("confirmed", (0, 2048))
    assert named() == [("shortfall", hold["id"])]


# Nodes that fail


def test_a_failed_move_tries_every_node_before_any_again(api, panel, node):
    roomy = {panel.add_node(memory=65536).id, panel.add_node(memory=65536).id}
    api.sync()
    api.policy(placement={"circuit": {"failures": 0}})
    hold = api.paid_hold()

    tried = [hold["node_id"], *(ok(api.move(hold, failed=True))["node_id"] for _ in range(3))]

    assert (set(tried[:2]), tried[2]) == (roomy, node.id)
    assert tried[3] in roomy, "a node that has failed is better than none"


def test_a_failure_is_remembered_though_the_move_is_refused(api, panel, node):
    hold = api.paid_hold()
    assert refusal(api.move(hold, failed=True)) == (409, "no_capacity")
    second, third = panel.add_node(memory=2048), panel.add_node(memory=1024)
    api.sync()

    assert [ok(api.move(hold))["node_id"] for _ in range(2)] == [second.id, third.id]


# An id that is taken


@pytest.fixture
def clash(api, other_shop):
    """A paid hold whose id another client's unpaid cart has."""
    cart, hold = other_shop.hold(external_id="5001"), api.hold()
    assert refusal(api.confirm(hold, external_id="5001")) == ID_IN_USE
    return hold, cart


def test_a_payment_whose_id_is_taken_keeps_its_room(api, clash, node, database, alerts):
    hold, _ = clash
    assert refusal(api.confirm(hold)) == ID_IN_USE
    database.pass_time(86400)

    [found] = ok(api.store.get("/v1/reservations?external_id=5001"))["items"]
    assert (found["id"], found["status"], found["expires_at"]) == (hold["id"], "confirmed", None)
    assert api.memory_on(node) == (0, 1024)
    [alert] = alerts(api)
    assert (alert["type"], alert["reason"]) == ("shortfall", "external_id_in_use")
    assert api.history(hold) == ["created", "shortfall"]
    assert refusal(api.reserve(external_id="5001")) == ID_IN_USE

    assert ok(api.confirm(hold))["shortfall_at"] is None, "the cart has expired"
    assert alerts(api) == []


@pytest.mark.parametrize("action", ["confirm", "edit"])
def test_another_id_ends_the_clash(api, clash, named, action):
    hold, _ = clash
    assert ok(api.edit(hold, memory=2048))["shortfall"] == "external_id_in_use"

    renamed = ok(getattr(api, action)(hold, external_id="shop-5001"))

    assert (renamed["status"], renamed["shortfall_at"], named()) == ("confirmed", None, [])


def test_a_server_goes_to_the_paid_hold_before_the_cart(api, other_shop, clash, panel, node):
    hold, cart = clash
    server = build(panel, node, hold, external_id="5001", status="installing")
    api.poll()
    server.status = None
    api.sync()

    assert (api.get(hold)["status"], api.get(hold)["shortfall_at"]) == ("fulfilled", None)
    assert ok(other_shop.confirm(cart))["status"] == "confirmed", "it is not that shop's server"
    assert api.memory_on(node) == (1024, 1024)


def test_a_gateway_order_goes_to_the_paid_hold_before_the_cart(api, other_shop, clash, panel):
    hold, cart = clash
    billing = Billing(api.url, panel.key)
    with billing.http:
        server = billing.created("5001")

    assert server["allocation"] == hold["allocations"][0]["id"]
    assert (api.get(hold)["status"], other_shop.get(cart)) == ("fulfilled", cart)


def test_an_order_that_was_held_again_is_settled_by_one_server(api, panel, node, database, named):
    old = api.hold(external_id="1")
    database.pass_time(901)
    new = api.hold(external_id="1")
    assert refusal(api.confirm(old)) == ID_IN_USE

    build(panel, node, new)
    api.poll()

    assert [api.get(hold)["status"] for hold in (old, new)] == ["fulfilled"] * 2
    assert (api.memory_on(node), named()) == ((1024, 0), [])


# A payment after a cancellation


@pytest.mark.parametrize("cure", ["cancel", "server"])
def test_a_first_payment_after_a_cancellation_is_a_shortfall(api, panel, node, named, cure):
    """WooCommerce 20928: the shop cancels an order as unpaid, and then the money arrives."""
    hold = ok(api.cancel(api.hold()))

    assert refusal(api.confirm(hold, external_id="9")) == INVALID_STATE
    short = api.get(hold)
    assert (short["status"], short["external_id"]) == ("cancelled", "9")
    assert short["shortfall_at"]
    assert (api.history(hold)[-1], named()) == ("shortfall", [("shortfall", hold["id"])])

    if cure == "cancel":
        ok(api.cancel(hold))
    else:
        build(panel, node, short)
        api.poll()
    assert refusal(api.confirm(hold, external_id="9")) == INVALID_STATE
    assert (api.get(hold)["status"], named()) == ("cancelled", [])


def test_a_payment_repeated_after_a_refund_is_no_news(api, named):
    refunded = ok(api.cancel(api.paid_hold()))

    assert refusal(api.confirm(refunded, external_id="other")) == INVALID_STATE

    assert (api.get(refunded), named()) == (refunded, [])


def test_a_first_payment_under_another_id_than_its_servers(api, panel, node, named):
    hold = api.hold(external_id="1")
    build(panel, node, hold)
    api.poll()

    for _ in range(2):
        assert refusal(api.confirm(hold, external_id="2")) == INVALID_STATE
    assert named() == [("shortfall", hold["id"])]

    assert ok(api.confirm(hold, external_id="1"))["external_id"] == "1"
    assert named() == []


# No room


@pytest.fixture
def short(api, database):
    hold = api.hold(memory=4096)
    database.pass_time(901)
    api.paid_hold("newcomer")
    assert limited_by(api.confirm(hold, external_id="late")) == ["memory"]
    return api.get(hold)


def test_a_shortfall_is_found_by_its_id_and_never_pruned(api, short, database, named):
    def prune_after_a_year():
        ago = "now() - interval '1 year'"
        database.sql(f"UPDATE reservations SET created_at = {ago}, updated_at = {ago}")
        with_database(database, prune)
        return [hold["id"] for hold in api.reservations(external_id="late")]

    assert prune_after_a_year() == [short["id"]]
    assert named() == [("shortfall", short["id"])]

    ok(api.cancel(short))
    assert prune_after_a_year() == []


def test_a_server_made_by_hand_settles_a_shortfall_for_good(api, short, panel, node, named):
    server = build(panel, node, short, allocations=None)
    api.poll()
    assert (api.get(short)["status"], api.get(short)["server_id"]) == ("fulfilled", server.id)

    panel.delete_server(server)
    api.poll()
    assert named() == []


def test_a_payment_that_a_rule_has_no_room_for_keeps_what_it_has(api, panel, node, named):
    panel.add_server(node, external_id="a")
    other = panel.add_node(maintenance_mode=True)
    api.sync()
    ok(api.admin.put("/v1/admin/rules/r", json={"kind": "separate", "members": ["a", "b"]}))
    hold = api.hold()

    for _ in range(2):
        assert limited_by(api.confirm(hold, external_id="b")) == ["rules"]
    assert (api.get(hold)["expires_at"], named()) == (None, [("shortfall", hold["id"])])

    other.maintenance_mode = False
    api.sync()
    assert (ok(api.confirm(hold))["node_id"], named()) == (other.id, [])


# Upgrades


def test_a_paid_upgrade_whose_server_is_deleted_is_owed_a_refund(api, panel, node, named):
    server = panel.add_server(node)
    api.sync()
    upgrade = ok(api.confirm(ok(api.upgrade(server, memory=2048), 201)))

    panel.delete_server(server)
    api.poll()
    assert (api.get(upgrade)["status"], named()) == ("cancelled", [("shortfall", upgrade["id"])])

    ok(api.cancel(upgrade))
    assert named() == []


def test_a_late_upgrade_is_settled_by_a_resize_by_hand(api, panel, node, database, named):
    server = panel.add_server(node)
    api.sync()
    late = ok(api.upgrade(server, memory=2048), 201)
    database.pass_time(901)
    ok(api.upgrade(server, memory=4096), 201)
    assert refusal(api.confirm(late)) == INVALID_STATE
    assert named() == [("shortfall", late["id"])]

    server.memory = 2048
    api.sync()

    assert (api.get(late)["status"], named()) == ("fulfilled", [])

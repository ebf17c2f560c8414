"""Ids, names and addresses change and are used again. None of that may cost an order its room."""

from uuid import uuid4

import pytest

from tests.support.billing import Billing
from tests.support.client import limited_by, ok, refusal
from tests.support.orders import build

NO_SERVER = (404, "server_not_found")


@pytest.fixture
def node(panel):
    return panel.add_node(memory=16384)


@pytest.fixture
def far(panel, node):
    return panel.add_node(location=panel.add_location("us"))


@pytest.fixture
def api(alerts, node, far, start):
    return start(gateway="enforce")


# External ids


@pytest.mark.parametrize("cure", ["edit", "confirm", "old server deleted"])
def test_a_server_that_had_the_id_first_is_another_orders(api, panel, node, alerts, cure):
    old = panel.add_server(node, memory=8192, external_id="5001")
    api.sync()

    hold = api.paid_hold("5001", memory=8192)
    old.status = "suspended"
    api.sync()

    assert api.get(hold) == hold
    assert (hold["status"], hold["server_id"]) == ("confirmed", None)
    assert api.memory_on(node) == (8192, 8192)
    [alert] = alerts(api)
    assert (alert["type"], alert["reservation_id"], alert["server_id"]) == (
        ("order_mismatch", hold["id"], old.id)
    )

    if cure == "old server deleted":
        panel.delete_server(old)
        api.poll()
    else:
        hold = ok(getattr(api, cure)(hold, external_id="new-5001"))
    assert alerts(api) == []
    build(panel, node, hold)
    api.poll()
    assert api.get(hold)["status"] == "fulfilled"


def test_which_came_first_does_not_depend_on_the_clock(api, panel, node, database):
    panel.add_server(node, external_id="5001")
    api.sync()
    hold = api.hold(ttl_seconds=7200)
    database.pass_time(3600)

    assert ok(api.confirm(hold, external_id="5001"))["status"] == "confirmed"


def test_staff_may_link_an_old_server_to_a_paid_hold(api, panel, node):
    old = panel.add_server(node, external_id="before")
    api.sync()
    hold = api.paid_hold("5001")

    old.external_id = "5001"
    api.sync()

    assert (api.get(hold)["status"], api.get(hold)["server_id"]) == ("fulfilled", old.id)


def test_a_small_server_elsewhere_does_not_use_up_a_paid_hold(api, panel, node, far, alerts):
    hold = api.paid_hold(memory=8192)
    server = build(panel, far, hold, memory=1024)
    api.poll()

    assert api.get(hold) == hold
    assert (api.memory_on(node), api.memory_on(far, "us")) == ((0, 8192), (1024, 0))
    assert [alert["type"] for alert in alerts(api)] == ["order_mismatch"]

    server.memory = 8192
    api.poll()
    assert (api.get(hold)["status"], alerts(api)) == ("fulfilled", [])


@pytest.mark.parametrize(
    ("paid", "elsewhere", "memory"),
    [(True, False, 1024), (True, True, 4000), (True, True, 4505), (False, True, 1024)],
)
def test_a_lesser_difference_fulfils_and_is_noted(api, panel, node, far, paid, elsewhere, memory):
    hold = api.paid_hold("1", memory=4096) if paid else api.hold(external_id="1", memory=4096)
    build(panel, far if elsewhere else node, hold, memory=memory)
    api.poll()

    [event] = api.events(type="reservation.fulfilled")
    differences = event["data"]["differences"]
    assert differences.pop("memory") == {"held": 4096, "server": memory}
    assert set(differences) == ({"location_id", "node_id"} if elsewhere else set())


# Other clients' servers


def test_only_its_seller_may_upgrade_a_server(api, other_shop, panel, node):
    server = build(panel, node, api.paid_hold("1042"))
    api.poll()

    for reference in ({"server_id": server.id}, {"external_id": "1042"}):
        asked = reference | {"memory": 2048, "cpu": 0, "disk": 1024}
        assert refusal(other_shop.store.post("/v1/upgrades", json=asked)) == NO_SERVER
        assert refusal(other_shop.store.get("/v1/upgrades/limits", params=reference)) == NO_SERVER
        ok(api.store.get("/v1/upgrades/limits", params=reference))
        for seller_or_admin in (api.store, api.admin):
            upgrade = ok(seller_or_admin.post("/v1/upgrades", json=asked), 201)
            ok(seller_or_admin.post(f"/v1/reservations/{upgrade['id']}/cancel"))


def test_a_server_that_no_shop_sold_is_open_to_all(api, other_shop, panel, node):
    by_hand, billing = panel.add_server(node), Billing(api.url, panel.key)
    with billing.http:
        by_gateway = panel.servers[billing.created()["id"]]
    api.sync()

    for server in (by_hand, by_gateway):
        for shop in (api, other_shop):
            ok(shop.cancel(ok(shop.upgrade(server, memory=2048), 201)))


# The panel's own ids


def give_id_to_another(panel, server, node, **fields):
    """As a restore does, followed by another buyer's order."""
    panel.delete_server(server)
    return panel.add_server(node, id=server.id, **fields)


def test_an_upgrade_does_not_follow_its_servers_id(api, other_shop, panel, node, database):
    server = build(panel, node, api.paid_hold("first"))
    api.poll()
    lapsed = ok(api.upgrade(server, memory=3072), 201)
    database.pass_time(901)
    paid = ok(api.confirm(ok(api.upgrade(server, memory=2048), 201)))

    other = give_id_to_another(panel, server, node, memory=4096, external_id="second")
    api.sync()

    assert (api.get(paid)["status"], api.get(paid)["shortfall"]) == ("cancelled", "server_gone")
    assert refusal(api.confirm(lapsed)) == (409, "invalid_state")
    ok(other_shop.upgrade(other, memory=8192), 201)


def test_an_install_whose_id_goes_to_another_orders_server_comes_back(api, panel, node):
    first, second = api.paid_hold("first"), api.paid_hold("second")
    server = build(panel, node, first, status="installing")
    api.sync()

    ports = [port["id"] for port in second["allocations"]]
    give_id_to_another(panel, server, node, external_id="second", allocations=ports)
    api.sync()

    assert (api.get(first), api.get(second)["server_id"]) == (first, server.id)
    assert api.memory_on(node) == (1024, 1024)


@pytest.mark.parametrize("read_between", [False, True])
def test_a_hold_is_not_on_the_node_that_gets_its_nodes_id(api, panel, node, far, read_between):
    hold = api.paid_hold(memory=4096)

    panel.delete_node(node)
    if read_between:
        api.sync()
    another = panel.add_node(4096, id=node.id, location=panel.locations[far.location_id])
    api.sync()

    lost = api.get(hold)
    assert (lost["at_risk"], lost["location_id"]) == ("node_gone", hold["location_id"])
    assert api.memory_on(another, "us") == (0, 0)
    assert limited_by(api.confirm(hold)) == []

    home = panel.add_node()
    api.sync()
    assert (ok(api.confirm(hold))["node_id"], api.memory_on(home)) == (home.id, (0, 4096))


def test_a_hold_is_on_its_node_again_if_that_comes_back(api, node):
    hold, uuid = api.hold(), node.uuid
    paid = api.paid_hold(ports={"count": 0})
    node.uuid = str(uuid4())
    api.sync()
    assert {api.get(each)["at_risk"] for each in (hold, paid)} == {"node_gone"}

    node.uuid = uuid
    api.sync()

    assert (api.get(hold), api.get(paid), api.memory_on(node)) == (hold, paid, (0, 2048))

    ok(api.cancel(paid))
    node.uuid = str(uuid4())
    api.sync()
    assert api.hold()["allocations"] == hold["allocations"], "another node's port of that name"


# Addresses


def test_held_ports_follow_a_new_address(api, panel, node):
    """Pterodactyl 4319 and 4436: a node gets a new IP, and its allocations keep their ids."""
    hold = api.paid_hold(ports={"count": 2})
    for allocation in panel.allocations_on(node):
        allocation.ip = "203.0.113.9"
    api.sync()

    moved = [port | {"ip": "203.0.113.9"} for port in hold["allocations"]]
    assert api.get(hold) == hold | {"allocations": moved}
    assert api.hold()["allocations"][0] not in moved


def test_a_dedicated_ip_follows_too(api, panel, node):
    build(panel, node, api.paid_hold(ports={"dedicated_ip": True}))
    api.poll()
    for allocation in panel.allocations_on(node):
        allocation.ip = "203.0.113.9"
    api.sync()

    assert limited_by(api.reserve()) == ["ports"]


def test_ports_may_swap_addresses_or_take_a_deleted_ones(api, panel):
    holds = [api.hold() for _ in range(4)]
    first, second, heir, deleted = (panel.allocations[h["allocations"][0]["id"]] for h in holds)
    first.port, second.port = second.port, first.port
    panel.delete_allocation(deleted.id)
    heir.port = deleted.port
    api.sync()

    now = [api.get(hold) for hold in holds]
    assert [hold["at_risk"] for hold in now] == [None, None, None, "ports_lost"]
    assert [h["allocations"][0]["port"] for h in now[:3]] == [first.port, second.port, heir.port]

"""What a shop and a host can learn of a server after its sale."""

import pytest

from tests.support.client import invalid_fields, ok, refusal
from tests.support.orders import build


@pytest.fixture
def nodes(panel):
    return [panel.add_node(location=panel.add_location(name)) for name in ("eu", "us")]


@pytest.fixture
def api(nodes, start):
    return start()


def feed(shop, **query):
    return ok(shop.store.get("/v1/events", params=query))


def test_a_client_follows_its_own_reservations_and_no_others(api, other_shop):
    mine, theirs = api.hold(), other_shop.hold()
    ok(api.admin.post(f"/v1/reservations/{mine['id']}/cancel"))
    api.policy(max_pending_per_customer=3)

    first = feed(api, limit=1)
    rest = feed(api, after=first["next_cursor"])

    seen = [(each["type"], each["reservation_id"]) for each in first["items"] + rest["items"]]
    assert seen == [("reservation.created", mine["id"]), ("reservation.cancelled", mine["id"])]
    assert feed(api, after=rest["next_cursor"]) == {**rest, "items": []}
    assert [each["reservation_id"] for each in feed(other_shop)["items"]] == [theirs["id"]]
    assert feed(api, reservation_id=theirs["id"])["items"] == []
    assert feed(api, type="policy.changed")["items"] == []
    assert len(ok(api.admin.get("/v1/events"))["items"]) == 3


def test_the_host_lists_servers_beside_their_sales(api, panel, nodes):
    hold = api.paid_hold("Svc-1")
    sold, by_hand = build(panel, nodes[0], hold), panel.add_server(nodes[1], memory=512)
    api.sync()
    ok(api.upgrade(by_hand), 201)

    def page(**query):
        return ok(api.admin.get("/v1/admin/servers", params=query))

    def ids(**query):
        return [each["server_id"] for each in page(**query)["items"]]

    first = page(limit=1)
    [listed] = first["items"]
    assert (listed["reservation_id"], listed["client"]) == (hold["id"], "store")
    assert listed.items() > api.get(hold)["server"].items()
    assert ids(sold=True) == ids(external_id="svc-1") == ids(location="eu") == [sold.id]
    assert ids(sold=False) == ids(node_id=nodes[1].id) == [by_hand.id]
    rest = page(limit=1, cursor=first["next_cursor"])
    assert (rest["items"][0]["memory"], rest["next_cursor"]) == (512, None)
    assert invalid_fields(api.admin.get("/v1/admin/servers?sold=maybe")) == ["sold"]
    assert refusal(api.store.get("/v1/admin/servers")) == (403, "forbidden")


def test_a_shop_hears_when_its_server_is_resized_transferred_or_deleted(api, panel, nodes):
    hold = api.paid_hold()
    server, unsold = build(panel, nodes[0], hold), panel.add_server(nodes[0])
    api.sync()
    state = {"status": None, "node_id": nodes[0].id, "memory": 1024, "cpu": 0, "disk": 1024}
    assert (hold["server"], api.get(hold)["server"]) == (None, state)

    server.memory = unsold.memory = 2048
    api.sync()
    server.status = "suspended"
    panel.transfer(server, nodes[1])
    api.sync()
    moved = {**state, "status": "suspended", "node_id": nodes[1].id, "memory": 2048}
    assert ok(api.confirm(hold))["server"] == api.reservations()[0]["server"] == moved
    panel.delete_server(server)
    api.sync()

    told = [each["data"] for each in feed(api, type="reservation.server_changed")["items"]]
    assert [(each["change"], each["server"]) for each in told] == [
        ("resized", {**state, "memory": 2048}),
        ("transferred", moved),
        ("deleted", None),
    ]
    assert (told[0]["before"], api.get(hold)["server"]) == (state, None)


def test_a_server_in_another_location_frees_the_room_that_was_held(api, panel, nodes):
    hold = api.paid_hold()

    build(panel, nodes[1], hold)
    api.sync()

    assert (api.memory_on(nodes[0]), api.memory_on(nodes[1], "us")) == ((0, 0), (1024, 0))

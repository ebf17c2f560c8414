"""`POST /servers` under `enforce`."""

import json

import pytest

from tests.support.billing import deploy, panel_error, server_order, writes
from tests.support.client import ok, ports_of

NO_NODE = (400, "NoViableNodeException")
NO_PORT = (400, "NoViableAllocationException")
INVALID = (422, "ValidationException")


def port_of(panel, server):
    return panel.allocations[server["allocation"]].port


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_an_order_is_placed_and_counted_at_once_with_or_without_an_id(panel, gateway):
    panel.add_node(memory=4096)
    roomy = panel.add_node(memory=65536)
    api, billing = gateway()

    servers = [billing.created("1"), billing.created(None), billing.created("3", memory=0)]

    assert [server["node"] for server in servers[:2]] == [roomy.id] * 2
    assert api.memory_on(roomy) == (1024 + 1024 + 2048, 0)
    assert [(h["client"], h["status"], h["server_id"]) for h in reversed(api.reservations())] == [
        ("gateway", "fulfilled", server["id"]) for server in servers
    ]
    assert len({server["allocation"] for server in servers}) == 3


def test_only_deploy_is_rewritten_and_the_reply_is_the_panels(panel, gateway):
    panel.add_node()
    _, billing = gateway()
    unknown = '"future" : {"b": 1.10, "a": [1e2, "\\u00e9\\/"], "deploy": {}}'
    body = json.dumps(server_order()).replace("{", f" {{ {unknown} ,", 1)
    replies = []
    panel.interceptor = lambda call, reply: replies.append(reply)

    answer = billing.http.post(
        "/servers?include=allocations&x[0]=%20",
        content=body,
        headers={"Content-Type": "application/json"},
    )

    [call] = writes(panel)
    expected = json.loads(body) | {"allocation": {"default": 20, "additional": []}}
    del expected["deploy"]
    assert call.body == expected
    assert b'"future": {"b": 1.1, "a": [100.0, "\\u00e9/"], "deploy": {}}' in call.content
    assert call.query == {"include": "allocations", "x[0]": " "}
    assert (answer.status_code, answer.content) == (201, replies[-1].body)


def test_a_paid_order_without_room_is_refused_and_recorded(panel, gateway):
    """Paymenter 889."""
    panel.add_node(memory=1024)
    api, billing = gateway()

    answer = billing.create("77", memory=2048)

    assert panel_error(answer) == NO_NODE
    assert "1024 MiB" in answer.text
    assert writes(panel) == api.reservations() == []
    [event] = api.events()
    assert event["type"] == "gateway.refused"
    assert (event["data"]["external_id"], event["data"]["limited_by"]) == ("77", ["memory"])


def test_an_unchecked_node_takes_what_the_panels_own_deploy_would_refuse(panel, gateway):
    """Pterodactyl 4040."""
    panel.add_server(panel.add_node(memory=8192, memory_overallocate=-1), memory=10240)
    assert gateway()[1].created(memory=2048)["node"] == 1


def test_cpu_maintenance_and_unlimited_servers_are_counted(panel, gateway):
    panel.add_node(memory=65536, maintenance_mode=True)
    panel.add_node(memory=4096)
    api, billing = gateway()
    api.policy(defaults={"cpu_threads": 2, "unlimited_server": {"memory": 3072}})

    assert billing.created("1", memory=0, cpu=100)["node"] == 2
    assert panel_error(billing.create("2", memory=0)) == NO_NODE
    assert panel_error(billing.create("3", cpu=101)) == NO_NODE


def test_deploys_three_fields_are_honoured_leniently(panel, gateway):
    small = panel.add_node(location=panel.add_location("eu"), memory=8192)
    large = panel.add_node(location=panel.add_location("us"), memory=65536)
    panel.add_ports(small, [30000, 30001], ip="198.51.100.1")
    api, billing = gateway()

    def created(name, *locations, **fields):
        server = billing.created(name, deploy=deploy(*locations, **fields))
        return server["node"], port_of(panel, server)

    assert created("a", "1") == (small.id, 25584)
    assert created("b", 1, 2, 99) == (large.id, 25584)
    assert created("c", 1, port_range=["junk", " 25570-25575 "]) == (small.id, 25575)
    assert created("d", 1, port_range=["80-90", "9-"]) == (small.id, 25583)
    assert created("e", 1, dedicated_ip="1") == (small.id, 30000)
    assert panel_error(billing.create("f", deploy=deploy(port_range=["30001"]))) == NO_PORT
    assert panel_error(billing.create("g", deploy=deploy(99))) == NO_NODE

    api.policy(eggs={"1": {"ports": {"count": 2, "adjacent": True}}})
    server = panel.servers[billing.created("h", deploy=deploy(2))["id"]]
    assert [port.port for port in panel.allocations_of(server)] == [25582, 25583]
    assert ports_of(api.hold(location="us")) == [25581]


@pytest.mark.parametrize("flavour", ["pelican"])
def test_pelican_deploys_to_a_node_with_any_of_the_tags(panel, gateway):
    panel.add_node(tags=["fra"], memory=65536)
    fast = panel.add_node(tags=["fra", "nvme"], memory=4096)
    _, billing = gateway()

    assert billing.created(deploy=deploy(tags=["nvme"]))["node"] == fast.id
    assert panel_error(billing.create("2", deploy=deploy(tags=["mars"]))) == NO_NODE
    assert billing.created("3", deploy=deploy(99, tags=[])), "beside tags, locations are ignored"


def test_a_shops_hold_is_where_the_server_lands(panel, gateway):
    held_on = panel.add_node(memory=4096)
    api, billing = gateway()
    hold = api.hold(external_id="Ab", memory=4096, ports={"count": 2, "ranges": ["25570-25580"]})
    panel.add_node(memory=65536)
    api.poll()

    server = panel.servers[billing.created("aB", memory=4096)["id"]]

    assert [port.port for port in panel.allocations_of(server)] == ports_of(hold)
    assert [(h["id"], h["status"]) for h in api.reservations()] == [(hold["id"], "fulfilled")]
    assert api.memory_on(held_on) == (4096, 0)


def test_a_hold_is_adjusted_to_the_order_or_stands_as_it_was(panel, gateway):
    near = panel.add_node(location=panel.add_location("eu"), memory=4096)
    far = panel.add_node(location=panel.add_location("us"), memory=4096)
    api, billing = gateway()
    grown, moved = api.paid_hold("1"), api.paid_hold("2", ports={"count": 0})

    assert panel_error(billing.create("1", memory=4096, deploy=deploy(1))) == NO_NODE
    assert api.get(grown) == grown
    assert billing.created("1", memory=3072)["node"] == near.id
    assert billing.created("2", deploy=deploy(2))["node"] == far.id

    assert (api.get(grown)["memory"], api.get(moved)["location_id"]) == (3072, "2")
    assert (api.memory_on(near), api.memory_on(far, "us")) == ((3072, 0), (1024, 0))


def test_a_hold_at_risk_is_placed_again(panel, gateway):
    first = panel.add_node(memory=4096)
    api, billing = gateway()
    hold = api.paid_hold(memory=4096)
    panel.add_server(first, memory=1024)
    api.poll()
    assert panel_error(billing.create(memory=4096)) == NO_NODE

    second = panel.add_node()
    api.poll()

    assert billing.created(memory=4096)["node"] == second.id
    assert api.history(hold)[-2:] == ["moved", "fulfilled"]


def test_an_explicit_allocation_is_checked_and_never_rewritten(panel, gateway):
    small, large = panel.add_node(memory=2048), panel.add_node(memory=65536)
    [elsewhere] = panel.add_ports(small, [27015], ip="198.51.100.1")
    api, billing = gateway()
    hold, stranger = api.paid_hold("1", memory=2048), api.hold()
    assert hold["node_id"] == large.id
    chosen = {"default": "5", "additional": [elsewhere.id]}

    def refused(name, **allocation):
        return panel_error(billing.create(name, allocation=allocation))

    assert refused("2", default=stranger["allocations"][0]["id"]) == INVALID
    assert refused("2", default=999) == refused("2", default=1, additional=[30]) == INVALID
    assert panel_error(billing.create("2", memory=2049, allocation=chosen)) == NO_NODE
    assert writes(panel) == []

    assert billing.created("1", memory=2048, allocation=chosen)["node"] == small.id
    assert writes(panel)[0].body == server_order("1", 2048, allocation=chosen)
    assert ports_of(api.get(hold)) == [25569, 27015]
    assert (api.memory_on(small), api.memory_on(large)) == ((2048, 0), (0, 1024))
    assert api.node(small)["free_ports"] == 19


@pytest.mark.parametrize("kind", ["together", "separate"])
def test_a_cart_binds_an_order_that_has_outgrown_its_hold(panel, gateway, kind):
    nodes = [panel.add_node(memory=4096) for _ in range(2)]
    api, billing = gateway()
    cart = api.cart({"external_id": "1042"}, {}, colocation={"kind": kind, "strict": True})
    own = next(node for node in nodes if node.id == ok(cart, 201)["items"][0]["node_id"])
    panel.add_server(own, memory=2048)
    api.poll()

    assert billing.create(memory=3072).status_code == 400  # It fits only on the other node.


def test_a_strict_rule_binds_an_order(panel, gateway):
    panel.add_server(panel.add_node(memory=65536), external_id="1")
    other = panel.add_node(memory=2048)
    api, billing = gateway()
    ok(api.admin.put("/v1/admin/rules/apart", json={"kind": "separate", "members": [1, 2]}))

    assert panel_error(billing.create("2", allocation={"default": 2})) == NO_NODE
    assert billing.created("2")["node"] == other.id


def test_with_stale_data_only_an_existing_hold_passes(panel, gateway, database):
    panel.add_node()
    panel.add_node()
    api, billing = gateway()
    hold = api.paid_hold("1")
    database.age_mirror(3601)

    assert list(billing.offers()) == [hold["node_id"]]
    for answer in (billing.create("2"), billing.create("1", memory=2048), billing.deployable(1, 1)):
        assert panel_error(answer) == (503, "HttpException")
        assert answer.headers["Retry-After"]
    assert billing.created("1")["allocation"] == hold["allocations"][0]["id"]
    assert len(api.events(type="gateway.refused")) == 3

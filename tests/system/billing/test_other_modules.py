"""What other billing modules do that Paymenter's and WHMCS's do not."""

import pytest

from tests.support.billing import Billing, deploy, panel_error, server_order
from tests.support.client import ok, ports_of


@pytest.fixture
def node(panel):
    return panel.add_node(memory=8192, ports=60)


@pytest.fixture
def api(node, start):
    return start(gateway="enforce")


@pytest.fixture
def billing(api, billing_key):
    return Billing(api.url, billing_key)


def free_ports(panel, node):
    """The ids, in the order in which a module finds them in the node's own list."""
    return [port.id for port in panel.allocations_on(node) if port.server_id is None]


def test_clientxcms_tests_its_key_with_an_empty_order(panel, api, billing):
    read_only = Billing(api.url, panel.add_key())

    assert panel_error(read_only.http.post("/servers", json=[]))[0] == 403
    answer = billing.http.post("/servers", json=[])

    assert answer.content == Billing(panel.url, panel.key).http.post("/servers", json=[]).content
    assert answer.json()["errors"][0]["code"] == "ValidationException"
    assert api.events() == []


def test_clientxcms_knows_a_full_fleet_by_the_panels_words(billing):
    assert billing.created(cpu=150.0, deploy=deploy("1", dedicated_ip=0))["limits"]["cpu"] == 150
    assert "for automatic deployment" in billing.create("2", memory=8192).text


def test_blesta_sends_text_for_numbers_and_an_id_that_no_shop_can_know(panel, node, api, billing):
    limits = {"memory": "2048", "swap": "0", "io": "500", "cpu": "100", "disk": "4096"}
    features = dict.fromkeys(("databases", "allocations", "backups"))
    where = deploy("1", dedicated_ip="1", port_range=["25570-25575", "25580-25590"])

    server = billing.created(
        "7-65f1c0de2a9b3", limits=limits, feature_limits=features, deploy=where, pack=None
    )
    made = panel.servers[server["id"]]
    ok(billing.resize(made, **limits | {"memory": "4096"}, feature_limits=features))

    assert 25570 <= panel.allocations[server["allocation"]].port <= 25590
    assert panel_error(billing.resize(made, memory="9000")) == (400, "DisplayException")
    assert api.memory_on(node) == (4096, 0)


@pytest.mark.parametrize("ids", [("a1", "a2"), (None, None)], ids=["Ctrlpanel", "PteroCA"])
def test_a_module_that_names_the_first_free_port_gets_it(panel, node, api, billing, ids):
    cart = api.hold(memory=4096)

    for external_id in ids:
        port = {"default": free_ports(panel, node)[0]}
        assert billing.created(external_id, memory=2048, allocation=port)["node"] == node.id

    port = {"default": free_ports(panel, node)[0]}
    assert panel_error(billing.create(None, allocation=port)) == (400, "NoViableNodeException")
    assert api.get(cart) == cart


def test_pterosync_swaps_the_port_after_each_create(panel, node, api, billing):
    cart = api.hold()

    for service in range(4):
        server = panel.servers[billing.created(str(service))["id"]]
        given, (primary, query) = server.allocation_id, free_ports(panel, node)[:2]
        changes = {"add_allocations": [primary, query], "remove_allocations": [given]}
        ok(billing.resize(server, allocation=primary, **changes))
        assert {port.id for port in panel.allocations_of(server)} == {primary, query}

    api.sync()
    assert (ports_of(api.get(cart)), api.get(cart)["at_risk"]) == (ports_of(cart), None)


def test_fossbilling_adds_again_the_ports_that_its_order_named(panel, node, api, billing):
    primary, *others = free_ports(panel, node)[:3]
    made = billing.created("fb-9", allocation={"default": primary, "additional": others})

    ok(billing.resize(panel.servers[made["id"]], add_allocations=others))

    assert api.node(node)["free_ports"] == 57


@pytest.mark.parametrize("flavour", ["pelican"])
def test_pelicans_whmcs_module_sends_locations_which_newer_panels_refuse(panel, node, api, billing):
    order = server_order(deploy={"locations": [1], "dedicated_ip": False, "port_range": []})
    direct = Billing(panel.url, panel.key).http.post("/servers", json=order)

    assert panel_error(direct) == (422, "ValidationException")
    assert billing.http.post("/servers", json=order).content == direct.content
    assert api.events() == []

    order["deploy"]["tags"] = []  # the usual mend, which means any node
    assert ok(billing.http.post("/servers", json=order), 201)["attributes"]["allocation"]

"""Ports that would not work are not sold, and holds keep out of other people's way."""

from tests.support.billing import Billing
from tests.support.client import invalid_fields, limited_by, ok, ports_of


def test_wings_ports_and_excluded_ones_are_not_sold_but_a_hold_keeps_its_own(panel, start):
    node = panel.add_node(ports=[2022, 25565, 25566])
    panel.add_ports(node, 5, ip="127.0.0.1")
    panel.add_ports(node, 1, ip="198.51.100.7")
    api = start()
    hold = api.hold(ports={"ranges": ["25566"]})

    api.policy(defaults={"exclude_ports": [25566], "exclude_ips": ["198.51.100.0/24"]})

    edited = ok(api.edit(hold, memory=2048))
    assert (edited["allocations"], edited["at_risk"]) == (hold["allocations"], None)
    ok(api.cancel(hold))
    assert (api.node(node)["free_ports"], api.availability(memory=1)["remaining"]) == (1, 1)
    assert ports_of(api.hold()) == [25565]
    assert limited_by(api.reserve()) == ["ports"]
    bad = {"exclude_ips": ["node.example.com"], "exclude_ports": ["9-1"]}
    assert invalid_fields(api.try_policy({"defaults": bad})) == [f"defaults.{k}.0" for k in bad]


def test_a_held_port_is_lost_when_a_wildcard_takes_its_number(panel, start):
    node = panel.add_node(ports=1)
    [wildcard] = panel.add_ports(node, 1, ip="0.0.0.0")
    api = start()
    hold = api.hold()

    panel.add_server(node, allocations=[wildcard.id])
    api.poll()

    assert api.get(hold)["at_risk"] == "ports_lost"


def test_a_port_that_an_owner_gave_up_is_sold_last(panel, start):
    """pterodactyl/panel 5378"""
    panel.add_server(panel.add_node(ports=5), allocations=[1, 4, 5])
    api = start()

    for allocation_id in (4, 5):
        panel.allocations[allocation_id].server_id = None
        api.sync()

    assert [api.hold()["allocations"][0]["id"] for _ in range(4)] == [3, 2, 4, 5]


def test_a_module_that_names_the_first_free_port_meets_no_cart(panel, start):
    """Ctrlpanel 1319"""
    node = panel.add_node(ports=6)
    api = start(gateway="enforce")
    carts = [api.hold(), api.hold(ports={"count": 2, "adjacent": True})]
    billing = Billing(api.url, panel.key)

    with billing.http:
        for _ in range(3):
            first = next(port for port in panel.allocations_on(node) if port.server_id is None)
            billing.created(None, allocation={"default": first.id})

    assert [api.get(cart) for cart in carts] == carts

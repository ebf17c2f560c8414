"""Nodes that list the same address and port have one port between them."""

import asyncio
from functools import partial

import pytest

from app.db.migrate import migrate
from tests.support.billing import Billing
from tests.support.client import at_once, limited_by, ok, ports_of
from tests.support.releases import RELEASES, Release

PUBLIC = "93.184.216.34"  # only ever a label in the simulated panel


@pytest.fixture(params=["eu", "us"])
def there(request):
    """The location of the second node."""
    return request.param


@pytest.fixture
def twins(panel, there):
    places = {name: panel.add_location(name) for name in ("eu", "us")}
    return [panel.add_node(ip=PUBLIC, ports=2, location=places[name]) for name in ("eu", there)]


def remaining(api, *locations):
    return [api.availability(name, memory=1, disk=1)["remaining"] for name in locations]


@pytest.mark.parametrize(
    ("ip", "hosts", "ports"),
    [
        (PUBLIC, ("a.example", "b.example"), 2),
        ("10.0.0.5", ("a.example", "A.Example"), 2),
        ("10.0.0.5", ("a.example", "b.example"), 4),
        ("0.0.0.0", ("a.example", "b.example"), 4),
        ("192.0.2.1", ("a.example", "b.example"), 4),
    ],
)
def test_an_address_is_shared_on_one_host_or_if_it_is_public(panel, start, ip, hosts, ports):
    for host in hosts:
        panel.add_node(ip=ip, ports=2, overrides={"fqdn": host})
    api = start()

    assert remaining(api, "eu") == [ports]
    assert ok(api.admin.get("/v1/admin/capacity"))["locations"][0]["free_ports"] == ports
    assert [api.reserve().status_code for _ in range(ports + 1)] == [201] * ports + [409]


def test_a_port_is_taken_and_freed_on_both(panel, twins, there, start, database):
    api, other = start(), start()
    assert remaining(other, "eu", there) == [2, 2]

    first, second = api.hold(), other.hold(location=there, ttl_seconds=60)
    assert ports_of(first) + ports_of(second) == [25566, 25565]
    assert limited_by(api.reserve(location=there)) == ["ports"]
    assert remaining(start(), "eu", there) == [0, 0]

    database.pass_time(61)
    assert remaining(api, "eu", there) == [1, 1]
    ok(api.cancel(first))
    assert remaining(other, "eu", there) == [2, 2]

    server = panel.add_server(twins[0])
    api.sync()
    assert remaining(other, "eu", there) == [1, 1]
    panel.delete_server(server)
    api.sync()
    assert remaining(other, "eu", there) == [2, 2]


def test_a_crowd_on_two_replicas_gets_each_port_once(panel, twins, there, start):
    for node in twins:
        panel.add_ports(node, 6)
    apis = start(), start()

    calls = [partial(api.reserve, location=name) for api in apis for name in ("eu", there)]
    answers = at_once(calls * 5)

    sold = [port for each in answers if each.status_code == 201 for port in ports_of(each.json())]
    assert sorted(sold) == list(range(25565, 25573))
    assert {each.status_code for each in answers} == {201, 409}


@pytest.mark.parametrize("there", ["us"])
def test_control_locations_that_are_not_locked_together_sell_a_port_twice(twins, start, database):
    api = start()
    database.sql("UPDATE locations SET shares_ports = false")
    assert remaining(api, "eu", "us") == [2, 2]

    assert ports_of(api.hold()) == ports_of(api.hold(location="us"))


def test_a_cart_counts_a_port_once(twins, there, start):
    api = start()
    here, over_there = {"location": "eu"}, {"location": there}

    assert limited_by(api.cart(here, over_there, here)) == ["ports"]
    items = ok(api.cart(here, over_there), 201)["items"]
    assert [ports_of(item) for item in items] == [[25566], [25565]]


def test_a_cart_leaves_a_twin_the_only_port_that_it_lists(panel, start):
    panel.add_node(memory=2048, ip=PUBLIC, ports=2), panel.add_node(memory=1024, ip=PUBLIC, ports=1)

    items = ok(start().cart({"memory": 2048}, {"memory": 1024}), 201)["items"]

    assert [(item["node_id"], *ports_of(item)) for item in items] == [(1, 25566), (2, 25565)]


def test_a_dedicated_ip_is_kept_from_the_twin(panel, twins, there, start):
    api, alone = start(), {"dedicated_ip": True}
    plain = api.hold()
    assert limited_by(api.reserve(location=there, ports=alone)) == ["ports"]
    ok(api.cancel(plain))

    hold = api.paid_hold("7", location=there, ports=alone)
    assert limited_by(api.reserve()) == ["ports"]
    panel.add_server(panel.nodes[hold["node_id"]], external_id="7")
    api.sync()
    assert (api.get(hold)["status"], limited_by(api.reserve())) == ("fulfilled", ["ports"])


def test_holds_that_come_to_share_a_port_are_at_risk_until_one_goes(panel, there, start):
    places = {name: panel.add_location(name) for name in ("eu", "us")}
    nodes = [panel.add_node(ip="10.0.0.5", ports=1, location=places[n]) for n in ("eu", there)]
    api = start()
    first, second = api.hold(), api.hold(location=there)

    nodes[1].overrides["fqdn"] = nodes[0].fqdn
    api.sync()
    assert [api.get(hold)["at_risk"] for hold in (first, second)] == ["ports_lost"] * 2
    ok(api.cancel(first))
    assert (api.get(second)["at_risk"], remaining(api, "eu")) == (None, [0])

    nodes[1].overrides.clear()
    api.sync()
    assert remaining(api, "eu") == [1]


def test_the_gateway_refuses_a_port_that_is_held_on_the_twin(panel, twins, start):
    api = start(gateway="enforce")
    held = api.hold()
    twin = next(node for node in twins if node.id != held["node_id"])
    billing = Billing(api.url, panel.add_key(write={"servers"}))

    with billing.http:
        answers = [
            billing.create(allocation={"default": port.id}) for port in panel.allocations_on(twin)
        ]

    assert [answer.status_code for answer in answers] == [201, 422]


def test_an_upgrade_finds_the_twins_that_the_first_release_stored(empty):
    Release(RELEASES[0]).restore(empty)
    empty.sql(f"UPDATE allocations SET ip = '{PUBLIC}'")
    empty.sql(f"UPDATE held_ports SET ip = '{PUBLIC}'")
    assert empty.sql("SELECT port FROM held_ports GROUP BY port HAVING count(*) > 1")

    asyncio.run(migrate(empty.url))

    assert [tuple(row) for row in empty.sql("SELECT DISTINCT host FROM node_addresses")] == [("",)]
    assert len(empty.sql("SELECT id FROM locations WHERE shares_ports")) > 1


def test_a_wildcard_overlaps_the_addresses_of_other_nodes_on_its_machine(panel, there, start):
    places = {name: panel.add_location(name) for name in ("eu", "us")}
    anywhere = panel.add_node(ip="0.0.0.0", ports=3, location=places["eu"])
    specific = panel.add_node(ip=PUBLIC, ports=3, location=places[there])
    api = start()
    specific.fqdn = anywhere.fqdn
    panel.add_server(specific)
    api.sync()

    assert ok(api.admin.get("/v1/admin/capacity"))["locations"][0]["free_ports"] == 2
    holds = [api.hold(), api.hold(location=there)]
    assert sorted(ports_of(holds[0]) + ports_of(holds[1])) == [25566, 25567]
    assert limited_by(api.reserve()) == limited_by(api.reserve(location=there)) == ["ports"]

    panel.delete_node(specific)
    api.sync()
    assert api.node(anywhere)["free_ports"] == 3 - sum(h["node_id"] == anywhere.id for h in holds)

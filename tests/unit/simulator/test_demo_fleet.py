import pytest

from app.demo.fleet import DEMO_POLICY, populate
from app.demo.panel import SimulatedPanel


@pytest.fixture(scope="module")
def demo():
    panel = SimulatedPanel()
    populate(panel)
    return panel


def free_ports(panel, node):
    return [each for each in panel.allocations_on(node) if each.server_id is None]


def headroom(panel, node):
    servers = panel.servers_on(node)
    threads = DEMO_POLICY["nodes"][str(node.id)]["cpu_threads"]
    limits = {
        "memory": node.memory * (100 + node.memory_overallocate) // 100,
        "disk": node.disk,
        "cpu": threads * (100 + DEMO_POLICY["defaults"]["cpu_overallocate"]),
    }
    return {name: limit - sum(getattr(s, name) for s in servers) for name, limit in limits.items()}


def slots(panel, location_id):
    """How many more servers of the commonest plan a location can sell."""
    plan = {"memory": 4096, "disk": 20480, "cpu": 200}
    return sum(
        min(len(free_ports(panel, node)), *(headroom(panel, node)[r] // plan[r] for r in plan))
        for node in panel.nodes_in(panel.locations[location_id])
        if node.public and not node.maintenance_mode
    )


def test_the_fleet_is_the_same_every_time(demo):
    again = SimulatedPanel()
    populate(again)

    assert [node.uuid for node in again.nodes.values()] == [n.uuid for n in demo.nodes.values()]
    assert again.allocations == demo.allocations


def test_no_node_starts_over_its_limits(demo):
    assert all(min(headroom(demo, node).values()) >= 0 for node in demo.nodes.values())


def test_one_location_is_roomy_one_nearly_full_and_one_empty(demo):
    assert [location.short for location in demo.locations.values()] == ["eu", "us", "ap", "sa"]
    assert slots(demo, 1) >= 40
    assert 1 <= slots(demo, 3) <= 2
    assert demo.nodes_in(demo.locations[4]) == []


def test_one_node_has_memory_to_spare_but_no_port(demo):
    (portless,) = [node for node in demo.nodes.values() if not free_ports(demo, node)]

    assert headroom(demo, portless)["memory"] > 16384


def test_eu_offers_default_ports_and_an_unused_address(demo):
    ports = [
        port for node in demo.nodes_in(demo.locations[1]) for port in demo.allocations_on(node)
    ]

    assert {25565, 27015} <= {each.port for each in ports if each.server_id is None}
    assert {each.ip for each in ports} > {each.ip for each in ports if each.server_id}


def test_customers_are_varied_and_leave_high_service_ids_free(demo):
    servers = demo.servers.values()
    service_ids = [int(server.external_id) for server in servers if server.external_id]

    assert len(set(service_ids)) == len(service_ids) > 150
    assert max(service_ids) <= 900
    assert any(server.status == "suspended" for server in servers)
    assert any(server.memory == 0 for server in servers)

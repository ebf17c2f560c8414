"""What the host keeps for itself, and what an unlimited server is charged."""

import pytest

from app.placement.sizes import Size
from tests.support.client import limited_by
from tests.support.fleets import fleet, machine

AUTO = {"reserve": "auto", "cpu_threads": 8}


@pytest.mark.parametrize(
    ("memory", "keys", "limit"),
    [
        (16384, {}, (16384, None, 100_000)),
        (16384, AUTO, (14336, 600, 79_520)),
        (65536, AUTO, (58983, 600, 79_520)),
        (65536, {**AUTO, "infrastructure": True}, (54887, 400, 79_520)),
        (1024, {**AUTO, "cpu_threads": 1, "memory_overallocate": 500}, (0, 0, 79_520)),
        (16384, {"reserve": {"memory": 384}, "infrastructure": True}, (16000, None, 100_000)),
        (16384, {"reserve": {"memory": 384, "disk": "auto"}}, (16000, None, 79_520)),
        (16384, {**AUTO, "cpu_overallocate": 300}, (14336, 2400, 79_520)),
        (101, {"reserve": {"memory": 2}, "memory_overallocate": 15}, (113, None, 100_000)),
        (16384, {**AUTO, "memory_overallocate": -1, "cpu_overallocate": -1}, (None, None, 79_520)),
    ],
)
def test_the_reserve_comes_off_before_overallocation(memory, keys, limit):
    [node] = fleet(machine(1, memory=memory, disk=100_000), defaults=keys)
    assert node.limit == limit


def test_the_policys_overallocation_overrides_the_panels():
    generous = machine(1, overallocate=Size(memory=50, disk=-1))
    assert fleet(generous).nodes[0].limit == (15_000, None, None)
    keys = {"memory_overallocate": 0, "disk_overallocate": 10}
    assert fleet(generous, defaults=keys).nodes[0].limit == (10_000, None, 11_000)


def test_threads_kept_for_the_host_are_not_sold(panel, start):
    panel.add_server(panel.add_node(), cpu=500)
    api = start()
    api.policy(defaults={"cpu_threads": 8, "reserve": {"cpu": 200}})

    assert api.availability()["max_cpu"] == 100
    assert limited_by(api.reserve(cpu=200)) == ["cpu"]
    hold = api.hold(cpu=100)

    api.policy(defaults={"cpu_threads": 8, "reserve": "auto", "infrastructure": True})
    assert api.get(hold)["at_risk"] == "node_overfull"
    api.policy()
    assert api.get(hold)["at_risk"] is None


def test_unlimited_servers_and_holds_are_charged_what_the_policy_says(panel, start):
    node = panel.add_node(memory=8192, disk=30_000)
    panel.add_server(node, memory=0, cpu=0, disk=0)
    api = start()
    early = api.hold(disk=0)
    assert api.node(node)["available"] == {"memory": 5120, "cpu": None, "disk": 30_000}

    charges = {"memory": 4096, "cpu": 100, "disk": 10_000}
    api.policy(defaults={"cpu_threads": 4, "unlimited_server": charges})

    assert api.node(node)["allocated"] == charges
    assert api.node(node)["reserved"] == {"memory": 1024, "cpu": 100, "disk": 10_000}
    assert api.availability(memory=1, disk=0)["remaining"] == 1
    assert (api.hold(disk=0)["disk"], api.get(early)["disk"]) == (0, 0)
    assert limited_by(api.reserve(disk=0)) == ["disk"]


def test_room_kept_for_upgrades_is_for_them_alone(panel, start):
    server = panel.add_server(panel.add_node(memory=8192), memory=2048)
    api = start()
    api.policy(defaults={"keep_for_upgrades": {"memory": 4096}})
    assert limited_by(api.reserve(memory=2049)) == ["memory"]
    assert api.reserve(memory=2048).status_code == 201

    assert limited_by(api.upgrade(server, memory=6145)) == ["memory"]
    assert api.upgrade(server, memory=6144).status_code == 201

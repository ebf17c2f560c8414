"""Which nodes a request may land on: labels, eggs, server counts, draining and private nodes."""

import pytest

from tests.integration.policy.calls import choice, reasons
from tests.support.client import limited_by, ok, ports_of


def remaining(api, **plan):
    plans = [{"name": "plan", "memory": 1024, "disk": 1024, **plan}]
    return ok(api.store.post("/v1/quotes", json={"plans": plans}))["items"][0]["remaining"]


def test_labels_are_required_preferred_or_exclusive(panel, start):
    for gibibytes in (8, 4, 2, 16):
        panel.add_node(memory=gibibytes * 1024)
    api = start()
    api.policy(
        nodes={
            "2": {"labels": ["nvme"]},
            "3": {"labels": ["NVMe", "ryzen"]},
            "4": {"only_for": ["vip", "eu-data"]},
        }
    )

    assert choice(api) == 1
    assert choice(api, labels=["nvme"]) == 2
    assert choice(api, labels=["nvme", "Ryzen"]) == 3
    assert choice(api, labels=["vip", "eu-data"]) == 4
    assert limited_by(api.reserve(labels=["vip"])) == ["labels"]
    assert choice(api, prefer_labels=["vip", "eu-data"]) == 1
    assert choice(api, prefer_labels=["nvme", "ryzen"]) == 3
    assert choice(api, prefer_labels=["nvme", "ryzen"], memory=4096) == 2
    assert choice(api, prefer_labels=["ryzen"], memory=8192) == 1
    assert (remaining(api), remaining(api, labels=["nvme"])) == (14, 6)
    assert api.availability()["max_memory"] == 8192

    hold = api.hold(labels=["ryzen"])
    assert "labels" in limited_by(api.edit(hold, memory=4096))
    assert limited_by(api.move(hold)) == ["labels"]


@pytest.mark.parametrize("flavour", ["pelican"])
def test_labels_add_to_pelicans_tags(panel, start):
    panel.add_node(tags=["eu"]), panel.add_node(tags=["eu", "nvme"])
    api = start()
    api.policy(locations={"eu": {"labels": ["ddos"]}})
    assert api.hold(labels=["nvme", "ddos"])["node_id"] == 2


def test_an_egg_brings_labels_and_ports(panel, start):
    panel.add_node(memory=65536)
    panel.add_node(ports=[27015, 27017, 27018, 27020])
    panel.add_server(panel.add_node(memory=8192), egg=7)
    api = start()
    api.policy(
        nodes={"2": {"labels": ["ryzen"]}, "3": {"labels": ["nvme"]}},
        eggs={
            "5": {"labels": ["ryzen"], "ports": {"count": 2, "adjacent": True}},
            "6": {"prefer_labels": ["nvme"]},
        },
    )

    assert [choice(api, egg=egg) for egg in (5, 6, 7)] == [2, 3, 1]
    assert limited_by(api.reserve(egg=5, labels=["nvme"]))[-1] == "labels"
    assert ports_of(api.hold(egg=5)) == [27017, 27018]
    assert "ports" in limited_by(api.reserve(egg=5))
    assert ports_of(api.hold(egg=5, ports={"adjacent": False})) == [27015, 27020]

    api.policy(placement={"scorers": {"egg_locality": 1, "headroom": 1}})
    assert [choice(api, egg=egg) for egg in (6, 7)] == [1, 3]


def test_max_servers_counts_servers_and_holds_but_not_upgrades(panel, start):
    node = panel.add_node()
    server = panel.add_server(node)
    api = start()
    api.policy(defaults={"max_servers": 3})
    ok(api.upgrade(server, memory=2048), 201)
    assert remaining(api) == 2
    assert limited_by(api.cart({}, {}, {})) == ["max_servers"]

    first, second = api.hold(external_id="1"), api.hold()
    assert limited_by(api.reserve()) == ["max_servers"]
    assert api.availability()["has_capacity"] is False
    ok(api.edit(second, memory=2048))

    panel.add_server(node, external_id="1")
    api.sync()
    ok(api.cancel(second))
    assert (api.get(first)["status"], remaining(api)) == ("fulfilled", 1)


def test_draining_private_nodes_and_priority_tiers(panel, start):
    panel.add_node(memory=2048), panel.add_node(memory=4096), panel.add_node(public=False)
    api = start()
    assert reasons(api) == {3: ["private"]}

    api.policy(nodes={"1": {"priority": 1}, "3": {"sell_private": True, "priority": -1}})
    holds = [api.hold(memory=2048) for _ in range(4)]
    assert [hold["node_id"] for hold in holds] == [1, 2, 2, 3]

    api.policy(defaults={"sell_private": True}, nodes={"3": {"drain": True}})
    assert limited_by(api.reserve()) == ["memory"]
    assert api.availability()["node_count"] == 2
    kept = ok(api.confirm(holds[3], external_id="1"))
    assert (kept["node_id"], kept["at_risk"]) == (3, "node_drained")


def test_a_label_can_name_the_node(panel, start):
    for gibibytes in (8, 2, 4):
        panel.add_node(memory=gibibytes * 1024)
    api = start()
    api.policy(nodes={"3": {"only_for": ["vip"]}})

    assert [choice(api, labels=[f"node:{node_id}"]) for node_id in (2, 3)] == [2, 3]
    assert remaining(api, labels=["node:2"]) == 2
    assert "labels" in limited_by(api.reserve(labels=["node:2", "nvme"]))
    assert api.move(api.hold(labels=["node:2"])).status_code == 409

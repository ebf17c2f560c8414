"""What the shop is told is for sale."""

import pytest

from tests.support.client import limited_by, ok, refusal


def test_a_cart_larger_than_what_is_left_does_not_fit(panel, start):
    """Paymenter 124."""
    panel.add_server(panel.add_node(memory=16384), memory=14336)
    api = start()

    found = api.availability(memory=4096)

    assert (found["fits"], found["remaining"], found["max_memory"]) == (False, 0, 2048)
    assert limited_by(api.reserve(memory=4096)) == ["memory"]


def test_a_suspended_server_still_counts(panel, start):
    """Pterodactyl 4013."""
    node = panel.add_node(memory=16384)
    panel.add_server(node, memory=8192)
    panel.add_server(node, memory=8192, status="suspended")
    api = start()

    found = api.availability()

    assert (found["has_capacity"], found["max_memory"]) == (False, 0)
    assert found["resource_capacity"] == {"memory": False, "cpu": True, "disk": True}


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_overallocate_minus_one_is_unchecked(panel, start):
    """Pterodactyl 4040."""
    node = panel.add_node(memory=8192, memory_overallocate=-1)
    panel.add_server(node, memory=10240)
    api = start()

    assert api.availability()["max_memory"] is None
    assert api.hold(memory=2048)["at_risk"] is None
    assert api.node(node)["total"]["memory"] is api.node(node)["utilization"]["memory"] is None


def test_threads_kept_for_the_host_are_not_sold(panel, start):
    """Pterodactyl 3828."""
    panel.add_server(panel.add_node(), cpu=500)
    api = start()
    assert api.availability()["max_cpu"] is None, "a stock node has no CPU figure, and still sells"

    api.policy(defaults={"cpu_threads": 8, "reserve": {"cpu": 200}})

    assert api.availability()["max_cpu"] == 100
    assert limited_by(api.reserve(cpu=200)) == ["cpu"]
    api.hold(cpu=100)


def test_each_maximum_comes_from_one_real_node(panel, start):
    panel.add_node(memory=32768, disk=10_000, name="much-memory")
    panel.add_node(memory=4096, disk=500_000, name="much-disk")
    panel.add_node(memory=99_999, disk=999_999, ports=0)
    panel.add_node(memory=99_999, disk=999_999, public=False)
    api = start()

    def maxima(**query):
        found = api.availability(**query)
        return found["max_memory"], found["max_disk"], found["fits"], found["remaining"]

    assert maxima() == (32768, 500_000, None, None)
    assert maxima(disk=20_000) == (4096, 500_000, None, None)
    assert maxima(memory=8192, disk=20_000) == (4096, 10_000, False, 0)
    assert maxima(memory=2048, disk=5000) == (32768, 500_000, True, 4)
    assert maxima(memory=40_000, disk=600_000) == (0, 0, False, 0)
    assert maxima(memory=1)[3] == 40, "one port each"
    assert api.availability()["node_count"] == 3

    refused = api.reserve(memory=8192, disk=20_000)
    assert limited_by(refused) == ["memory", "disk", "ports"]
    for text in (refused.text, api.try_availability().text):
        assert not any(word in text for word in ("node_id", "much-", "127.77", "192.0.2"))


def test_locations_are_found_by_id_or_name_and_listed_even_when_empty(panel, start):
    panel.add_node(location=panel.add_location("Zürich", "Switzerland"))
    panel.add_location("1")
    api = start()

    assert ok(api.store.get("/v1/locations"))["items"] == [
        {"location_id": "1", "name": "Zürich", "description": "Switzerland", "has_capacity": True},
        {"location_id": "2", "name": "1", "description": None, "has_capacity": False},
    ]
    assert api.availability("ZÜRICH")["location_id"] == api.availability("1")["location_id"] == "1"
    assert api.hold(location=1)["location_id"] == "1"
    assert api.availability("2")["max_memory"] == 0
    assert limited_by(api.reserve(location=2)) == []
    assert refusal(api.try_availability("mars")) == (404, "location_not_found")
    assert refusal(api.reserve(location="mars")) == (404, "location_not_found")

    panel.delete_location(panel.locations[2])
    api.sync()
    assert refusal(api.try_availability("2")) == (404, "location_not_found")


@pytest.mark.parametrize("flavour", ["pelican"])
def test_pelicans_tags_stand_in_for_locations(panel, start):
    tagged = panel.add_node(tags=["nvme", "FRA"], cpu=800, cpu_overallocate=100)
    panel.add_node(tags=[], memory=0, disk=0)
    api = start()

    def locations():
        return [item["location_id"] for item in ok(api.store.get("/v1/locations"))["items"]]

    assert locations() == ["default", "nvme"]
    assert api.availability("nvme")["max_cpu"] == 1600
    assert api.availability("default")["max_memory"] is None
    hold = api.hold(location="nvme")

    api.policy(location_tags=["fra", "eu/west"])

    assert locations() == ["default", "eu/west", "fra"]
    assert api.availability("eu/west")["node_count"] == 0
    assert api.memory_on(tagged, "fra") == (0, 1024)
    api.sync()
    assert api.get(hold)["location_id"] == "fra"


def test_the_host_sees_each_locations_totals(panel, start):
    node = panel.add_node(memory=1000, memory_overallocate=15, disk=2000)
    panel.add_node(memory=4000, disk=1000, maintenance_mode=True)
    panel.add_server(node, memory=150, disk=500, cpu=50)
    api = start()
    api.hold(memory=100, disk=100)

    listing = ok(api.admin.get("/v1/admin/locations/eu/nodes"))
    [totals] = ok(api.admin.get("/v1/admin/capacity"))["locations"]

    assert totals["total_capacity"] == {"memory": 5150, "cpu": None, "disk": 3000}
    assert totals["total_allocated"] == {"memory": 150, "cpu": 50, "disk": 500}
    assert totals["max_available"] == {"memory": 900, "cpu": None, "disk": 1400}
    assert listing == {**listing, **totals, "stale": False}
    assert [(n["sellable"], n["server_count"]) for n in listing["nodes"]] == [(True, 1), (False, 0)]

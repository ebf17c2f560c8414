"""A price page in one call, and figures that holds then bear out."""

from operator import itemgetter
from random import Random

from tests.support.client import invalid_fields, limited_by, ok, refusal
from tests.support.random_fleets import random_ports


def quote(api, *plans, **fields):
    plans = [{"name": "Iron", "memory": 1024, "disk": 1024, **plan} for plan in plans]
    return api.store.post("/v1/quotes", json={"plans": plans, **fields})


def test_one_call_quotes_every_plan_in_every_location(panel, start, database):
    panel.add_node(memory=5120, ports=150)
    panel.add_node(memory=3072)
    panel.add_node(maintenance_mode=True)
    panel.add_node(memory=2048, ports=1, location=panel.add_location("us"))
    panel.add_location("empty")
    api = start()
    panel.requests.clear()

    page = quote(api, {"name": "tiny", "memory": 1}, {"name": "large", "memory": 4096})

    assert list(map(itemgetter("plan", "location_id", "fits", "remaining"), ok(page)["items"])) == [
        (plan, str(location), left > 0, left)
        for plan, counts in [("tiny", [100, 1, 0]), ("large", [1, 0, 0])]
        for location, left in enumerate(counts, start=1)
    ]
    chosen = ok(quote(api, {}, locations=["US", 2]))["items"]
    assert [item["location_id"] for item in chosen] == ["2"]
    assert (api.reservations(), list(panel.requests)) == ([], [])

    assert refusal(quote(api, {}, locations=["eu", "mars"])) == (404, "location_not_found")
    assert invalid_fields(quote(api)) == ["plans"]
    assert invalid_fields(quote(api, {}, {"ports": {"count": 101}})) == ["plans.1.ports.count"]
    database.age_mirror(7200)
    assert refusal(quote(api, {})) == (503, "panel_unavailable")


def test_a_slip_of_units_is_told_the_unit_and_what_would_fit(panel, start):
    """pterosync 15"""
    panel.add_server(panel.add_node(memory=16384, name="hidden-name"), memory=3000)
    panel.add_node(memory=65536, disk=512)
    api = start()

    refused = api.reserve(memory=1048576)

    assert "memory" in limited_by(refused)
    assert {"13384", "MiB"} <= set(refused.json()["detail"].replace(";", " ").split())
    assert "hidden-name" not in refused.text
    assert api.hold(memory=13384)["memory"] == 13384


def test_quotes_and_maxima_are_what_holds_then_get(panel, start):
    random = Random(3)
    places = [panel.add_location(f"place-{number}") for number in range(8)]
    for place in places:
        for _ in range(3):
            memory, disk = random.randint(4, 16), random.randint(4, 16)
            node = panel.add_node(memory, disk, place, random.sample(range(1, 10), 6))
            panel.add_ports(node, random.sample(range(1, 10), 3), ip=f"198.51.100.{node.id}")
            panel.add_server(node, *(random.randint(1, 4) for _ in range(2)), cpu=100)
            node.maintenance_mode = random.random() < 0.15
    api = start()
    api.policy(defaults={"cpu_threads": 4, "unlimited_server": {"cpu": 50, "disk": 3}})

    sold = 0
    for place in places:
        size = {
            "memory": random.randint(1, 4),
            "cpu": random.choice([0, 100]),
            "disk": random.randint(0, 4),
        }
        order = {"location": place.id, **size}
        shown = api.availability(**order)
        [quoted] = ok(quote(api, size, locations=[place.id]))["items"]
        assert (shown["fits"], shown["remaining"]) == (quoted["fits"], quoted["remaining"])
        for name in size:
            most = shown[f"max_{name}"]
            assert refusal(api.reserve(**order | {name: most + 1})) == (409, "no_capacity")
            if most:
                ok(api.cancel(api.hold(**order | {name: most})))

        ports = random_ports(random)
        [quoted] = ok(quote(api, {**size, "ports": ports}, locations=[place.id]))["items"]
        for _ in range(quoted["remaining"]):
            api.hold(**order, ports=ports)
        assert refusal(api.reserve(**order, ports=ports)) == (409, "no_capacity")
        sold += quoted["remaining"]
    assert sold > len(places)

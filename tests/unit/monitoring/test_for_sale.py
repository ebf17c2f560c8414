"""Everything that reports on room agrees with the rest, and with what holds then get."""

from datetime import timedelta
from random import Random

import pytest

from app.api.admin_replies import LocationNodes
from app.dashboard.summaries import Summary
from app.errors import NoCapacity
from app.inventory.freshness import Freshness
from app.inventory.locations import Location, Version
from app.monitoring.conditions import capacity_conditions
from app.monitoring.doctor import examine_fleet
from app.monitoring.forecast import extrapolate
from app.monitoring.history import Sample
from app.monitoring.metrics import for_sale_gauges
from app.placement.availability import availability
from app.placement.choice import place
from app.placement.filtering import FilterResult
from app.placement.for_sale import for_sale
from app.placement.policy import Policy
from app.placement.request import PlacementRequest
from app.placement.sizes import RESOURCES, Size
from app.reservations.location_view import LocationView
from tests.support.fleets import NOW, machine, want

SMALLEST = Size(1, 1, 1)
KEYS = {
    "cpu_threads": [1, 4],
    "memory_overallocate": [-1, 0, 50],
    "reserve": [{"memory": 1000}, {"disk": 4000}],
    "keep_for_upgrades": [{"memory": 100}, {"cpu": 100}],
    "max_servers": [0, 2, 3, 9],
    "drain": [True, False],
    "sell_private": [True],
    "only_for": [["gpu"]],
}


def view_of(*machines, **policy):
    view = LocationView(Location("1", "eu", None, Version(1, 1)), Policy(**policy), 60)
    view.load(machines)
    return view


def random_view(random):
    def table():
        return {key: random.choice(KEYS[key]) for key in KEYS if random.random() < 0.15}

    machines = [
        machine(
            node_id,
            memory=4000,
            disk=4000,
            used=Size(
                *(random.choice(each) for each in ([0, 3900, 4000, 6000], [0, 400], [0, 99]))
            ),
            server_count=2,
            ports=random.choice([0, 1, 10, 10]),
            public=random.random() < 0.9,
            maintenance_mode=random.random() < 0.1,
        )
        for node_id in range(1, random.randint(1, 4) + 1)
    ]
    return view_of(*machines, defaults=table(), nodes={each.id: table() for each in machines})


def fits(fleet, size, node=None):
    """Whether a hold would get that size: on any node, or on this one with the labels it needs."""
    request = PlacementRequest(size, labels=node.only_for if node else frozenset())
    return FilterResult(fleet, request, only=node and [node.id]).fits


def metrics_of(stock):
    return {
        (family.name, sample.labels.get("resource")): sample.value
        for family in for_sale_gauges({"1": stock})
        for sample in family.samples
    }


def alerts_of(view, level="capacity_critical"):
    found = capacity_conditions(view, ())
    return {each.data["resource"]: each for each in found if each.type == level}


def days_to_full(view, samples=()):
    found = extrapolate("1", for_sale(view.fleet), samples)
    return {each.resource: each.days_to_full for each in found if each.days_to_full is not None}


@pytest.mark.parametrize("seed", range(4))
def test_what_is_said_to_be_for_sale_is_what_holds_get(seed):
    random = Random(seed)
    for _ in range(100):
        fleet = random_view(random).fleet
        stock = for_sale(fleet)

        for offer in stock.nodes.values():
            assert offer.is_selling == fits(fleet, SMALLEST, offer.node)
            if offer.is_selling:
                assert fits(fleet, Size(*(each or 10**9 for each in offer.room)), offer.node)
            for resource, room in zip(RESOURCES, offer.room, strict=True):
                if room is not None:
                    assert not fits(fleet, SMALLEST._replace(**{resource: room + 1}), offer.node)
        for resource, most in zip(RESOURCES, stock.largest, strict=True):
            assert fits(fleet, SMALLEST._replace(**{resource: most or 10**9})) == (most != 0)
            assert most is None or not fits(fleet, SMALLEST._replace(**{resource: most + 1}))


@pytest.mark.parametrize("seed", range(4))
def test_every_report_gives_the_same_figures(seed):
    random, seen = Random(seed), set()
    for _ in range(100):
        view = random_view(random)
        stock = for_sale(view.fleet)
        api = LocationNodes.at(view, Freshness(NOW, NOW, False))
        metrics, alerts = metrics_of(stock), alerts_of(view)
        page = Summary(view.location, stock, view.policy.alerts, 0, [])
        doctor = [finding.detail for finding in examine_fleet([view])]
        shop = availability(view.fleet, PlacementRequest(SMALLEST))

        selling = sum(fits(view.fleet, SMALLEST, node) for node in view.fleet)
        assert selling == api.selling_node_count == metrics["roost_nodes_selling", None]
        assert selling == page.selling == int(doctor[0].split()[0])
        for resource, bar, most in zip(RESOURCES, page.bars, shop.largest, strict=True):
            room = getattr(api.for_sale, resource)
            assert room == bar.for_sale == metrics.get(("roost_available", resource), room and None)
            assert most == getattr(api.largest_fit, resource)
            assert most == metrics.get(("roost_largest_fit", resource))
            assert bar.limit == getattr(api.total_capacity, resource)
        assert api.ports_for_sale == metrics["roost_available", "ports"]

        sold_out = not selling and any(
            n.mirrored.public or n.policy.sell_private for n in view.fleet
        )
        assert sold_out == bool(api.sold_out) == metrics["roost_sold_out", None]
        assert sold_out == any(line.startswith("Nothing can be sold") for line in doctor)
        assert days_to_full(view) == dict.fromkeys(api.sold_out, 0)
        assert {name for name in alerts if alerts[name].data["sold_out"]} == set(api.sold_out)
        full = {
            name for (kind, name), n in metrics.items() if kind == "roost_full_ratio" and n >= 0.95
        }
        assert alerts.keys() == full
        seen.add((sold_out, bool(alerts)))
    assert seen == {(False, False), (False, True), (True, True)}


@pytest.mark.parametrize(
    ("node", "policy", "cause", "words"),
    [
        ({"ports": 0}, {}, "ports", "2 nodes have no free port"),
        ({}, {"drain": True}, "nodes", "2 nodes are drained"),
        ({"server_count": 3}, {"max_servers": 3}, "max_servers", "have reached max_servers"),
        ({"memory": 5800}, {}, "memory", "2 nodes have no memory left"),
    ],
)
def test_a_sold_out_location_is_full_now_of_its_true_cause(node, policy, cause, words):
    view = view_of(*(machine(n, used=Size(5800, 0, 100), **node) for n in (1, 2)), defaults=policy)

    assert days_to_full(view) == {cause: 0}
    assert list(alerts_of(view)) == list(alerts_of(view, "capacity_warning")) == [cause]
    assert words in alerts_of(view)[cause].message


def test_memory_beside_no_port_is_not_free():
    full = [machine(n, memory=200_000, used=Size(200_000 - left)) for n, left in ((1, 819), (2, 0))]
    view = view_of(*full, machine(3, memory=69_632, ports=0))

    [alert] = alerts_of(view).values()
    assert (for_sale(view.fleet).room.memory, alert.data["resource"]) == (819, "memory")
    assert "only 819 MiB" in alert.message
    assert "another 68 GiB" in alert.message


def test_a_location_past_its_limit_says_by_how_much():
    [alert] = alerts_of(view_of(machine(1, used=Size(15_000)))).values()

    assert (alert.data["percent"], "150%" in alert.message) == (150, True)
    assert alerts_of(view_of(machine(1, used=Size(20_000)), machine(2))) == {}


def test_the_forecast_follows_max_servers_and_not_private_nodes():
    def view_on(day, private=0):
        sold = machine(1, memory=10**6, ports=200, server_count=day, used=Size(day))
        own = machine(
            2, memory=10**6, public=False, server_count=private, used=Size(1000 * private)
        )
        return view_of(sold, own, nodes={1: {"max_servers": 33}})

    def forecast(view_on):
        samples = [Sample.of(view_on(day), NOW + timedelta(days=day)) for day in range(31)]
        return days_to_full(view_on(30), samples)

    assert forecast(view_on) == {"max_servers": 3}
    assert forecast(lambda day: view_on(5, private=day)) == {}
    private = view_of(machine(1, public=False, used=Size(10_000)))
    assert (extrapolate("1", for_sale(private.fleet), ()), alerts_of(private)) == ([], {})


@pytest.mark.parametrize(
    ("other", "table", "request_", "causes"),
    [
        ({"ports": 0}, {}, want(20_000), ["memory"]),
        ({"memory": 50_000, "ports": 0}, {}, want(20_000), ["memory", "ports"]),
        ({"memory": 50_000}, {"only_for": ["gpu"]}, want(20_000), ["memory"]),
        ({"memory": 500}, {"labels": ["nvme"]}, want(labels=["nvme"]), ["memory"]),
        ({}, {}, want(labels=["nvme"]), ["labels"]),
        ({}, {"labels": ["nvme"], "drain": True}, want(labels=["nvme"]), []),
    ],
)
def test_a_refusal_is_blamed_on_what_would_have_saved_the_sale(other, table, request_, causes):
    view = view_of(machine(1), machine(2, **other), nodes={2: table})

    with pytest.raises(NoCapacity) as refused:
        place(FilterResult(view.fleet, request_))

    assert refused.value.causes == causes

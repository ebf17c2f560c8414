"""`fits`, `remaining` and each maximum are what holds then get."""

from collections import Counter
from random import Random

from app.errors import NoCapacity
from app.placement.availability import availability
from app.placement.cart import place_cart
from app.placement.filtering import FilterResult
from app.placement.fleet import Fleet
from app.placement.node import Usage
from app.placement.request import PlacementRequest
from app.placement.sizes import RESOURCES, Size
from tests.support.random_fleets import node_of, random_addresses, random_ports, request_of

HUGE = 10**9


def random_fleet(random):
    return Fleet(
        node_of(
            number,
            [None if random.random() < 0.15 else random.randint(0, 30) for _ in RESOURCES],
            random_addresses(random),
            used=Size(*(random.randint(0, 10) for _ in RESOURCES)),
            maintenance=random.random() < 0.15,
            unlimited_server={"cpu": random.choice([0, 3]), "disk": random.choice([0, 5])},
        )
        for number in range(random.randint(0, 5))
    )


def holds_granted(fleet, want, most=100):
    for granted in range(most):
        try:
            [placement] = place_cart(fleet, [want])
        except NoCapacity:
            return granted
        node, ports = fleet.get(placement.node_id), placement.allocations
        claim = Usage(node.policy.charge(want.size), ports, want.ports.dedicated_ip_of(ports))
        fleet = fleet.replacing(node.holding(claim))
    return most


def is_granted(fleet, size):
    return holds_granted(fleet, PlacementRequest(size), most=1) == 1


def test_a_quote_counts_the_holds_that_are_then_granted():
    counts = Counter()
    for seed in range(600):
        random = Random(seed)
        fleet = random_fleet(random)
        size = Size(random.randint(1, 6), random.randint(0, 4), random.randint(0, 6))
        want = PlacementRequest(size, request_of(random_ports(random)))

        survey, granted = FilterResult(fleet, want), holds_granted(fleet, want)

        assert (survey.fits, survey.remaining()) == (granted > 0, granted), seed
        counts[granted] += 1
    assert counts.keys() >= {0, 1, 2, 5, 100}


def test_each_maximum_is_granted_and_one_more_is_not():
    kinds = Counter()
    for seed in range(300):
        random = Random(seed)
        fleet = random_fleet(random)
        query = {
            "memory": random.choice([None, 1, 5, 12]),
            "cpu": random.choice([None, 0, 2, 12]),
            "disk": random.choice([None, 0, 2, 12]),
        }
        given = {name: amount for name, amount in query.items() if amount is not None}
        size = Size(memory=1, cpu=0, disk=1)._replace(**given)

        shown = availability(fleet, PlacementRequest(size))

        granted = holds_granted(fleet, PlacementRequest(size))
        assert (shown.fits, shown.remaining) == (granted > 0, granted), seed
        assert shown.has_capacity == is_granted(fleet, Size(1, 1, 1)), seed
        for name, most in zip(RESOURCES, shown.largest, strict=True):
            kinds[most and "some"] += 1
            if most != 0:
                assert is_granted(fleet, size._replace(**{name: most or HUGE})), (seed, name)
            if most is not None:
                assert not is_granted(fleet, size._replace(**{name: most + 1})), (seed, name)
    assert kinds.keys() == {None, 0, "some"}

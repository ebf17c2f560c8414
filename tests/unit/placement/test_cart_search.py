"""A cart of up to 6 items on 4 nodes is held exactly when brute force finds a way."""

from collections import Counter
from functools import cache
from random import Random

import pytest

from app.errors import NoCapacity
from app.placement.cart import place_cart
from app.placement.fleet import Fleet
from app.placement.request import PlacementRequest
from app.placement.sizes import Size
from tests.support.port_requests import count_of, satisfies, ways
from tests.support.random_fleets import node_of, random_addresses, random_ranges, request_of

KINDS_OF_PORTS = {
    "counts": lambda random: {"count": random.randint(0, 3)},
    "dedicated": lambda random: {
        "count": random.randint(1, 2),
        "dedicated_ip": random.random() < 0.4,
    },
    "adjacent": lambda random: {"count": random.randint(1, 3), "adjacent": random.random() < 0.7},
    "ranges": lambda random: {"count": random.randint(1, 2), "ranges": random_ranges(random)},
    "per_range": lambda random: {"ranges": random_ranges(random)[:2], "per_range": True},
}


def held(nodes, items):
    """Nodes are (limits, addresses) and items are (size, ports). None if the cart is refused."""
    fleet = Fleet(node_of(number, *node) for number, node in enumerate(nodes))
    try:
        return place_cart(
            fleet, [PlacementRequest(size, request_of(ports)) for size, ports in items]
        )
    except NoCapacity:
        return None


def after(state, ports, taken):
    """An IP's (free ports, whether it is in use) once these are taken, or None if they can't be."""
    free, in_use = state
    if not set(taken) <= free or (in_use and ports.get("dedicated_ip")):
        return None
    return frozenset() if ports.get("dedicated_ip") else free - set(taken), True


def node_can_hold(node, items):
    limits, addresses = node

    @cache
    def serve(index, ips):
        if index == len(items):
            return True
        ports = items[index][1]
        if count_of(ports) == 0:
            return serve(index + 1, ips)
        return any(
            serve(index + 1, (*ips[:at], left, *ips[at + 1 :]))
            for at, state in enumerate(ips)
            for taken in ways(ports, state[0])
            if (left := after(state, ports, taken))
        )

    return all(sum(size[n] for size, _ in items) <= limits[n] for n in range(3)) and serve(
        0, tuple((frozenset(free), bool(used)) for free, used in addresses.values())
    )


def there_is_a_way(nodes, items):
    @cache
    def fits(number, indexes):
        return node_can_hold(nodes[number], [items[index] for index in indexes])

    def seat(index, seated):
        return index == len(items) or any(
            fits(number, (*here, index))
            and seat(index + 1, (*seated[:number], (*here, index), *seated[number + 1 :]))
            for number, here in enumerate(seated)
        )

    return seat(0, ((),) * len(nodes))


def is_sound(nodes, items, placements):
    left = [limits for limits, _ in nodes]
    ips = [{ip: (free, bool(used)) for ip, (free, used) in node[1].items()} for node in nodes]
    for (size, ports), placement in zip(items, placements, strict=True):
        number, taken = placement.node_id, [port for _, _, port in placement.allocations]
        on = {ip for _, ip, _ in placement.allocations}
        if not (size.within(left[number]) and satisfies(ports, taken) and len(on) <= 1):
            return False
        left[number] = left[number].beyond(size)
        for ip in on:
            ips[number][ip] = after(ips[number][ip], ports, taken)
            if ips[number][ip] is None:
                return False
    return True


def random_cart(random, kind):
    def size(least, most):
        return Size(*(random.randint(least, most) for _ in range(3)))

    nodes = [
        (size(4, 10), random_addresses(random, most_ips=2, most_ports=7))
        for _ in range(random.randint(2, 4))
    ]
    return nodes, [(size(1, 4), KINDS_OF_PORTS[kind](random)) for _ in range(random.randint(3, 6))]


@pytest.mark.parametrize("kind", KINDS_OF_PORTS)
def test_a_small_cart_is_held_exactly_when_there_is_a_way(kind):
    outcomes, missed = Counter(), []
    for seed in range(200):
        nodes, items = random_cart(Random(seed), kind)
        placements = held(nodes, items)
        outcomes[placements is None] += 1
        if placements:
            assert is_sound(nodes, items, placements), seed
        elif there_is_a_way(nodes, items):
            missed.append(seed)
    assert missed == []
    assert min(outcomes[True], outcomes[False]) > 20


def test_a_cart_cut_from_four_nodes_goes_back_into_them():
    """With nothing to spare, few of the ways to place it work."""
    for seed in range(150):
        random = Random(seed)
        items = [
            (Size(*(random.randint(1, 9) for _ in range(3))), {"count": random.randint(1, 3)})
            for _ in range(6)
        ]
        nodes = []
        for share in (items[:2], items[2:4], items[4:5], items[5:]):
            limits = Size(*(sum(size[n] for size, _ in share) for n in range(3)))
            addresses = {
                f"192.0.2.{n}": (set(range(1, ports["count"] + 1)), set())
                for n, (_, ports) in enumerate(share)
            }
            nodes.append((limits, addresses))
        random.shuffle(items)

        placements = held(nodes, items)

        assert placements, seed
        assert is_sound(nodes, items, placements), seed


def test_many_ips_do_not_use_up_the_search():
    """The IPs are a side issue here: it is the sizes that have just one answer."""
    addresses = {f"192.0.2.{n}": (set(range(1, 20 + n)), set()) for n in range(1, 9)}
    nodes = [(Size(memory, 99, 99), addresses) for memory in (8, 7, 7, 6)]
    items = [(Size(memory, 1, 1), {"count": 2}) for memory in (3, 4, 4, 4, 6, 7)]

    assert there_is_a_way(nodes, items)
    assert held(nodes, items)


def test_a_long_run_leaves_the_gap_that_two_short_ones_need():
    nodes = [(Size(9, 9, 9), {"192.0.2.1": ({1, 2, 3, 4, 6, 7, 8}, set())})]
    items = [(Size(1, 1, 1), {"count": count, "adjacent": True}) for count in (3, 2, 2)]

    assert there_is_a_way(nodes, items)
    assert held(nodes, items)


def test_a_hopeless_cart_of_twenty_is_given_up_on():
    """Each node has room for one item, and no two nodes are alike: 19! ways to fail."""
    addresses = {"192.0.2.1": ({1, 2}, set())}
    nodes = [(Size(150 + n, 9, 9), addresses) for n in range(19)]
    items = [(Size(100 + n, 1, 1), {}) for n in range(20)]

    assert held(nodes, items) is None
    assert held(nodes, items[1:])

"""Picking ports on one node, against brute force."""

from collections import Counter
from random import Random

from tests.support.port_requests import count_of, satisfies, ways
from tests.support.random_fleets import pool_of, random_addresses, random_ports, request_of


def numbers(allocations):
    return [allocation.port for allocation in allocations]


def test_ports_are_found_whenever_they_exist_and_are_what_was_asked_for():
    outcomes = Counter()
    for seed in range(1500):
        random = Random(seed)
        addresses = random_addresses(random)
        pool = pool_of(addresses)
        for _ in range(4):  # each request meets what the ones before it hold
            ports = random_ports(random)
            request = request_of(ports)
            able = {
                ip: bool(used)
                for ip, (free, used) in addresses.items()
                if any(ways(ports, free)) and not (ports["dedicated_ip"] and used)
            }

            picked = pool.pick(request)

            outcomes[picked is None] += 1
            assert (picked is not None) == (bool(able) or count_of(ports) == 0), seed
            if picked is None:
                continue
            assert satisfies(ports, numbers(picked)), seed
            if picked:
                [ip] = {allocation.ip for allocation in picked}
                free, used = addresses[ip]
                assert set(numbers(picked)) <= free, seed
                assert able[ip] == any(able.values()), f"{seed}: an IP in use goes first"
                left = set() if ports["dedicated_ip"] else free - set(numbers(picked))
                addresses[ip] = left, used | set(numbers(picked))
                pool = pool.holding(picked, request.dedicated_ip_of(picked))
            assert pool.free_count == sum(len(free) for free, _ in addresses.values()), seed
    assert min(outcomes[True], outcomes[False]) > 1000


def test_ports_that_still_suit_are_kept_in_their_order():
    """The first is the primary, which the buyer may already have been shown."""
    for seed in range(1500):
        random = Random(seed)
        addresses, ports = random_addresses(random), random_ports(random)
        request, pool = request_of(ports), pool_of(addresses)
        # What a hold got while others had some of the ports, which are free again now.
        crowded = pool
        for _ in range(2):
            crowded = crowded.holding(crowded.pick(request_of(random_ports(random))) or (), None)
        if earlier := crowded.pick(request):
            assert pool.pick(request, keep=earlier) == earlier, seed


def test_releasing_undoes_holding():
    pool = pool_of({"192.0.2.1": ({1, 2, 3}, set())})
    dedicated = request_of({"dedicated_ip": True})
    ports = pool.pick(dedicated)

    holding = pool.holding(ports, "192.0.2.1")
    released = holding.releasing(ports, "192.0.2.1")

    assert (pool.free_count, holding.free_count, released.free_count) == (3, 0, 3)
    assert released.pick(dedicated) == ports


def test_a_run_may_end_on_the_highest_port_there_is():
    pool = pool_of({"192.0.2.1": ({*range(1, 65534, 2), 65534, 65535}, set())})

    assert numbers(pool.pick(request_of({"count": 3, "adjacent": True}))) == [65533, 65534, 65535]
    assert pool.pick(request_of({"count": 4, "adjacent": True})) is None

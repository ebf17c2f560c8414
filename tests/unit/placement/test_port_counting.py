"""Counting ports gives what picking them one hold after another would."""

from random import Random

from app.placement.port_counting import PortCounter
from app.placement.ports import Address, PortPool
from tests.support.random_fleets import pool_of, random_addresses, random_ports, request_of


def times_picked(pool, request):
    count = 0
    while ports := pool.pick(request):
        pool, count = pool.holding(ports, request.dedicated_ip_of(ports)), count + 1
    return count


def test_a_count_is_exact_or_else_an_upper_bound_that_knows_when_none_fits():
    random, seen = Random(14), set()
    for _ in range(1500):
        request = request_of(random_ports(random))
        pool = pool_of(random_addresses(random, most_ports=9))
        if request.count:
            counter, picked = PortCounter(request), times_picked(pool, request)
            most = counter.most(pool)

            assert most == picked if counter.is_exact or not picked else most >= picked
            seen.add((counter.is_exact, min(picked, 2)))
    assert len(seen) == 6


def test_ports_are_called_ample_only_if_that_many_holds_get_theirs():
    random, most_promised = Random(15), 0
    for _ in range(600):
        firsts = random.sample(range(1, 30), random.randint(2, 3))
        ranges = [f"{first}-{first + random.randint(0, 15)}" for first in firsts]
        pattern = random.choice([["adjacent"], ["per_range"], ["adjacent", "per_range"]])
        request = request_of({"count": 2, "ranges": ranges, **dict.fromkeys(pattern, True)})
        ports = random.sample(range(1, 45), random.randint(25, 44))
        triples = [(port, port, False) for port in ports]
        pool = PortPool([Address.of("192.0.2.1", triples, freed=ports[: random.randint(0, 12)])])
        counter, picked = PortCounter(request), times_picked(pool, request)

        assert not counter.is_ample(pool, picked + 1)
        most_promised = max(most_promised, picked * counter.is_ample(pool, picked))
    assert most_promised > 5

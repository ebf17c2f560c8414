"""Counting ports gives what picking them one hold after another would."""

from random import Random

from app.placement.port_counting import PortCounter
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

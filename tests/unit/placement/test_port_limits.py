"""Only ports that will work are chosen."""

from itertools import combinations, count
from random import Random

import pytest

from app.placement.policy import NodePolicy
from app.placement.port_limits import sellable_ports
from app.placement.ports import Address, Allocation, PortPool
from tests.support.random_fleets import request_of

PUBLIC, SPARE, ANY = "203.0.113.1", "203.0.113.2", "0.0.0.0"


def pool(addresses, assigned=(), freed=(), wings=(), **policy):
    """`assigned` and `freed` are (ip, port) pairs, the last freed first."""
    ids = count(1)
    listed = PortPool(
        Address.of(
            ip,
            [(next(ids), port, (ip, port) in assigned) for port in ports],
            [port for there, port in freed if there == ip],
        )
        for ip, ports in addresses.items()
    )
    return sellable_ports(listed, wings, NodePolicy(**policy))


def sell_out(ports, **wanted):
    """Every (ip, port) that hold after hold gets, in order."""
    sold, request = [], request_of(wanted)
    while picked := ports.pick(request):
        sold += [port[1:] for port in picked]
        ports = ports.holding(picked, request.dedicated_ip_of(picked))
    return sold


@pytest.mark.parametrize("internal", ["127.0.0.1", "127.0.1.5", "::1", "172.18.0.1", "fe80::1"])
def test_an_internal_address_is_sold_only_where_there_is_no_other(internal):
    both = pool({internal: [1, 2], PUBLIC: [3]}, assigned=[(PUBLIC, 3)])

    assert sell_out(both) == sell_out(both, dedicated_ip=True) == []
    assert (both.free_count, both.sellable_count) == (0, 1)
    assert sell_out(pool({internal: [1]})) == [(internal, 1)]


def test_wings_own_ports_and_excluded_ones_are_never_chosen_but_may_be_named():
    ports = pool(
        {PUBLIC: [2022, 8080, 9000, 9001, 9002], "10.1.2.3": [9000], "2001:db8::1": [9000]},
        wings=[2022, 8080],
        exclude_ports=["9001-9005"],
        exclude_ips=["10.0.0.0/8", "2001:DB8:0::1"],
    )

    assert (sell_out(ports), ports.free_count) == ([(PUBLIC, 9000)], 1)
    assert ports.offers([Allocation(4, PUBLIC, 9001)])


def test_no_two_ports_that_are_sold_clash_in_docker():
    def clash(one, other):
        ips = {one[0], other[0]}
        same_family = len({":" in ip for ip in ips}) == 1
        return one[1] == other[1] and same_family and bool(ips & {ANY, "::"})

    for seed in range(300):
        random = Random(seed)
        ips = random.sample([ANY, PUBLIC, SPARE, "::", "2001:db8::1"], 3)
        addresses = {ip: random.sample(range(1, 6), 3) for ip in ips}
        listed = [(ip, port) for ip, ports in addresses.items() for port in ports]
        assigned = random.sample(listed, 2)
        ports = pool(addresses, assigned)

        sold = sell_out(ports)

        assert len(sold) == ports.free_count, seed
        assert not any(clash(*pair) for pair in combinations(sold, 2)), seed
        assert not any(clash(port, taken) for port in sold for taken in assigned), seed
        for left in set(listed) - {*sold, *assigned}:
            assert any(clash(left, taken) for taken in [*sold, *assigned]), seed


def test_a_port_that_was_named_on_a_wildcard_is_held_on_every_address():
    ports, named = pool({ANY: [1], PUBLIC: [1]}), [Allocation(1, ANY, 1)]

    held = ports.holding(named, None)

    assert (held.free_count, held.offers([Allocation(2, PUBLIC, 1)])) == (0, False)
    assert held.releasing(named, None).free_count == 1
    assert not pool({ANY: [1], PUBLIC: [1]}, [(PUBLIC, 1)]).intact(named, None)


def test_a_wildcard_beside_other_addresses_is_no_dedicated_ip():
    assert sell_out(pool({ANY: [1], PUBLIC: [2]}), dedicated_ip=True) == [(PUBLIC, 2)]
    assert sell_out(pool({ANY: [1]}), dedicated_ip=True) == [(ANY, 1)]


def test_addresses_that_more_players_can_reach_come_first():
    ports = pool({"2001:db8::1": [1], "192.168.1.5": [1], PUBLIC: [1]})
    assert [ip for ip, _ in sell_out(ports)] == [PUBLIC, "192.168.1.5", "2001:db8::1"]


def test_ports_go_from_the_top_and_the_last_freed_goes_last():
    in_use, freed = [(PUBLIC, 9), (SPARE, 9)], [(PUBLIC, 4), (PUBLIC, 3)]
    ports = pool({PUBLIC: [1, 2, 3, 4, 9], SPARE: [5, 9]}, in_use, freed)

    assert [port for _, port in sell_out(ports)] == [2, 1, 5, 3, 4]
    assert [port for _, port in sell_out(ports, count=2, adjacent=True)] == [1, 2, 3, 4]
    assert sell_out(pool({PUBLIC: [1, 2]}), dedicated_ip=True) == [(PUBLIC, 1)]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"count": 2}, [3, 6]),
        ({"count": 2, "adjacent": True}, [3, 4]),
        ({"ranges": ["1-4", "2-5"], "per_range": True}, [3, 5]),
    ],
)
def test_a_hold_that_grows_keeps_its_port_though_that_is_now_excluded(wanted, expected):
    ports = pool({PUBLIC: range(1, 7)}, freed=[(PUBLIC, 3)], exclude_ports=[3])
    kept = [Allocation(3, PUBLIC, 3)]

    assert [port.port for port in ports.admitting(kept).pick(request_of(wanted), kept)] == expected
    assert ports.intact(kept, None)

"""Each scorer's formula, worked out on paper."""

import pytest

from app.placement.explanation import explain_nodes
from app.placement.filtering import FilterResult
from app.placement.sizes import Size
from tests.support.fleets import chosen, fleet, health, machine, want

UNCHECKED_MEMORY = Size(memory=-1)


def scores(scorers, *machines, asked=None, placement=None, **policy):
    nodes = fleet(*machines, placement={"scorers": scorers, **(placement or {})}, **policy)
    explained = explain_nodes(FilterResult(nodes, asked or want()))
    return [node.score for node in sorted(explained, key=lambda node: node.node_id)]


def test_headroom_is_the_weighted_share_that_would_be_left():
    node = machine(1, cpu=1000, used=Size(memory=1000, cpu=400, disk=5000))
    asked = want(cpu=400)  # leaves 0.8 of the memory, 0.2 of the cpu and 0.4 of the disk

    assert scores({"headroom": 1}, node, asked=asked) == [0.57]
    assert scores({"pack": 1}, node, asked=asked) == [0.43]
    weights = {"resource_weights": {"memory": 3, "cpu": 1, "disk": 0}}
    assert scores({"headroom": 1}, node, asked=asked, placement=weights) == [0.65]


@pytest.mark.parametrize(
    ("node", "headroom", "pack"),
    [
        (machine(1), 0.915, 0.085),
        (machine(1, overallocate=Size(memory=100)), 0.94, 0.06),
        (machine(1, overallocate=UNCHECKED_MEMORY, used=Size(4000)), 0.715, 0.285),
        (machine(1, overallocate=UNCHECKED_MEMORY, used=Size(29_000)), -0.535, 1),
        (machine(1, memory=None, disk=None, used=Size(29_000)), 1, 0),
        (machine(1, cpu=0), 0.765, 0.235),
    ],
    ids=["no cpu size", "overallocated", "unchecked", "past its size", "no sizes", "limit of 0"],
)
def test_headroom_and_pack_where_a_limit_is_unusual(node, headroom, pack):
    assert scores({"headroom": 1}, node) == [headroom]
    assert scores({"pack": 1}, node) == [pack]


def test_headroom_counts_what_an_unlimited_server_is_charged():
    charged = {"unlimited_server": {"cpu": 500, "disk": 4000}}
    node = machine(1, cpu=1000)
    assert scores({"headroom": 1}, node, asked=want(disk=0), defaults=charged) == [0.735]


def test_load_is_the_weighted_mean_of_what_was_reported():
    machines = [
        machine(1, health=health(cpu=10, memory=50)),
        machine(2, health=health(network=30)),
        machine(3),
        machine(4, health=health(cpu=250)),
    ]
    assert scores({"load": 1}, *machines) == [0.7, 0.7, 0.5, 0]
    weights = {"load_weights": {"cpu": 3}}
    assert scores({"load": 1}, *machines, placement=weights) == [0.8, 0.7, 0.5, 0]


def test_cost_is_measured_against_the_cheapest_candidate():
    machines = [machine(1), machine(2), machine(3), machine(4, memory=1), machine(5)]
    costs = {1: {"cost": 2}, 2: {"cost": 8}, 4: {"cost": 1}, 5: {"cost": 1, "priority": -1}}
    assert scores({"cost": 1}, *machines, nodes=costs)[:4] == [1, 0.25, 0, None]
    assert scores({"cost": 1}, *machines[:3], nodes=costs | {1: {"cost": 0}}) == [1, 0, 0]
    assert scores({"cost": 1}, *machines[:2]) == [0, 0]


def test_weight():
    weights = {1: {"weight": -100}, 3: {"weight": 50}, 4: {"weight": 100}}
    assert scores({"weight": 1}, *map(machine, range(1, 5)), nodes=weights) == [0, 0.5, 0.75, 1]


def test_failures():
    machines = (machine(n + 1, health=health(failures=n)) for n in range(4))
    assert scores({"failures": 1}, *machines) == [1, 0.5, 0.333333333, 0.25]


def test_egg_locality():
    machines = machine(1, eggs=frozenset({3, 5})), machine(2, eggs=frozenset({4})), machine(3)
    assert scores({"egg_locality": 1}, *machines, asked=want(egg=5)) == [1, 0, 0]
    assert scores({"egg_locality": 1}, *machines) == [0, 0, 0]


def test_the_score_is_the_scorers_weighted_mean():
    scorers = {"headroom": 3, "weight": 1, "cost": 0}
    assert scores(scorers, machine(1)) == [0.81125]  # (3 x 0.915 + 0.5) / 4


def test_a_tie_goes_to_the_least_committed_memory_and_then_the_lowest_id():
    machines = machine(1, used=Size(2)), machine(3, used=Size(1)), machine(2, used=Size(1))
    assert chosen(fleet(*machines, placement={"scorers": {"weight": 1}}), want()) == 2


def test_a_difference_past_nine_decimals_is_a_tie():
    nudged = {"placement": {"scorers": {"weight": 1}}}
    assert chosen(fleet(machine(1), machine(2), nodes={2: {"weight": 1e-8}}, **nudged), want()) == 1
    assert chosen(fleet(machine(1), machine(2), nodes={2: {"weight": 1e-6}}, **nudged), want()) == 2


@pytest.mark.parametrize("count", range(2, 20))
def test_equal_nodes_tie_even_on_a_score_that_is_an_exact_half(count):
    used = Size(memory=12288, cpu=50, disk=90112)
    alike = [machine(n, 32768, 6400, 245760, used=used) for n in range(1, count + 1)]
    asked = want(memory=1024, cpu=25, disk=51200)
    assert scores({"headroom": 1}, *alike, asked=asked) == [0.593867188] * count  # 0.5938671875
    assert chosen(fleet(*alike), asked) == 1

"""The order of the preferences, and the draw among what they leave."""

from collections import Counter
from random import Random

import pytest

from app.placement.rules import Rule, RuleBook, RuleKind
from app.placement.sizes import Size
from tests.support.fleets import chosen, fleet, health, machine, want


def test_each_preference_outranks_the_next_and_gives_way_when_its_nodes_are_full():
    """Node 1 lacks only the last merit, node 2 only the one before it, and so on."""
    rules = [
        Rule("near", RuleKind.NODE, frozenset("a"), dict.fromkeys([1, 2, 3, 4, 6, 7], 1), False),
        Rule("apart", RuleKind.SEPARATE, frozenset("ab"), strict=False),
    ]
    bounds = RuleBook(rules).constraints("a", {"b": 4})
    policy = {
        "defaults": {"labels": ["fast"], "priority": 1},
        "nodes": {2: {"priority": 0}, 3: {"labels": []}},
    }
    # The emptier a node, the later its turn must come: the score alone would reverse the order.
    left = {n: machine(n, used=Size(8000 - 1000 * n)) for n in range(1, 6)}
    left[6] = machine(6, used=Size(100), health=health(cpu=80))
    left[7] = machine(7, used=Size(200), health=health(failures=3))

    turns = []
    while node_id := chosen(fleet(*left.values(), **policy), want(prefer_labels=["fast"]), bounds):
        turns.append(left.pop(node_id).id)

    assert turns == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("reported", "policy", "demoted"),
    [
        (health(cpu=79.9, memory=89.9, disk=79.9, network=89.9, failures=2), {}, False),
        (health(cpu=80), {}, True),
        (health(memory=90), {}, True),
        (health(disk=80), {}, True),
        (health(network=90), {}, True),
        (health(cpu=90), {"nodes": {1: {"max_load": {"cpu": 95}}}}, False),
        (health(failures=3), {}, True),
        (health(failures=1), {"placement": {"circuit": {"failures": 1}}}, True),
        (health(failures=9), {"placement": {"circuit": {"failures": 0}}}, False),
    ],
)
def test_what_demotes_a_node(reported, policy, demoted):
    nodes = fleet(machine(1, health=reported), machine(2, used=Size(5000)), **policy)
    assert chosen(nodes, want()) == (2 if demoted else 1)


def shares(pick, top, weights=(60, -60, -100, -100), draws=1000):
    """The default weights score 0.8, 0.2, 0 and 0."""
    nodes = fleet(
        *map(machine, range(1, len(weights) + 1)),
        nodes={n: {"weight": weight} for n, weight in enumerate(weights, 1)},
        placement={"scorers": {"weight": 1}, "pick": pick, "top": top},
    )
    random = Random(1)
    counts = Counter(chosen(nodes, want(), random=random) for _ in range(draws))
    return {node_id: count / draws for node_id, count in counts.items()}


def test_best_never_draws_and_neither_does_a_top_of_one():
    for pick, top in [("best", 3), ("uniform", 1), ("weighted", 1)]:
        assert shares(pick, top, draws=30) == {1: 1}


def test_uniform_draws_evenly_among_the_top():
    assert shares("uniform", 3) == pytest.approx({1: 1 / 3, 2: 1 / 3, 3: 1 / 3}, abs=0.05)


def test_weighted_follows_the_score_and_leaves_a_score_of_0_a_chance():
    assert shares("weighted", 3) == pytest.approx({1: 0.79, 2: 0.2, 3: 0.01}, abs=0.04)
    assert shares("weighted", 9, (-100, -100), 300) == pytest.approx({1: 0.5, 2: 0.5}, abs=0.1)


def test_a_draw_stays_inside_the_highest_tier():
    nodes = fleet(
        *map(machine, (1, 2, 3)),
        nodes={1: {"priority": -1}},
        placement={"pick": "uniform", "top": 3},
    )
    random = Random(1)
    assert {chosen(nodes, want(), random=random) for _ in range(50)} == {2, 3}

"""Which nodes of a fleet suit a request's labels."""

from itertools import compress

import pytest

from app.placement.node import Node
from tests.support.fleets import fleet, machine


def suiting(nodes, *labels):
    return [node.id for node in compress(nodes, nodes.suiting(frozenset(labels)))]


@pytest.mark.parametrize(
    ("labels", "node_ids"),
    [
        ((), [1, 2, 3]),
        (("ssd",), [2, 3, 4]),
        (("ssd", "gpu"), []),
        (("node:3",), [3]),
        (("node:4",), [4]),
    ],
)
def test_nodes_with_the_same_labels_still_differ_by_only_for_and_by_pins(labels, node_ids):
    alike = (machine(node_id, tags=("ssd",)) for node_id in (2, 3, 4))

    nodes = fleet(machine(1), *alike, nodes={"4": {"only_for": ["ssd"]}})

    assert suiting(nodes, *labels) == node_ids


def test_a_node_that_gains_a_label_suits_it_only_in_the_new_fleet():
    before = fleet(machine(1), machine(2))
    assert suiting(before, "ssd") == []

    after = before.replacing(Node.of(machine(2, tags=("ssd",)), before.get(2).policy))

    assert (suiting(before, "ssd"), suiting(after, "ssd")) == ([], [2])

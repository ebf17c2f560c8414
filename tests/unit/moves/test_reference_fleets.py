"""Forty fleets whose optimum another solver has proven."""

import pytest

from app.errors import NoCapacity
from tests.support.layouts import Box, Scene, Server
from tests.support.shared import reference


@pytest.mark.parametrize("index", range(40))
def test_the_plan_has_the_fewest_moves_and_each_fits_when_it_is_made(index):
    case = reference("moves/cases.json")[index]
    boxes = [Box(node["memory"], node["cpu"]) for node in case["nodes"]]
    servers = [
        Server(node_id, *size)
        for node_id, node in enumerate(case["nodes"], 1)
        for size in node["servers"]
    ]
    scene = Scene(boxes, servers)
    if case["fewest_moves"] is None:
        with pytest.raises(NoCapacity, match="No moves can meet"):
            scene.empty(case["empty_node"] + 1)
        return
    wanted = case.get("make_room")
    solution = scene.make_room(*wanted) if wanted else scene.empty(case["empty_node"] + 1)
    assert (len(solution.steps), solution.proven_fewest) == (case["fewest_moves"], True)

    homes = {number: server.node for number, server in enumerate(servers, 1)}

    def free(node_id):
        there = [servers[number - 1] for number, home in homes.items() if home == node_id]
        box = boxes[node_id - 1]
        return box.memory - sum(s.memory for s in there), box.cpu - sum(s.cpu for s in there)

    for step in solution.steps:
        assert homes[step.mover.id] == servers[step.mover.id - 1].node != step.to_node_id
        homes[step.mover.id] = step.to_node_id
        assert min(free(step.to_node_id)) >= 0
    if wanted:
        memory, cpu = free(solution.host_id)
        assert memory >= wanted[0]
        assert cpu >= wanted[1]
    else:
        assert case["empty_node"] + 1 not in homes.values()

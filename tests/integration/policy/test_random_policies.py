"""Roost can sell under any policy that it accepts."""

import pytest
from hypothesis import assume
from hypothesis import strategies as st

from tests.support.client import ok, refusal
from tests.support.fuzzing import fuzz
from tests.support.random_policies import is_valid, policies


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_roost_sells_under_any_policy_that_it_accepts(panel, start):
    for memory in (4096, 0, 2**40):
        panel.add_server(panel.add_node(memory=memory, cpu=400, ports=3), memory=0, disk=0)
    api = start()
    ok(api.admin.put("/v1/admin/nodes/1/load", json={"cpu": 85, "disk": 0}))
    granted = []

    @fuzz(15, shrink=False, document=policies, amount=st.sampled_from([0, 100]))
    def sell(document, amount):
        assume(is_valid(document))
        assert api.policy(**document) == document
        location = next(
            each["location_id"]
            for each in ok(api.admin.get("/v1/admin/capacity"))["locations"]
            if each["node_count"]
        )
        wanted = {"location": location, "memory": 1024, "cpu": amount, "disk": amount, "egg": 1}

        fits = api.availability(**wanted)["fits"]
        explained = ok(api.admin.post("/v1/admin/explain", json=wanted))
        answer = api.reserve(**wanted)

        assert (explained["node_id"] is not None) == fits
        if not answer.is_success:
            assert refusal(answer) == (409, "too_many_holds" if fits else "no_capacity")
            return
        hold = answer.json()
        [node] = [node for node in api.nodes(location) if node["node_id"] == hold["node_id"]]
        assert fits
        for resource, limit in node["total"].items():
            if limit is not None and node["reserved"][resource]:
                assert node["allocated"][resource] + node["reserved"][resource] <= limit
        granted.append(ok(api.cancel(hold)))

    sell()
    assert granted

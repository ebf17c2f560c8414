"""Reading and replacing the policy over HTTP."""

from functools import partial

from tests.integration.policy.calls import choice
from tests.support.client import at_once, invalid_fields, limited_by, ok, refusal


def stored(api):
    response = api.admin.get("/v1/admin/policy")
    return ok(response), response.headers["ETag"]


def test_versions_keep_two_editors_from_overwriting_each_other(panel, start):
    panel.add_node()
    first, second = start(), start()
    document, empty = stored(first)
    assert document == {}

    saved = first.try_policy({"defaults": {"max_servers": 5}}, **{"If-Match": empty})
    late = second.try_policy({"defaults": {"drain": True}}, **{"If-Match": empty})

    assert refusal(late) == (412, "policy_changed")
    assert stored(second) == ({"defaults": {"max_servers": 5}}, saved.headers["ETag"])
    assert refusal(first.try_policy({}, **{"If-Match": "nonsense"})) == (412, "policy_changed")
    assert len(first.events(type="policy.changed")) == 1

    ok(first.try_policy({}, **{"If-Match": f'"99", W/{stored(first)[1]}'}))
    ok(first.try_policy([], **{"If-Match": "*"}))
    document, tag = stored(first)
    assert document == {}

    edits = [partial(api.try_policy, {}, **{"If-Match": tag}) for api in (first, second) * 3]
    assert sorted(answer.status_code for answer in at_once(edits)) == [200] + [412] * 5


def test_a_change_applies_to_the_next_request_on_another_replica(panel, start):
    panel.add_node(memory=16384), panel.add_node(memory=4096)
    first, second = start(), start()
    assert second.hold()["node_id"] == 1

    first.policy(placement={"scorers": {"pack": 1}})
    assert second.hold()["node_id"] == 2
    first.policy(nodes={"1": {"drain": True}})
    assert second.availability()["max_memory"] == 3072
    first.policy(defaults={"max_servers": 1})
    assert limited_by(second.reserve()) == ["max_servers"]
    first.policy()
    assert choice(second) == 1


def test_keys_are_layered_by_default_location_and_node(panel, start):
    eu, us = panel.add_location("eu"), panel.add_location("us")
    for location in (eu, eu, us, us):
        panel.add_node(memory=10_000, disk=100_000, location=location)
    api = start()

    api.policy(
        defaults={"reserve": {"memory": 1000, "disk": 1000}, "labels": ["a", "b"]},
        placement={"scorers": {"weight": 100, "headroom": 1}, "resource_weights": {"disk": 0}},
        locations={
            "1": {"reserve": {"memory": 2000}, "labels": ["c"]},
            "US": {"cpu_threads": 4, "placement": {"scorers": {"pack": 1}}},
        },
        nodes={"2": {"reserve": {"disk": "auto"}, "labels": []}, "3": {"weight": 100}},
    )

    assert [(n["total"], n["labels"]) for n in api.nodes("eu") + api.nodes("us")[:1]] == [
        ({"memory": 8000, "cpu": None, "disk": 99_000}, ["c"]),
        ({"memory": 8000, "cpu": None, "disk": 79_520}, []),
        ({"memory": 9000, "cpu": 400, "disk": 99_000}, ["a", "b"]),
    ]
    panel.add_server(panel.nodes[3], memory=1, disk=90_000)
    panel.add_server(panel.nodes[4], memory=100, disk=1)
    api.sync()
    # `weight` was replaced along with its table, and disk still counts for nothing.
    assert (choice(api, location="eu"), choice(api, location="us")) == (1, 4)


MISSPELT = [
    ({"default": {}}, "default", "defaults"),
    ({"defaults": {"max_server": 1}}, "defaults.max_server", "max_servers"),
    ({"nodes": {"1": {"reserve": {"memroy": 1}}}}, "nodes.1.reserve.memroy", "memory"),
    ({"locations": {"eu": {"placement": {"pik": "best"}}}}, "locations.eu.placement.pik", "pick"),
    ({"placement": {"scorers": {"headrom": 1}}}, "placement.scorers.headrom", "headroom"),
    ({"eggs": {"5": {"ports": {"adjacant": True}}}}, "eggs.5.ports.adjacant", "adjacent"),
    ({"alerts": {"warn_percent": 1}}, "alerts.warn_percent", "warning_percent"),
]
INVALID = [
    ("defaults.weight", 101),
    ("defaults.cost", -1),
    ("defaults.cpu_threads", 0),
    ("defaults.cpu_overallocate", -2),
    ("defaults.max_servers", True),
    ("defaults.reserve", 2048),
    ("defaults.reserve.memory", "lots"),
    ("defaults.labels", "nvme"),
    ("defaults.max_load.cpu", "NaN"),
    ("nodes.first", {}),
    ("nodes.1.placement", {}),
    ("placement.pick", "random"),
    ("placement.top", 0),
    ("placement.scorers", {}),
    ("placement.scorers", {"pack": 0}),
    ("placement.scorers.pack", -1),
    ("placement.resource_weights", {"memory": 0, "cpu": 0, "disk": 0}),
    ("placement.circuit.window_seconds", 0),
    ("plugins.absent", {}),
    ("max_pending_percent", 101),
]


def nested(key, value):
    for step in reversed(key.split(".")):
        value = {step: value}
    return value


def test_an_invalid_policy_is_refused_whole_and_by_key(panel, start):
    panel.add_node()
    api = start()
    api.policy(defaults={"max_servers": 5})
    before = stored(api)

    for document, key, nearest in MISSPELT:
        answer = api.try_policy({"max_pending_per_customer": 1, **document})
        assert invalid_fields(answer) == [key]
        assert f"did you mean {nearest}?" in answer.json()["errors"][0]["reason"]
    for key, value in INVALID:
        assert invalid_fields(api.try_policy(nested(key, value))) == [key]
    assert invalid_fields(api.try_policy(nested("placement.filters", ["absent"]))) == [
        "placement.filters.0"
    ]
    only_when_layered = {
        **nested("placement.resource_weights", {"cpu": 0, "disk": 0}),
        **nested("locations.eu.placement.resource_weights", {"memory": 0}),
    }
    assert invalid_fields(api.try_policy(only_when_layered)) == [
        "locations.eu.placement.resource_weights"
    ]

    assert stored(api) == before

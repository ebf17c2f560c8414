"""Saying why: before a sale with explain, and afterwards with the stored decision."""

from random import Random

from tests.integration.policy.calls import by_node, choice, decision, explain, report_load, rule
from tests.support.client import ok, order, refusal


def test_every_node_gets_its_reasons_with_numbers(panel, start, database):
    panel.add_server(panel.add_node(memory=2048, disk=1500), memory=1536)
    panel.add_node(ports=0)
    panel.add_node(maintenance_mode=True, public=False)
    panel.add_server(panel.add_node(), external_id="twin")
    for _ in range(5):
        panel.add_node(memory=10_240, disk=10_240)
    api = start()
    api.policy(
        defaults={"labels": ["nvme"], "weight": 50},
        nodes={
            "4": {"max_servers": 1},
            "5": {"labels": []},
            "7": {"priority": -1},
            "8": {"weight": 0},
        },
        placement={"scorers": {"headroom": 3, "weight": 1}},
    )
    report_load(api, 6, cpu=91.5)
    rule(api, "twins", "separate", ["twin", "new"])
    events = api.events()

    explained = explain(api, labels=["nvme"], external_id="new")

    nodes = by_node(explained)
    assert {k: [(r["code"], r["figures"]) for r in n["reasons"]] for k, n in nodes.items()} == {
        1: [
            ("memory", {"wanted": 1024, "available": 512}),
            ("disk", {"wanted": 1024, "available": 476}),
        ],
        2: [("ports", {"wanted": 1, "available": 0})],
        3: [("private", {}), ("maintenance", {})],
        4: [("max_servers", {"count": 1, "limit": 1}), ("rules", {"rules": ["twins"]})],
        5: [("labels", {"missing": ["nvme"]})],
        6: [("max_load", {"resource": "cpu", "load": 91.5, "limit": 80})],
        7: [("priority", {"priority": -1})],
        8: [],
        9: [],
    }
    assert explained["node_id"] == 9
    assert [key for key, node in nodes.items() if node["eligible"]] == [9, 8, 7, 6]
    assert (nodes[9]["score"], nodes[1]["score"]) == (0.87375, None)
    assert nodes[9]["scorers"] == {
        "headroom": {"value": 0.915, "share": 0.75, "part": 0.68625},
        "weight": {"value": 0.75, "share": 0.25, "part": 0.1875},
    }
    assert choice(api, memory=10**6) is None
    assert (api.reservations(), api.events()) == ([], events)
    nowhere = api.admin.post("/v1/admin/explain", json=order(location="mars"))
    assert refusal(nowhere) == (404, "location_not_found")


def test_a_hold_keeps_its_decision_until_it_is_placed_again(panel, start):
    for memory in (10_240, 5120, 512):
        panel.add_node(memory=memory, disk=10_240)
    panel.add_location("empty")
    api = start()
    assert explain(api, location="empty")["nodes"] == []

    hold = api.hold()
    api.policy(placement={"scorers": {"weight": 1}})
    ok(api.confirm(hold, external_id="1"))

    made = decision(api, hold)
    assert (made["node_id"], made["score"], made["scorers"]) == (1, 0.915, {"headroom": 0.915})
    assert [(each["node_id"], each["score"]) for each in made["candidates"]] == [
        (1, 0.915),
        (2, 0.865),
    ]
    assert (made["eligible"], made["turned_away"]) == (2, {"memory": 1})
    assert "decision" not in api.get(hold)

    ok(api.move(hold))
    remade = decision(api, hold)
    assert (remade["node_id"], remade["scorers"]) == (2, {"weight": 0.5})


def test_holds_are_drawn_but_explain_names_the_first(panel, start, monkeypatch):
    monkeypatch.setattr("app.reservations.unit_of_work._CHANCE", Random(1))
    for _ in range(3):
        panel.add_node()
    api = start()
    api.policy(
        nodes={"2": {"weight": 10}, "3": {"weight": 20}},
        placement={"scorers": {"weight": 1}, "pick": "uniform", "top": 2},
    )

    assert {choice(api) for _ in range(10)} == {3}
    assert {api.hold()["node_id"] for _ in range(10)} == {2, 3}

"""Edits of a hold's location, egg, labels and customer."""

import pytest

from tests.support.client import invalid_fields, limited_by, ok, refusal


@pytest.fixture
def nodes(panel):
    eu, us = panel.add_location("eu"), panel.add_location("us")
    return [panel.add_node(location=where, memory=4096) for where in (eu, eu, us)]


@pytest.fixture
def api(nodes, start):
    return start()


def test_a_cart_changes_its_region_wholly_or_not_at_all(api, nodes):
    hold = api.hold(memory=2048, customer="ann")

    assert limited_by(api.edit(hold, location="us", memory=8192, customer="bob")) == ["memory"]
    unknown = api.edit(hold, location="mars", memory=1024)
    assert refusal(unknown) == (404, "location_not_found")
    assert unknown.json()["errors"][0]["field"] == "location"
    assert api.get(hold) == hold == ok(api.edit(hold, location="EU"))

    moved = ok(api.edit(hold, location="us", memory=4096, customer="bob"))

    assert (moved["node_id"], moved["customer"], moved["at_risk"]) == (nodes[2].id, "bob", None)
    assert moved["expires_at"] == hold["expires_at"]
    assert [each["reserved"]["memory"] for each in api.nodes() + api.nodes("us")] == [0, 0, 4096]


def test_a_new_egg_replaces_what_the_old_one_added_and_keeps_what_was_asked_for(api, nodes):
    plain, fast, _ = nodes
    api.policy(
        nodes={str(plain.id): {"labels": ["ssd"]}, str(fast.id): {"labels": ["ssd", "fast"]}},
        eggs={"2": {"labels": ["ssd", "fast"], "ports": {"count": 3}}},
    )
    hold = api.hold(labels=["ssd"], ports={"adjacent": True})
    assert hold["node_id"] == plain.id

    second = ok(api.edit(hold, egg=2))
    third = ok(api.edit(hold, egg=3, prefer_labels=["quiet"]))

    assert (second["node_id"], second["labels"]) == (fast.id, ["fast", "ssd"])
    assert (second["ports"]["count"], len(second["allocations"])) == (3, 3)
    assert (third["labels"], third["prefer_labels"]) == (["ssd"], ["quiet"])
    assert third["allocations"] == second["allocations"][:1]
    assert third["ports"] == hold["ports"] == ok(api.edit(hold, ports=hold["ports"]))["ports"]
    assert limited_by(api.edit(hold, labels=["gpu"])) == ["labels"]
    assert ok(api.edit(hold, labels=[]))["labels"] == []


def test_an_edit_cannot_pass_a_customers_cap_or_place_an_upgrade(api, panel, nodes):
    server = panel.add_server(nodes[0], memory=1024)
    api.sync()
    api.policy(max_pending_per_customer=1)
    api.hold(customer="ann")
    abroad, upgrade = (
        api.hold(customer="ann", location="us"),
        ok(api.upgrade(server, memory=2048), 201),
    )

    for refused in (api.edit(abroad, location="eu"), api.edit(upgrade, customer="ann")):
        assert refusal(refused) == (409, "too_many_holds")
    assert invalid_fields(api.edit(upgrade, location="us", egg=2)) == ["location", "egg"]
    assert (api.get(abroad), api.get(upgrade)) == (abroad, upgrade)
    assert ok(api.edit(upgrade, customer="bob"))["customer"] == "bob"

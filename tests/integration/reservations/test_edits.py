"""Changing a hold: `PATCH`, `exclude` and `move`."""

from functools import partial

import pytest

from tests.support.client import at_once, invalid_fields, limited_by, ok, ports_of, refusal


@pytest.fixture
def node(panel):
    return panel.add_node(memory=8192)


@pytest.fixture
def api(node, start):
    return start()


def test_a_buyer_never_competes_with_their_own_hold(api, node):
    hold = api.hold(memory=6144, ports={"count": 20}, customer="c", metadata={"cart": 9})

    assert api.availability()["max_memory"] == 0
    mine = api.availability(memory=8192, exclude=hold["id"])
    assert (mine["max_memory"], mine["fits"], mine["remaining"]) == (8192, True, 1)
    assert api.availability()["max_memory"] == 0, "looking frees nothing"

    assert ok(api.edit(hold, memory=8192)) == {**hold, "memory": 8192}
    assert api.memory_on(node) == (0, 8192)
    assert api.history(hold) == ["created", "changed"]


def test_excluding_a_hold_that_takes_nothing_here_frees_nothing(api, panel, database):
    panel.add_node(location=panel.add_location("us"))
    api.sync()
    api.paid_hold(memory=2048)
    cancelled = ok(api.cancel(api.hold()))
    abroad, lapsed = api.hold(location="us"), api.hold(ttl_seconds=60)
    database.pass_time(61)

    for hold in (cancelled, abroad, lapsed):
        assert api.availability(exclude=hold["id"])["max_memory"] == 6144
    order = {"location": "eu", "memory": 1, "disk": 1}
    theirs = ok(api.admin.post("/v1/reservations", json=order), 201)
    for unknown in (theirs["id"], "res_0"):
        assert refusal(api.try_availability(exclude=unknown)) == (404, "reservation_not_found")
    assert refusal(api.edit(theirs, memory=2)) == (404, "reservation_not_found")


def test_a_refused_edit_leaves_the_old_hold_standing(api, node):
    hold = api.hold(memory=4096, external_id="1", metadata={"a": 1})
    before = api.node(node)
    also = {"external_id": "2", "metadata": {"b": 2}}

    assert limited_by(api.edit(hold, memory=8193, **also)) == ["memory"]
    assert limited_by(api.edit(hold, memory=1, ports={"count": 21}, **also)) == ["ports"]
    assert invalid_fields(api.edit(hold, memory=0)) == ["memory"]
    assert invalid_fields(api.edit(hold, ports={"count": 101})) == ["ports.count"]
    assert invalid_fields(api.edit(hold, node_id=1)) == ["node_id"]

    assert api.get(hold) == ok(api.edit(hold)) == hold
    assert (api.node(node), api.history(hold)) == (before, ["created"])
    assert ok(api.edit(hold, **also)) == {**hold, **also}
    assert api.hold(external_id="1")["external_id"] == "1"


def test_an_edit_stays_on_its_node_and_ports_until_it_outgrows_them(api, panel, node):
    first, hold = api.hold(), api.paid_hold(ports={"count": 2})
    ok(api.cancel(first))
    roomy = panel.add_node(memory=65536)
    api.sync()

    grown = ok(api.edit(hold, memory=8192, ports={"count": 3}))
    assert (grown["node_id"], grown["allocations"][:2]) == (node.id, hold["allocations"])

    moved = ok(api.edit(hold, memory=8193))
    assert (moved["node_id"], moved["status"]) == (roomy.id, "confirmed")
    assert [panel.allocations[port["id"]].node_id for port in moved["allocations"]] == [
        roomy.id
    ] * 3
    assert (api.memory_on(node), api.memory_on(roomy)) == ((0, 0), (0, 8193))
    assert api.node(node)["free_ports"] == 20


def test_shrinking_passes_on_an_overfull_node_in_maintenance_during_an_outage(
    api, panel, node, database
):
    hold = api.hold(memory=4096, ports={"count": 3})
    panel.add_server(node, memory=8192)
    node.maintenance_mode = True
    api.sync()
    database.age_mirror(7200)

    smaller = ok(api.edit(hold, memory=2048, ports={"count": 2}))

    assert (smaller["memory"], smaller["allocations"]) == (2048, hold["allocations"][:2])
    assert refusal(api.edit(hold, memory=2049)) == (503, "panel_unavailable")


def test_giving_up_ports_is_shrinking_whatever_their_terms_were(api, node):
    ranges = ["25570-25574", "25575-25579"]
    edits = [
        ({"count": 3, "adjacent": True}, {"count": 1}),
        ({"ranges": ranges, "per_range": True}, {"ranges": ranges[:1], "per_range": True}),
    ]
    holds = [api.hold(ports=before) for before, _ in edits]
    node.maintenance_mode = True
    api.sync()

    for hold, (_, after) in zip(holds, edits, strict=True):
        assert ok(api.edit(hold, ports=after))["allocations"] == hold["allocations"][:1]


def test_an_amount_of_zero_is_not_a_shrink_where_unlimited_is_charged(api):
    api.policy(defaults={"cpu_threads": 4, "unlimited_server": {"cpu": 300}})
    hold, neighbour = api.hold(cpu=100), api.hold(cpu=200)

    assert limited_by(api.edit(hold, cpu=0)) == ["cpu"]
    ok(api.cancel(neighbour))
    ok(api.edit(hold, cpu=0))
    assert api.availability(cpu=1)["max_cpu"] == 100


def test_an_edit_can_take_a_dedicated_ip_and_give_it_up(api, node):
    hold, neighbour = api.hold(), api.hold()
    assert limited_by(api.edit(hold, ports={"dedicated_ip": True})) == ["ports"]
    ok(api.cancel(neighbour))

    assert ports_of(ok(api.edit(hold, ports={"dedicated_ip": True}))) == ports_of(hold)
    assert api.node(node)["free_ports"] == 0
    assert ports_of(ok(api.edit(hold, ports={}))) == ports_of(hold)
    assert api.node(node)["free_ports"] == 19


def test_naming_a_server_that_came_first_fulfils_the_hold(api, panel, node):
    hold = api.hold(memory=2048)
    server = panel.add_server(node, memory=2048, external_id="late-id")
    api.sync()

    named = ok(api.edit(hold, external_id="late-id"))

    assert (named["status"], named["server_id"]) == ("fulfilled", server.id)
    assert api.memory_on(node) == (2048, 0)
    assert refusal(api.edit(hold, memory=1)) == refusal(api.move(hold)) == (409, "invalid_state")


def test_edits_that_race_on_two_replicas_share_the_room_that_is_left(api, start, node):
    holds, apis = [api.hold(memory=1024) for _ in range(6)], [api, start()] * 3

    answers = at_once([partial(a.edit, h, memory=2048) for a, h in zip(apis, holds, strict=True)])

    assert sorted(answer.status_code for answer in answers) == [200] * 2 + [409] * 4
    assert api.memory_on(node) == (0, 8192)


def test_move_goes_to_another_node_of_the_location_or_nowhere(api, panel, node):
    hold = api.hold(memory=4096, ports={"count": 2, "adjacent": True})
    panel.add_node(location=panel.add_location("us"))
    other = panel.add_node(memory=4096, ports=[1, 3])
    api.sync()
    assert limited_by(api.move(hold)) == ["ports"]
    assert api.get(hold) == hold

    panel.add_ports(other, [4])
    api.sync()
    moved = ok(api.move(hold, failed=True))

    assert (moved["node_id"], ports_of(moved)) == (other.id, [3, 4])
    assert (moved["status"], moved["expires_at"]) == ("pending", hold["expires_at"])
    assert (api.memory_on(node), api.memory_on(other)) == ((0, 0), (0, 4096))
    assert ok(api.move(hold)) == hold
    moves = [event["data"] for event in api.events(type="reservation.moved")]
    assert [(move["from_node_id"], move["failed"]) for move in moves] == [
        (node.id, True),
        (other.id, False),
    ]


def test_move_rescues_a_hold_from_a_node_that_staff_overfilled(api, panel, node):
    """Pterodactyl 3732"""
    hold = api.paid_hold(memory=4096)
    panel.add_server(node, memory=6144)
    api.sync()
    assert api.node(node)["available"]["memory"] == api.availability()["max_memory"] == 0
    assert api.get(hold)["at_risk"] == "node_overfull"

    other = panel.add_node()
    api.sync()
    rescued = ok(api.move(hold))

    assert (rescued["node_id"], rescued["at_risk"]) == (other.id, None)
    assert api.node(node)["available"]["memory"] == 2048


def test_move_brings_a_hold_home_when_its_node_has_left_the_location(api, panel, node):
    hold = api.hold()
    home, us = panel.add_node(), panel.add_location("us")
    node.location_id = us.id
    api.sync()
    assert (api.get(hold)["at_risk"], api.memory_on(node, "us")) == ("node_moved", (0, 1024))

    moved = ok(api.move(hold))

    assert (moved["location_id"], moved["node_id"], moved["at_risk"]) == ("1", home.id, None)
    assert api.memory_on(node, "us") == (0, 0)

"""Asking for a plan: its goals, what its targets must pass, and what is refused."""

import asyncio
import subprocess
import sys

import pytest

from app.demo.panel import Wings
from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.moves.planning.planner import TimeLimit
from app.moves.service import MoveService
from app.settings import Settings
from tests.support import seams
from tests.support.client import at_once, bearer, invalid_fields, limited_by, ok, ports_of, refusal
from tests.support.database import with_database
from tests.support.moves import PLANS, cancel, carry_out, plan, read, room, routes, try_plan
from tests.support.orders import build
from tests.support.replica import eventually


def test_a_dry_run_shows_the_moves_and_holds_nothing(panel, chain, start, database):
    api = start()
    viewer = bearer(
        with_database(database, lambda db: Keyring(db, Settings()).create(Role.VIEWER, "v"))
    )
    goal = {"empty_node": chain.a.id}
    preview = ok(api.anyone.post(PLANS, json=goal | {"dry_run": True}, headers=viewer))

    assert routes(preview) == [(chain.small.id, chain.c.id), (chain.big.id, chain.b.id)]
    assert [move["status"] for move in preview["moves"]] == ["ready", "waiting"]
    assert (preview["id"], preview["proven_fewest"]) == (None, True)
    assert (
        preview["moves"][0]["panel_url"]
        == f"{panel.url}/admin/servers/view/{chain.small.id}/manage"
    )
    assert "does not start it again" in preview["warnings"][0]
    assert refusal(api.anyone.post(PLANS, json=goal, headers=viewer)) == (403, "forbidden")
    assert refusal(api.store.post(PLANS, json=goal | {"dry_run": True})) == (403, "forbidden")
    assert database.sql("SELECT FROM claims") == ok(api.admin.get(PLANS))["items"] == []


def test_what_cannot_be_planned_is_said_and_holds_nothing(panel, chain, start, database, replicas):
    api = start()
    assert refusal(try_plan(api, empty_node=99)) == (404, "node_not_found")
    assert refusal(try_plan(api, upgrade={"server_id": 99, "memory": 1})) == (
        404,
        "server_not_found",
    )
    assert refusal(try_plan(api, make_room=room(1, location="nope"))) == (404, "location_not_found")
    assert refusal(api.admin.get(f"{PLANS}/mp_%00")) == (404, "move_plan_not_found")
    assert refusal(api.admin.post(f"{PLANS}/mp_1/cancel")) == (404, "move_plan_not_found")
    assert invalid_fields(try_plan(api)) == ["empty_node"]
    assert invalid_fields(try_plan(api, empty_node=1, make_room=room(1))) == ["make_room"]
    assert invalid_fields(try_plan(api, empty_node=1, ttl_seconds=0)) == ["ttl_seconds"]

    too_large = try_plan(api, make_room=room(9216))
    assert limited_by(too_large) == ["memory"]
    assert too_large.json()["short"] == {"memory": 1024}
    assert "1024 MiB of memory, on node-2" in too_large.json()["detail"]
    assert limited_by(try_plan(api, make_room=room(1, labels=["gpu"]))) == ["labels"]
    rule = {"kind": "node", "members": ["7"], "nodes": [{"id": chain.c.id}]}
    ok(api.admin.put("/v1/admin/rules/pin", json=rule))
    api.policy(nodes={chain.c.id: {"drain": True}})
    assert limited_by(try_plan(api, make_room=room(1, external_id="7"))) == ["rules"]

    replicas[0].app.state.services.moves.time_limit = TimeLimit(in_all=0)
    assert refusal(try_plan(api, empty_node=chain.a.id)) == (503, "planning_timed_out")
    database.age_mirror(7200)
    assert refusal(try_plan(api, empty_node=chain.a.id)) == (503, "panel_unavailable")
    assert database.sql("SELECT FROM claims") == database.sql("SELECT FROM move_plans") == []


def test_a_goal_that_is_met_has_no_moves(panel, chain, start, database):
    api = start()
    growth = {"server_id": chain.big.id, "memory": 8192}
    for goal in ({"empty_node": chain.c.id}, {"make_room": room(4096)}, {"upgrade": growth}):
        made = plan(api, **goal)
        assert (made["status"], made["moves"], made["proven_fewest"]) == ("done", [], True)
        assert made["goal"] == goal
    assert database.sql("SELECT FROM claims") == []

    first = ok(api.admin.get(PLANS, params={"limit": 2}))
    rest = ok(api.admin.get(PLANS, params={"limit": 2, "cursor": first["next_cursor"]}))
    goals = [next(iter(each["goal"])) for each in (*first["items"], *rest["items"])]
    assert (goals, rest["next_cursor"]) == (["upgrade", "make_room", "empty_node"], None)


def test_a_server_keeps_its_port_numbers_and_what_its_sale_asked_for(panel, start):
    old, plain, fast = (panel.add_node(memory=memory) for memory in (8192, 65536, 16384))
    panel.add_ports(old, 2, ip="198.51.100.1")
    panel.add_ports(fast, 2, ip="198.51.100.2")
    api = start()
    api.policy(nodes={old.id: {"labels": ["ssd"], "priority": 1}, fast.id: {"labels": ["ssd"]}})
    ids = {port.port: port.id for port in panel.allocations_on(old) if port.ip == old.ip}
    pair = panel.add_server(old, allocations=[ids[25570], ids[25567]])
    other = panel.add_server(old, allocations=[ids[25584]])
    panel.add_server(
        plain, allocations=[p.id for p in panel.allocations_on(plain) if p.port == 25570]
    )
    api.sync()
    sale = api.paid_hold("7", labels=["ssd"], ports={"dedicated_ip": True})
    alone = panel.add_server(old, external_id="7", allocations=[sale["allocations"][0]["id"]])
    api.sync()

    made = plan(api, empty_node=old.id)
    moves = {move["server_id"]: move for move in made["moves"]}
    assert ports_of(moves[other.id]) == [25584]
    assert (moves[pair.id]["to_node_id"], len(moves[pair.id]["allocations"])) == (plain.id, 2)
    assert 25567 in ports_of(moves[pair.id])
    assert moves[alone.id]["to_node_id"] == fast.id

    carry_out(panel, api, moves[alone.id])
    own_ip = moves[alone.id]["allocations"][0]["ip"]
    assert api.hold(labels=["ssd"])["allocations"][0]["ip"] != own_ip
    others = [each for each in panel.allocations_on(fast) if each.ip != own_ip]
    assert api.node(fast)["free_ports"] == len(others) - 1


def test_strict_rules_bind_the_moves(panel, start):
    old, roomy, small, tiny = (panel.add_node(memory=m) for m in (8192, 65536, 2048, 1024))
    proxy, game, lobby = (
        panel.add_server(old, external_id=name) for name in ("p1", "game", "lobby")
    )
    panel.add_server(roomy, external_id="p2")
    api = start()
    for name, rule in {
        "apart": {"kind": "separate", "members": ["p1", "p2"]},
        "close": {"kind": "together", "members": ["game", "lobby"]},
        "here": {"kind": "node", "members": ["game"], "nodes": [{"id": old.id}, {"id": small.id}]},
    }.items():
        ok(api.admin.put(f"/v1/admin/rules/{name}", json=rule))

    made = plan(api, empty_node=old.id)
    assert dict(routes(made)) == {proxy.id: tiny.id, game.id: small.id, lobby.id: small.id}
    assert {move["status"] for move in made["moves"]} == {"ready"}
    # Another plan keeps the proxy's rival off the node that the proxy is bound for.
    tiny.memory = 4096
    api.sync()
    assert refusal(try_plan(api, empty_node=roomy.id)) == (409, "no_capacity")


def test_holds_leave_a_node_that_is_emptied(panel, start):
    old, other = panel.add_node(memory=16384), panel.add_node(memory=4096)
    panel.add_server(old, memory=2048)
    api = start()
    paid, extra = api.paid_hold(memory=2048), api.hold(memory=1024)

    assert try_plan(api, empty_node=old.id).json()["short"] == {"memory": 1024}
    assert api.get(paid)["node_id"] == old.id

    api.cancel(extra)
    made = plan(api, empty_node=old.id)
    assert (api.get(paid)["node_id"], api.history(paid)[-1]) == (other.id, "moved")
    assert (len(made["moves"]), api.memory_on(other)) == (1, (0, 4096))
    assert api.node(old)["reasons"] == ["emptying"]
    assert refusal(api.reserve()) == (409, "no_capacity")
    assert [each["id"] for each in api.reservations(status="confirmed")] == [paid["id"]]

    assert cancel(api, made)["status"] == cancel(api, made)["status"] == "cancelled"
    assert api.hold(memory=8192)["node_id"] == old.id


def test_a_hold_that_comes_back_to_an_emptied_node_leaves_it_too(panel, start):
    old, other = panel.add_node(), panel.add_node(memory=1024)
    api = start()
    hold = api.paid_hold()
    failed = build(panel, old, hold, status="install_failed")
    api.sync()
    plan(api, empty_node=old.id)

    panel.delete_server(failed)
    api.sync()

    assert (api.get(hold)["node_id"], api.history(hold)[-2:]) == (other.id, ["reverted", "moved"])


def test_an_upgrade_of_a_server_with_no_memory_limit_is_planned(panel, start):
    full, other = panel.add_node(disk=2048), panel.add_node(disk=4096)
    server = panel.add_server(full, memory=0)
    made = plan(start(), upgrade={"server_id": server.id, "memory": 0, "disk": 4096, "cpu": 0})
    assert routes(made) == [(server.id, other.id)]


def test_an_upgrade_is_fitted_where_it_is_or_elsewhere(panel, start):
    full, other = panel.add_node(memory=8192), panel.add_node(memory=16384)
    growing = panel.add_server(full, memory=4096, disk=9000)
    neighbour = panel.add_server(full, memory=4096, disk=1000)
    api = start()
    here = plan(api, upgrade={"server_id": growing.id, "memory": 8192}, dry_run=True)
    assert routes(here) == [(neighbour.id, other.id)]

    made = plan(api, upgrade={"server_id": growing.id, "memory": 12288})
    assert (routes(made), api.memory_on(other)) == ([(growing.id, other.id)], (0, 12288))
    carry_out(panel, api, *made["moves"])
    assert read(api, made)["status"] == "done"
    assert ok(api.upgrade(growing, memory=12288), 201)["node_id"] == other.id


def test_nothing_moves_off_or_onto_a_node_that_is_down(panel, start):
    daemons = panel.serve_wings()
    dead, old, spare = (panel.add_node(memory=memory) for memory in (16384, 8192, 4096))
    stuck = panel.add_server(dead, memory=1024)
    first, _ = panel.add_server(old, memory=4096), panel.add_server(old)
    api = start(node_check_interval=0.05)
    earlier = plan(api, empty_node=dead.id)
    upgrade = ok(api.upgrade(stuck, disk=2048), 201)
    eventually(lambda: sum(call.node_id == dead.id for call in daemons.calls) > 1)
    dead.wings = Wings(unreachable=True)
    eventually(lambda: "down" in api.node(dead)["reasons"])

    assert [(m["status"], "is down" in m["note"]) for m in read(api, earlier)["moves"]] == [
        ("waiting", True)
    ]
    assert api.get(upgrade)["at_risk"] == "node_down"
    cancel(api, earlier)
    assert limited_by(try_plan(api, empty_node=dead.id)) == ["down"]
    for goal in (
        {"empty_node": old.id},
        {"make_room": room(16384)},
        {"upgrade": {"server_id": first.id, "memory": 12288}},
    ):
        assert limited_by(try_plan(api, **goal)) == ["memory"]
    assert routes(plan(api, make_room=room(4097))) == [(first.id, spare.id)]


def test_only_what_the_panel_would_transfer_is_chosen(panel, start):
    one, other = panel.add_node(memory=8192), panel.add_node(memory=8192)
    installing = panel.add_server(one, memory=2048, disk=1, status="installing")
    settled = panel.add_server(other, memory=2048, disk=9000)
    api = start()
    assert routes(plan(api, make_room=room(8192), dry_run=True)) == [(settled.id, one.id)]
    [move] = plan(api, empty_node=one.id)["moves"]
    assert (move["server_id"], move["status"]) == (installing.id, "waiting")


@pytest.mark.parametrize("checked", [True, False])
def test_a_sale_that_comes_while_moves_are_planned_is_not_planned_over(
    panel, start, monkeypatch, checked
):
    old, first, second = (panel.add_node(memory=memory) for memory in (4096, 6144, 4096))
    panel.add_server(old, memory=4096)
    api, sold = start(), []

    async def sell():
        if not sold:
            sold.append(await asyncio.to_thread(api.hold, memory=6144))

    seams.after_step(monkeypatch, MoveService, "preview", sell)
    if not checked:
        seams.remove_check_of_moves(monkeypatch)
    [(_, node_id)] = routes(plan(api, empty_node=old.id))
    assert (node_id, api.memory_on(first)[1]) == (
        (second.id, 6144) if checked else (first.id, 10240)
    )


def test_plans_on_two_replicas_share_no_room(panel, start):
    olds = [panel.add_node(memory=4096) for _ in range(4)]
    for node in olds:
        panel.add_server(node, memory=4096)
    target = panel.add_node(memory=8192)
    apis = [start(), start()] * 2
    calls = [
        lambda a=api, n=node: try_plan(a, empty_node=n.id)
        for api, node in zip(apis, olds, strict=True)
    ]
    assert sorted(answer.status_code for answer in at_once(calls)) == [201, 201, 409, 409]
    assert apis[0].memory_on(target) == (0, 8192)

    made = ok(apis[0].admin.get(PLANS))["items"][0]
    for node_id in (made["node_id"], target.id):
        assert limited_by(try_plan(apis[0], empty_node=node_id)) == ["move_plan"]


def test_the_solver_is_imported_only_for_a_plan():
    check = "import sys, app.main, app.cli.commands; sys.exit('highspy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0

"""An open plan, as staff carry it out rightly and wrongly."""

import pytest

from app.demo.panel import Reply
from tests.support.client import limited_by, ok
from tests.support.moves import PLANS, begin, cancel, carry_out, plan, read, room, routes, statuses
from tests.support.replica import eventually


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_a_chain_is_followed_to_its_end_and_its_room_is_never_for_sale(panel, chain, start):
    api = start()
    made = plan(api, empty_node=chain.a.id)
    first, second = made["moves"]

    def most_for_sale():
        return [api.node(node)["available"]["memory"] for node in (chain.b, chain.c)]

    # The big server claims only what the small one does not leave it.
    assert (api.memory_on(chain.b), most_for_sale()) == ((3072, 3072), [2048, 1024])
    assert "must leave node-2 first" in second["note"]
    assert f"server {chain.small.id} to node-3" in made["next_step"]

    begin(panel, first)
    api.sync()
    assert (statuses(api, made), most_for_sale()) == (["moving", "waiting"], [2048, 1024])

    panel.finish_transfer(chain.small)
    api.sync()
    api = start()  # Another process knows all that this one did.
    assert (statuses(api, made), most_for_sale()) == (["done", "ready"], [2048, 1024])
    assert api.node(chain.a)["reasons"] == ["emptying"]

    carry_out(panel, api, second)
    done = read(api, made)
    assert (done["status"], done["stuck"], most_for_sale()) == ("done", False, [2048, 1024])
    assert [api.memory_on(node)[1] for node in (chain.a, chain.b, chain.c)] == [0, 0, 0]
    assert api.node(chain.a)["sellable"]
    kinds = [e["type"] for e in api.events() if e["data"].get("move_plan_id") == made["id"]]
    assert kinds == [f"move_plan.{kind}" for kind in ("created", "changed", "changed", "done")]
    assert api.reservations() == []


def test_the_room_that_is_made_is_kept_until_the_plan_is_done(panel, start):
    host, other = panel.add_node(memory=8192), panel.add_node(memory=8192)
    for node, memory in [(host, 1024)] * 2 + [(other, 2048)] * 3:
        panel.add_server(node, memory=memory)
    api = start()
    made = plan(api, make_room=room(8192))
    assert limited_by(api.reserve(memory=1)) == ["memory"]
    carry_out(panel, api, made["moves"][0])
    assert limited_by(api.reserve(memory=1)) == ["memory"]
    carry_out(panel, api, made["moves"][1])
    assert api.hold(memory=8192)["node_id"] == host.id


def test_a_transfer_that_fails_can_be_made_again(panel, chain, start):
    api = start()
    made = plan(api, empty_node=chain.a.id)
    begin(panel, made["moves"][0])
    api.sync()
    panel.fail_transfer(chain.small)
    api.sync()
    again = read(api, made)
    assert [(m["status"], m["failures"]) for m in again["moves"]] == [("ready", 1), ("waiting", 0)]
    assert again["moves"][0]["allocations"] == made["moves"][0]["allocations"]
    assert "failed" in again["next_step"]
    assert api.memory_on(chain.c) == (0, 3072)


def test_a_server_may_go_elsewhere_or_be_deleted(panel, chain, start):
    api = start()
    made = plan(api, empty_node=chain.a.id)
    spare = panel.add_node(memory=4096)
    panel.begin_transfer(chain.small, spare)
    api.sync()
    assert api.memory_on(spare) == api.memory_on(chain.c) == (0, 3072)  # It may yet fail.
    assert "node-4 instead" in read(api, made)["moves"][0]["note"]

    panel.finish_transfer(chain.small)
    api.sync()
    assert statuses(api, made) == ["dropped", "ready"]
    assert (api.memory_on(chain.c), api.memory_on(chain.b)) == ((0, 0), (0, 6144))

    panel.delete_server(chain.big)
    api.sync()
    assert (read(api, made)["status"], api.memory_on(chain.b)) == ("done", (0, 0))


def test_a_move_whose_port_is_taken_gets_another(panel, start):
    old, new = panel.add_node(), panel.add_node()
    panel.add_server(old)
    panel.add_server(old)
    api = start()
    made = plan(api, empty_node=old.id)
    first, second = made["moves"]
    carry_out(panel, api, first | {"allocations": second["allocations"]})

    done, waiting = read(api, made)["moves"]
    assert (done["status"], done["allocations"]) == ("done", second["allocations"])
    assert waiting["status"] == "ready"
    assert panel.allocations[waiting["allocations"][0]["id"]].server_id is None
    assert api.node(new)["free_ports"] == 18


@pytest.mark.parametrize("count", [1, 5], ids=["looked up", "listed"])
def test_a_moved_servers_ports_are_taken_before_its_new_node_is_read(panel, start, count):
    old, new = panel.add_node(), panel.add_node(ports=2 * count + 1)
    for number in range(count):
        panel.add_server(old, allocations=[2 * number + 1, 2 * number + 2])
    api = start()
    made = plan(api, empty_node=old.id)
    for move in made["moves"]:
        panel.finish_transfer(begin(panel, move))
    panel.interceptor = lambda call, _: Reply(418) if call.path == f"/nodes/{new.id}" else None

    api.poll()

    assert (read(api, made)["status"], api.node(new)["free_ports"]) == ("done", 1)


def test_sales_keep_to_the_rules_of_a_server_that_is_to_move(panel, start, database):
    old, target, small = (panel.add_node(memory=memory) for memory in (65536, 16384, 1024))
    api = start()
    cart = api.cart({"external_id": "proxy"}, {}, colocation={"kind": "separate"})
    _, sibling = ok(cart, 201)["items"]
    ok(api.move(sibling, from_node_id=target.id))
    proxy = panel.add_server(old, memory=2048, external_id="proxy")
    api.sync()
    for name, kind in {"rival": "separate", "mate": "together"}.items():
        rule = {"kind": kind, "members": ["proxy", name]}
        ok(api.admin.put(f"/v1/admin/rules/{name}", json=rule))

    def is_kept_to():
        assert limited_by(api.reserve(external_id="rival", memory=2048)) == ["memory", "rules"]
        assert "rules" in limited_by(api.move(sibling))
        assert ok(api.cancel(api.hold(external_id="mate")))["node_id"] == target.id

    made = plan(api, make_room=room(65000))
    is_kept_to()
    begin(panel, made["moves"][0])
    api.sync()
    cancel(api, made)
    is_kept_to()

    panel.fail_transfer(proxy)
    api.sync()
    plan(api, empty_node=old.id, ttl_seconds=60)
    database.pass_time(61)
    assert api.get(sibling)["node_id"] == small.id
    assert api.hold(external_id="rival", memory=2048)["node_id"] == target.id


def test_a_move_that_is_made_too_early_is_counted_whole(panel, chain, start):
    api = start()
    made = plan(api, empty_node=chain.a.id)
    begin(panel, made["moves"][1])
    api.sync()
    assert api.memory_on(chain.b) == (3072, 6144)
    panel.finish_transfer(chain.big)
    api.sync()
    assert (statuses(api, made), api.memory_on(chain.b)) == (["ready", "done"], (9216, 0))
    carry_out(panel, api, made["moves"][0])
    assert read(api, made)["status"] == "done"


def test_a_plan_that_changes_in_the_panel_have_undone_says_so(panel, chain, start):
    api = start()
    made = plan(api, empty_node=chain.a.id)
    intruder = panel.add_server(chain.c, memory=2048)
    api.sync()
    stuck = read(api, made)
    assert stuck["stuck"]
    assert "node-3 now lacks 1 GiB of memory" in stuck["next_step"]

    panel.transfer(intruder, chain.a)
    api.sync()
    carry_out(panel, api, *read(api, made)["moves"])
    left = read(api, made)
    assert (left["status"], left["stuck"]) == ("open", True)
    assert "node-1 has 1 server" in left["next_step"]


def test_a_plan_ends_with_a_node_that_it_needs(panel, chain, start, database):
    api = start()
    made = plan(api, empty_node=chain.a.id)
    panel.delete_node(chain.c)
    api.sync()
    ended = read(api, made)
    assert (ended["status"], database.sql("SELECT FROM claims")) == ("cancelled", [])
    assert "node 3 is no longer in the location" in ended["next_step"]


def test_a_transfer_that_has_begun_joins_the_plan_and_outlasts_it(panel, chain, start):
    panel.begin_transfer(chain.small, chain.c)
    api = start()
    made = plan(api, empty_node=chain.b.id)
    assert (routes(made), statuses(api, made)) == ([(chain.small.id, chain.c.id)], ["moving"])
    cancel(api, made)
    assert api.memory_on(chain.c) == (0, 3072)


def test_an_upgrade_of_a_server_that_is_to_move_needs_room_on_both_nodes(panel, start):
    old, new = panel.add_node(memory=16384), panel.add_node(memory=4096)
    server = panel.add_server(old, memory=2048)
    api = start()
    made = plan(api, empty_node=old.id)
    assert limited_by(api.upgrade(server, memory=4097)) == ["memory"]
    upgrade = ok(api.upgrade(server, memory=4096), 201)
    assert api.memory_on(new) == (0, 4096)
    carry_out(panel, api, *made["moves"])
    assert (api.memory_on(new), api.get(upgrade)["at_risk"]) == ((2048, 2048), None)


def test_a_plan_holds_nothing_from_its_deadline_on(panel, chain, start, database, monkeypatch):
    monkeypatch.setattr("app.moves.service.REVIEW_SECONDS", 3600)
    api = start()
    made = plan(api, empty_node=chain.a.id, ttl_seconds=600)
    database.pass_time(601)
    assert (read(api, made)["status"], cancel(api, made)["status"]) == ("expired", "expired")
    listed = {
        s: len(ok(api.admin.get(PLANS, params={"status": s}))["items"]) for s in ("open", "expired")
    }
    assert listed == {"open": 0, "expired": 1}
    assert api.availability()["max_memory"] == 5120
    assert api.node(chain.a)["sellable"]

    monkeypatch.setattr("app.moves.service.REVIEW_SECONDS", 0.05)
    start()
    assert eventually(lambda: api.events(type="move_plan.expired"))

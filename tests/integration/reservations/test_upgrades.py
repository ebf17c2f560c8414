"""Upgrades: only the increase is held, on the server's own node."""

from functools import partial

import pytest

from tests.support.client import at_once, invalid_fields, limited_by, ok, refusal
from tests.support.replica import eventually


@pytest.fixture
def node(panel):
    return panel.add_node(memory=16384, disk=50000)


@pytest.fixture
def server(panel, node):
    return panel.add_server(node, memory=12288, cpu=100, disk=20000, external_id="Shop-7")


@pytest.fixture
def api(server, start):
    return start()


def limits(api, **query):
    return api.store.get("/v1/upgrades/limits", params=query)


def test_a_server_may_grow_into_all_of_its_node(api, panel, node, server):
    """Paymenter 901"""
    panel.add_node(memory=65536)
    api.sync()
    ports = api.node(node)["free_ports"]

    assert limited_by(api.upgrade(server, memory=18432)) == ["memory"]
    upgrade = ok(api.upgrade(server, memory=16384), 201)

    assert upgrade == {
        **upgrade,
        "kind": "upgrade",
        "status": "pending",
        "node_id": node.id,
        "server_id": server.id,
        "memory": 16384,
        "allocations": [],
    }
    assert api.node(node)["reserved"] == {"memory": 4096, "cpu": 0, "disk": 0}
    assert api.node(node)["free_ports"] == ports
    assert refusal(api.move(upgrade)) == (409, "invalid_state")
    assert limited_by(api.edit(upgrade, memory=16385)) == ["memory"]


def test_the_increase_is_counted_once_as_the_panel_catches_up(api, node, server):
    upgrade = ok(api.confirm(ok(api.upgrade(server, memory=15360), 201)))

    for shown, status in [(13312, "confirmed"), (8192, "confirmed"), (15360, "fulfilled")]:
        server.memory = shown
        api.sync()
        assert api.memory_on(node) == (shown, 15360 - shown)
        assert api.get(upgrade)["status"] == status

    server.memory = 1024
    api.sync()
    assert api.memory_on(node) == (1024, 0)
    assert api.history(upgrade) == ["created", "confirmed", "fulfilled"]


def test_a_mixed_change_holds_what_grows_and_frees_nothing_early(api, node, server):
    api.policy(defaults={"cpu_threads": 4})
    upgrade = ok(api.upgrade(server, memory=14336, cpu=300, disk=5000), 201)

    shown = api.node(node)
    assert shown["reserved"] == {"memory": 2048, "cpu": 200, "disk": 0}
    assert shown["available"] == {"memory": 2048, "cpu": 100, "disk": 30000}

    server.memory, server.disk = 14336, 5000
    api.sync()
    assert api.node(node)["reserved"] == {"memory": 0, "cpu": 200, "disk": 0}
    server.cpu = 300
    api.sync()
    assert api.get(upgrade)["status"] == "fulfilled"
    assert api.node(node)["available"] == {"memory": 2048, "cpu": 100, "disk": 45000}


def test_an_overfull_resource_stops_only_the_changes_that_need_more_of_it(api, panel, node, server):
    panel.add_server(node, memory=8192)
    api.sync()

    assert limited_by(api.upgrade(server, memory=12289)) == ["memory"]
    assert ok(api.upgrade(server, memory=1024), 201)["status"] == "fulfilled"
    more_disk = ok(api.upgrade(server, disk=30000), 201)
    assert (more_disk["status"], more_disk["at_risk"]) == ("pending", None)


def test_the_limits_are_what_an_upgrade_then_gets(api, server):
    api.hold(memory=1024, disk=1000)
    expected = {"max_memory": 15360, "max_cpu": None, "max_disk": 49000}
    assert ok(limits(api, server_id=server.id)) == expected
    assert ok(limits(api, external_id="shop-7")) == expected

    assert limited_by(api.upgrade(server, memory=15361, disk=49001)) == ["memory", "disk"]
    upgrade = ok(api.upgrade(server, server_id=None, external_id="SHOP-7", memory=13000), 201)
    assert ok(limits(api, server_id=server.id)) == expected, "its own upgrade is no rival"
    ok(api.edit(upgrade, memory=15360, cpu=10**6, disk=49000))
    assert not api.availability()["has_capacity"]
    assert ok(api.edit(upgrade, memory=1, cpu=1, disk=1))["status"] == "fulfilled"


def test_going_unlimited_is_charged_as_the_policy_says(api, node, server):
    api.policy(defaults={"unlimited_server": {"disk": 45000}})

    upgrade = ok(api.upgrade(server, disk=0), 201)
    assert api.node(node)["reserved"]["disk"] == 25000
    server.disk = 0
    api.sync()

    assert api.get(upgrade)["status"] == "fulfilled"
    assert api.node(node)["available"]["disk"] == 5000


def test_a_server_has_one_live_upgrade_however_many_arrive(api, start, node, server, database):
    apis = [api, start()] * 3

    answers = at_once([partial(each.upgrade, server, memory=13312) for each in apis])

    assert [refusal(answer) for answer in answers if answer.is_error] == [
        (409, "invalid_state")
    ] * 5
    [first] = api.reservations()
    database.pass_time(901)
    second = ok(api.upgrade(server, key="k", memory=14336), 201)
    assert ok(apis[1].upgrade(server, key="k", memory=14336)) == second
    assert refusal(api.upgrade(server, key="k", memory=1)) == (422, "idempotency_key_reused")
    assert refusal(api.confirm(first)) == (409, "invalid_state")
    assert api.memory_on(node) == (12288, 2048)


def test_deleting_the_server_cancels_its_upgrade(api, panel, node, server):
    upgrade = ok(api.confirm(ok(api.upgrade(server, key="k", memory=16384), 201)))

    panel.delete_server(server)
    api.sync()

    assert api.history(upgrade) == ["created", "confirmed", "cancelled"]
    assert api.memory_on(node) == (0, 0)
    assert ok(api.upgrade(server, key="k", memory=16384))["status"] == "cancelled"


def test_a_live_upgrade_follows_its_server_from_node_to_node(api, panel, node, server):
    near = panel.add_node()
    far = panel.add_node(memory=13000, location=panel.add_location("us"))
    api.sync()
    upgrade = ok(api.confirm(ok(api.upgrade(server, memory=16384), 201)))

    panel.begin_transfer(server, near)
    api.sync()
    assert (api.memory_on(node), api.memory_on(near)) == ((12288, 4096), (0, 16384))

    panel.finish_transfer(server)
    api.poll()
    eventually(lambda: (api.memory_on(node), api.memory_on(near)) == ((0, 0), (12288, 4096)))

    panel.transfer(server, far)
    panel.delete_node(near)
    api.sync()
    now = api.get(upgrade)
    assert (now["status"], now["location_id"], now["node_id"]) == ("confirmed", "2", far.id)
    assert (now["at_risk"], api.memory_on(far, "us")) == ("node_overfull", (12288, 4096))

    panel.transfer(server, node)
    server.memory = 16384
    api.sync()
    assert api.get(upgrade)["status"] == "fulfilled"
    assert (api.memory_on(node), api.memory_on(far, "us")) == ((16384, 0), (0, 0))


def test_a_late_payment_is_held_where_the_server_is_now_or_not_at_all(
    api, panel, node, server, database
):
    upgrade = ok(api.upgrade(server, memory=16384), 201)
    database.pass_time(901)
    api.hold()
    panel.add_node(memory=65536)
    far = panel.add_node(location=panel.add_location("us"))
    api.sync()

    assert limited_by(api.confirm(upgrade)) == ["memory"]
    assert api.history(upgrade) == ["created", "expired", "shortfall"]

    panel.transfer(server, far)
    server.memory = 14336
    api.sync()
    paid = ok(api.confirm(upgrade))
    assert (paid["status"], paid["node_id"], paid["shortfall_at"]) == ("confirmed", far.id, None)
    assert (api.memory_on(node), api.memory_on(far, "us")) == ((0, 1024), (14336, 2048))


def test_a_late_payment_for_a_server_that_has_grown_or_gone(api, panel, node, server, database):
    doomed = panel.add_server(node)
    api.sync()
    grown, gone = (
        ok(api.upgrade(server, memory=13312), 201),
        ok(api.upgrade(doomed, disk=2048), 201),
    )
    database.pass_time(901)
    server.memory = 16384
    panel.delete_server(doomed)
    api.sync()

    assert ok(api.confirm(grown))["status"] == "fulfilled"
    assert refusal(api.confirm(gone)) == (409, "invalid_state")
    assert api.memory_on(node) == (16384, 0)


def test_a_server_may_grow_on_a_node_that_sells_nothing_new_but_not_on_stale_figures(
    api, node, server, database
):
    node.maintenance_mode, node.public = True, False
    api.policy(defaults={"drain": True})
    database.age_mirror(7200)
    stale = (503, "panel_unavailable")
    assert refusal(api.upgrade(server, memory=16384)) == stale
    assert refusal(limits(api, server_id=server.id)) == stale
    api.sync()

    assert ok(limits(api, server_id=server.id))["max_memory"] == 16384
    assert ok(api.upgrade(server, memory=16384), 201)["node_id"] == node.id
    assert api.memory_on(node) == (12288, 4096)


def test_a_bad_upgrade_names_the_field_and_holds_nothing(api, server):
    assert invalid_fields(api.upgrade(server, server_id=None)) == ["server_id"]
    assert invalid_fields(api.upgrade(server, external_id="Shop-7")) == ["server_id"]
    assert invalid_fields(api.upgrade(server, memory=-1)) == ["memory"]
    assert invalid_fields(api.upgrade(server, disk=None)) == ["disk"]
    assert invalid_fields(limits(api)) == ["server_id"]
    assert api.reservations() == []

    for field, unknown in [("external_id", "nobody"), ("server_id", 99)]:
        named = {field: unknown}
        for answer in (api.upgrade(server, **{"server_id": None, **named}), limits(api, **named)):
            assert refusal(answer) == (404, "server_not_found")
            assert field in answer.text
    assert api.reservations() == []

"""A write that is on its way is charged until its outcome is known, and changes no hold."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from threading import Event

import asyncpg
import pytest

from app.demo.panel import Reply, Wings
from tests.integration.policy.calls import rule
from tests.support import seams
from tests.support.billing import Billing, deploy, panel_error, writes
from tests.support.calls import look_up_now, settled, slow
from tests.support.client import limited_by, ok
from tests.support.faults import HTML
from tests.support.moves import PLANS
from tests.support.orders import order_alerts
from tests.support.replica import eventually

NO_NODE = (400, "NoViableNodeException")
with_and_without = pytest.mark.parametrize("charged", [True, False], ids=["charged", "control"])


@pytest.fixture
def node(panel):
    return panel.add_node(memory=8192)


@pytest.fixture
def charge(charged, monkeypatch):
    if not charged:
        seams.remove_in_flight_charge(monkeypatch)


def memory_in(panel):
    return sum(server.memory for server in panel.servers.values())


@with_and_without
def test_a_shop_cannot_free_the_room_of_a_slow_create(charge, charged, panel, node, gateway):
    (api, billing), (_, other) = gateway(), gateway()
    hold = api.paid_hold(memory=8192)

    with slow(panel, partial(billing.create, memory=8192)):
        assert ok(api.edit(hold, memory=1024))["memory"] == 1024
        assert ok(api.cancel(hold))["status"] == "cancelled"
        other.create("2", memory=4096)

    assert memory_in(panel) == (8192 if charged else 12288)
    assert api.get(hold)["status"] == "cancelled"


@with_and_without
def test_a_slow_resize_keeps_its_room_when_staff_shrink_the_server(
    charge, charged, panel, node, gateway
):
    server = panel.add_server(node, memory=8192)
    api, billing = gateway()

    with slow(panel, partial(billing.resize, server, memory=8192)):
        server.memory = 1024
        api.poll()
        billing.create(memory=7168)

    assert memory_in(panel) == (8192 if charged else 15360)


def test_resizes_of_one_server_take_turns(panel, node, gateway):
    server = panel.add_server(node, memory=8192)
    (api, first), (_, second) = gateway(), gateway()

    with ThreadPoolExecutor() as threads:
        with slow(panel, partial(first.resize, server, memory=8000)):
            later = threads.submit(second.resize, server, memory=1024)
            eventually(lambda: sum(call.path == "/servers/1" for call in panel.requests) == 2)
            assert panel_error(first.create(memory=7168)) == NO_NODE
            assert not later.done()
        ok(later.result())

    assert (server.memory, api.memory_on(node)) == (1024, (1024, 0))


def test_a_resize_in_doubt_stays_charged_beside_the_next(panel, node, gateway, database):
    server = panel.add_server(node, memory=4096)
    api, billing = gateway()
    panel.interceptor = lambda call, reply: (
        Reply(504, b"<html></html>", HTML) if b"8192" in call.content else None
    )

    assert billing.resize(server, memory=8192).status_code == 504
    ok(billing.resize(server, memory=1024))
    api.poll()
    assert api.memory_on(node) == (1024, 7168)

    look_up_now(database)
    eventually(lambda: api.memory_on(node) == (1024, 0))


def test_a_hold_that_is_moved_in_flight_is_counted_once(panel, node, gateway):
    api, billing = gateway()
    moved = api.paid_hold("1")
    other = panel.add_node(memory=2048)
    api.poll()

    with slow(panel, partial(billing.create, "1")):
        assert ok(api.move(moved))["node_id"] == other.id
        assert (api.memory_on(node), api.memory_on(other)) == ((0, 1024), (0, 1024))

    assert (api.get(moved)["status"], api.get(moved)["node_id"]) == ("fulfilled", node.id)
    assert (api.memory_on(node), api.memory_on(other)) == ((1024, 0), (0, 0))


@pytest.mark.parametrize("refusal", ["invalid", "read-only key", "wings"])
def test_a_refused_order_leaves_the_hold_exactly_as_it_was(refusal, panel, node, gateway):
    far = panel.add_node(location=panel.add_location("us"))
    api, billing = gateway()
    hold = api.paid_hold(memory=8192)
    if refusal == "read-only key":
        billing = Billing(api.url, panel.add_key(read={"servers"}))
    if refusal == "wings":
        node.wings = far.wings = Wings(unreachable=True)
    more = {"name": None} if refusal == "invalid" else {}

    for memory, where in ((1024, deploy(2)), (1024, deploy(1)), (8000, deploy(2))):
        assert billing.create(memory=memory, deploy=where, **more).status_code in (403, 422, 504)

    assert (api.get(hold), api.history(hold)) == (hold, ["created", "confirmed"])
    assert (api.memory_on(node), api.memory_on(far, "us")) == ((0, 8192), (0, 0))


def test_a_server_that_the_panel_takes_back_frees_none_of_a_larger_hold(panel, node, gateway):
    api, billing = gateway()
    hold = api.paid_hold(memory=8192)
    node.wings = Wings(delay=1, unreachable=True)

    with ThreadPoolExecutor() as threads:
        order = threads.submit(billing.create, memory=1024)
        eventually(lambda: panel.servers)
        api.poll()
        assert limited_by(api.reserve(memory=1)) == ["memory"]
        assert sum(api.memory_on(node)) == 8192

    assert order.result().status_code == 504
    assert (api.get(hold), api.memory_on(node)) == (hold, (0, 8192))


@pytest.mark.parametrize("silence", ["a lost reply", "a dead sender"])
@pytest.mark.parametrize("is_taken_back", [True, False])
def test_an_unanswered_order_frees_none_of_a_larger_hold_until_it_is_settled(
    is_taken_back, silence, panel, node, gateway, database
):
    api, billing = gateway()
    hold = api.paid_hold(memory=4096)
    panel.interceptor = lambda call, _: Reply(504, b"", HTML) if call.method == "POST" else None
    assert billing.create(memory=1024).status_code == 504
    [server] = panel.servers.values()
    server.status = "installing"
    if silence == "a dead sender":
        database.sql("UPDATE claims SET awaited_until = now()")

    api.sync()
    eventually(lambda: not database.sql("SELECT FROM claims WHERE awaited_until IS NOT NULL"))

    assert (api.get(hold)["status"], api.memory_on(node)) == ("confirmed", (1024, 3072))
    if is_taken_back:
        panel.delete_server(server)
    look_up_now(database)
    eventually(lambda: settled(database))
    outcome = ("confirmed", (0, 4096)) if is_taken_back else ("fulfilled", (1024, 0))
    assert (api.get(hold)["status"], api.memory_on(node)) == outcome


def test_a_refused_resize_leaves_a_paid_upgrade_to_the_real_one(panel, gateway):
    node = panel.add_node(memory=16384)
    server = panel.add_server(node, memory=1024)
    api, billing = gateway()
    upgrade = ok(api.confirm(ok(api.upgrade(server, memory=2048), 201)))

    assert billing.resize(server, memory=16384, allocation=999).status_code == 422
    assert api.get(upgrade) == upgrade
    ok(billing.resize(server, memory=2048))

    assert (api.get(upgrade)["status"], api.memory_on(node)) == ("fulfilled", (2048, 0))


def test_an_order_that_is_plainly_another_takes_its_own_room(panel, node, gateway, database):
    far = panel.add_node(location=panel.add_location("us"))
    api, billing = gateway()
    hold = api.paid_hold(memory=8192)

    server = billing.created(memory=1024, deploy=deploy(2))

    own, _ = api.reservations()
    assert (own["client"], own["external_id"], own["server_id"]) == (
        "gateway",
        "1042",
        server["id"],
    )
    assert api.get(hold) == hold
    assert (api.memory_on(node), api.memory_on(far, "us")) == ((0, 8192), (1024, 0))
    assert [alert["type"] for alert in order_alerts(api)] == ["order_mismatch"]


def test_a_double_click_waits_for_the_first_and_makes_one_server(panel, node, gateway, monkeypatch):
    monkeypatch.setattr("app.provisioning.service.DUPLICATE_WAIT", 0.2)
    monkeypatch.setattr("app.provisioning.calls.SENDER_TIMEOUT", timedelta(seconds=30))
    api, billing = gateway()

    with slow(panel, billing.create) as first:
        assert panel_error(billing.create()) == (503, "HttpException")

    assert (first.result().status_code, billing.create().status_code) == (201, 422)
    assert (len(writes(panel)), api.events(type="gateway.refused")) == (1, [])


def test_a_retry_goes_through_when_the_first_sender_has_died(panel, node, roost, start, database):
    doomed = roost.start("serve", gateway="enforce", sync_interval=3600).wait_for()
    with slow(panel, partial(Billing(doomed.api.url, panel.key).create, memory=8192)) as first:
        doomed.kill()
        database.sql("UPDATE sync_lease SET expires_at = now()")
        api = start(gateway="enforce")

        Billing(api.url, panel.key).created(memory=8192)

    assert first.exception()
    eventually(lambda: settled(database) and len(writes(panel)) == 2)
    assert [hold["status"] for hold in api.reservations()] == ["fulfilled"]
    assert (len(panel.servers), api.memory_on(node)) == (1, (8192, 0))


def test_a_slow_call_is_not_taken_for_a_dead_ones(panel, node, gateway, database):
    _, billing = gateway()
    due = "SELECT settle_at FROM claims"

    with slow(panel, billing.create):
        first = database.sql(due)
        eventually(lambda: database.sql(due)[0][0] > first[0][0])


def locking(database, statement):
    """Hold a lock from another connection until the returned event is set."""
    taken, release = Event(), Event()

    async def hold_it():
        connection = await asyncpg.connect(database.url)
        await connection.execute(f"BEGIN; {statement}")
        taken.set()
        await asyncio.to_thread(release.wait, 60)
        await connection.close()

    ThreadPoolExecutor(1).submit(asyncio.run, hold_it())
    assert taken.wait(20)
    return release


def test_the_answer_does_not_wait_for_a_frozen_database(
    panel, node, gateway, database, monkeypatch
):
    monkeypatch.setattr("app.provisioning.open_calls.RECORDING_WAIT", 0.1)
    api, billing = gateway()

    with slow(panel, billing.create) as order:
        release = locking(database, "SELECT FROM locations FOR UPDATE")

    assert order.result().status_code == 201
    assert database.sql("SELECT FROM claims")
    release.set()
    eventually(lambda: settled(database) and api.memory_on(node) == (1024, 0))


def test_an_order_and_a_poll_lock_only_their_own_locations(panel, node, gateway, database):
    panel.add_node(location=panel.add_location("us"))
    api, billing = gateway()
    release = locking(database, "SELECT FROM locations WHERE id = '2' FOR UPDATE")

    billing.created(deploy=deploy(1))
    ok(billing.resize(panel.servers[1], memory=2048))
    panel.add_server(node)
    api.poll()

    assert api.memory_on(node) == (3072, 0)
    release.set()


@pytest.mark.parametrize("locked", [True, False], ids=["locked", "control"])
def test_a_hold_and_its_server_in_another_location_do_not_miss_each_other(
    locked, panel, node, start, monkeypatch
):
    far = panel.add_node(location=panel.add_location("us"))
    api = start()
    hold, decided, mirrored = api.hold(), Event(), Event()
    if not locked:
        seams.remove_external_id_locks(monkeypatch)

    async def let_the_read_overtake(work):
        if any(each.paid_at == work.now for each in work.prefetched.saved.values()):
            decided.set()
            await asyncio.to_thread(mirrored.wait, 1 if locked else 20)

    seams.before_write(monkeypatch, let_the_read_overtake)
    with ThreadPoolExecutor() as threads:
        threads.submit(api.confirm, hold, external_id="1042")
        assert decided.wait(20)
        panel.add_server(far, external_id="1042")
        api.poll()
        mirrored.set()

    assert api.get(hold)["status"] == ("fulfilled" if locked else "confirmed")


def test_a_separate_member_keeps_its_held_node_while_its_order_goes_to_another(panel, gateway):
    small = panel.add_node(memory=2048)
    api, billing = gateway()
    hold = api.paid_hold("1")
    large = panel.add_node(memory=8192)
    api.poll()
    rule(api, "apart", "separate", [1, 2])

    # If the panel refuses the order, its hold is left where it is.
    with slow(panel, partial(billing.create, "1", memory=4096)):
        assert "rules" in limited_by(api.reserve(external_id="2"))

    assert api.get(hold)["node_id"] == large.id
    assert api.hold(external_id="2")["node_id"] == small.id


def test_a_cart_binds_an_item_to_one_that_lapsed_on_its_way(panel, gateway, database):
    panel.add_node(memory=2048), panel.add_node(memory=2048)
    api, billing = gateway()
    items = ({"external_id": name, "ttl_seconds": 60} for name in "12")
    first, second = ok(api.cart(*items, colocation={"kind": "together"}), 201)["items"]

    with slow(panel, partial(billing.create, "1")):
        database.pass_time(61)
        panel.add_server(panel.nodes[first["node_id"]], memory=1024)
        api.poll()
        assert "rules" in limited_by(api.confirm(second))


def test_a_swap_stays_if_a_rival_has_come_to_the_old_node(panel, gateway):
    panel.add_node(memory=1536, ports=2), panel.add_node(memory=1536, ports=2)
    api, billing = gateway()
    first, second = api.paid_hold("1"), api.paid_hold("2")
    rule(api, "apart", "separate", ["1", "rival"])
    the_others = {"default": second["allocations"][0]["id"]}

    with slow(panel, partial(billing.create, "1", allocation=the_others, name=None)) as answer:
        rival = api.hold(external_id="rival", memory=512)

    assert (answer.result().status_code, rival["node_id"]) == (422, first["node_id"])
    assert api.get(first)["node_id"] == second["node_id"]


def test_no_server_is_planned_to_join_a_rival_that_is_on_its_way(panel, gateway):
    old, held_on = panel.add_node(memory=2048), panel.add_node(memory=1024)
    panel.add_server(old, external_id="rival")
    api, billing = gateway()
    rule(api, "apart", "separate", ["1", "rival"])
    assert api.paid_hold("1")["node_id"] == held_on.id
    panel.add_node(memory=8192)
    api.sync()

    with slow(panel, partial(billing.create, "1", memory=2048)):
        answer = api.admin.post(PLANS, json={"empty_node": old.id, "dry_run": True})

    assert answer.status_code == 409

"""The gateway beside all else that touches a hold or the mirror: shops, retries and polls."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.demo.panel import Reply, Wings
from tests.support.billing import deploy, server_order, writes
from tests.support.calls import in_flight
from tests.support.client import ok
from tests.support.faults import HTML, is_page, stall_first
from tests.support.orders import build


@pytest.fixture
def node(panel):
    return panel.add_node(memory=4096)


def lose_creates(panel):
    panel.interceptor = lambda call, reply: (
        Reply(504, b"<html></html>", HTML) if reply.status == 201 else None
    )


def test_a_port_taken_behind_roosts_back_fails_no_order(panel, node, gateway):
    neighbour = panel.add_server(node)
    _, billing = gateway()
    panel.assign(panel.allocations[20], neighbour)  # A customer claims a port: no sum moves.

    assert [billing.create(name).status_code for name in "123"] == [201, 201, 201]


def test_a_retry_in_doubt_is_not_written_again(panel, node, gateway):
    _, billing = gateway()
    lose_creates(panel)
    assert billing.create().status_code == 504

    assert billing.create().status_code == 422
    assert len(writes(panel)) == 1


def test_a_retry_in_doubt_does_not_take_the_hold_off_its_server(panel, node, gateway):
    other = panel.add_node(memory=4096)
    api, billing = gateway()
    lose_creates(panel)
    assert billing.create(memory=4096, allocation={"default": 1}).status_code == 504

    [port] = billing.offers(memory=4096)[other.id][:1]
    assert billing.create(memory=4096, allocation={"default": port}).status_code == 422

    assert (sum(api.memory_on(node)), sum(api.memory_on(other))) == (4096, 0)


@pytest.mark.parametrize("is_held", [True, False], ids=["a hold's ports", "named ports"])
def test_a_retry_in_doubt_frees_none_of_its_servers_ports(is_held, panel, node, gateway):
    api, billing = gateway()
    named = {} if is_held else {"allocation": {"default": 1, "additional": [2, 3]}}
    api.hold(external_id="1042", ports={"count": 3 if is_held else 1})
    lose_creates(panel)
    assert billing.create(**named).status_code == 504

    assert billing.create(**named).status_code == 422

    assert len(panel.allocations_of(panel.find_server("1042"))) == 3
    assert api.node(node)["free_ports"] == 17


def test_a_late_reply_does_not_undo_a_later_resize(panel, node, gateway):
    api, billing = gateway()
    rendered, release = stall_first(panel, lambda call: call.method != "GET")

    with ThreadPoolExecutor() as threads:
        threads.submit(billing.created)
        assert rendered.wait(10)
        ok(billing.resize(panel.servers[1], memory=4096))
        release.set()

    assert api.reserve(memory=3072).status_code == 409


def test_an_older_read_does_not_bring_back_a_deleted_server(panel, node, gateway, database):
    old = panel.add_server(node, external_id="1042")
    api, billing = gateway()
    rendered, release = stall_first(panel, lambda c: c.path == "/nodes" and "include" in c.query)
    panel.commit_seconds = 2

    with ThreadPoolExecutor() as threads:
        read = threads.submit(api.sync)
        assert rendered.wait(10)
        panel.delete_server(old)
        order = threads.submit(billing.created, memory=4096)
        in_flight(database)
        release.set()
        read.result()
        rival = api.reserve(memory=3072)

    [hold] = api.reservations(external_id="1042")
    assert (rival.status_code, hold["server_id"]) == (409, order.result()["id"])


def test_a_read_of_a_server_that_wings_failed_takes_no_held_port(panel, node, gateway):
    api, billing = gateway()
    hold = api.paid_hold(external_id="1042", ports={"count": 3})
    rendered, release = stall_first(panel, is_page)
    panel.on_arrival = lambda call: is_page(call) and build(panel, node, hold, status="installing")

    with ThreadPoolExecutor() as threads:
        read = threads.submit(api.sync)
        assert rendered.wait(10)
        panel.on_arrival = None
        panel.delete_server(panel.find_server("1042"))
        node.wings = Wings(unreachable=True)
        assert billing.create().status_code >= 500
        release.set()
        read.result()

    assert api.get(hold) == hold


def test_an_older_read_does_not_take_the_ports_of_a_returned_hold(panel, node, gateway):
    api, billing = gateway()
    hold = api.paid_hold(external_id="1042", ports={"count": 3})
    old = build(panel, node, hold, status="installing")
    api.sync()
    rendered, release = stall_first(panel, is_page)

    with ThreadPoolExecutor() as threads:
        read = threads.submit(api.sync)
        assert rendered.wait(10)
        panel.delete_server(old)
        assert billing.create(memory=8192).status_code == 400  # It finds the server gone.
        release.set()
        read.result()

    assert api.get(hold) == hold


def test_a_server_found_deleted_does_not_free_the_port_of_its_successor(panel, node, gateway):
    old = panel.add_server(node, external_id="1042", allocations=[7])
    api, billing = gateway()
    panel.delete_server(old)
    panel.add_server(node, allocations=[7])
    path = f"/servers/{old.id}"
    panel.interceptor = lambda call, reply: Reply(200, b"<html>") if call.path == path else None
    api.sync()
    panel.interceptor = None

    assert billing.create(memory=8192).status_code == 400

    assert api.node(node)["free_ports"] == 19


def test_deployable_does_not_charge_the_cpu_that_it_was_not_told(panel, node, gateway):
    api, billing = gateway()
    api.policy(nodes={node.id: {"cpu_threads": 2, "unlimited_server": {"cpu": 400}}})

    answer = billing.deployable()

    billing.created(cpu=100, allocation={"default": 1})
    assert answer.status_code == 200, answer.text


def test_deployable_lists_a_node_once(panel, gateway):
    panel.add_node(ports=3)
    api, billing = gateway()
    api.paid_hold(ports={"count": 2})

    assert [entry["attributes"]["id"] for entry in billing.deployable().json()["data"]] == [1]


def test_another_resize_does_not_use_up_a_paid_upgrade(panel, node, gateway):
    server = panel.add_server(node, memory=1024)
    api, billing = gateway()
    upgrade = ok(api.confirm(ok(api.upgrade(server, memory=4096), 201)))

    assert billing.resize(server, disk=2048, allocation=999).status_code == 422

    assert api.get(upgrade)["memory"] == 4096


def test_a_refused_create_leaves_a_shops_deadline_alone(panel, node, gateway):
    api, billing = gateway()
    hold = api.hold(external_id="1042", ttl_seconds=5)

    assert billing.create(name=None).status_code == 422

    assert api.get(hold)["expires_at"] == hold["expires_at"]


def test_pterodactyl_ignores_tags(panel, node, gateway):
    _, billing = gateway()

    assert billing.created(deploy=deploy(1, tags=["eu"]))["node"] == node.id


def test_a_port_added_since_the_last_full_read_can_be_named(panel, node, gateway):
    _, billing = gateway(sync_interval=0.1)
    [new] = panel.add_ports(node, [27015])

    assert billing.created("1", allocation={"default": new.id})["allocation"] == new.id


@pytest.mark.parametrize("odd", ["long id", "long query", 975])
def test_odd_input_is_no_500(odd, panel, node, gateway):
    _, billing = gateway()
    body = json.dumps(server_order("x" * 250 if odd == "long id" else "1"))
    if isinstance(odd, int):
        body = body[:-1] + ',"x":' + "[" * odd + "]" * odd + "}"
    query = "?a=" + "|" * 30000 if odd == "long query" else ""

    answer = billing.http.post(
        "/servers" + query, content=body, headers={"content-type": "application/json"}
    )

    assert answer.status_code != 500, answer.text


def test_a_hold_of_two_ports_survives_a_one_port_range(panel, node, gateway):
    api, billing = gateway()
    api.paid_hold(ports={"count": 2})

    server = billing.created(deploy=deploy(1, port_range=["25570"]))

    assert panel.allocations[server["allocation"]].port == 25570


def test_a_held_order_with_stale_data_passes_without_ports(panel, node, gateway, database):
    api, billing = gateway()
    api.paid_hold(ports={"count": 0})
    database.age_mirror(3601)

    assert billing.created()["node"] == node.id


def test_a_held_order_whose_port_was_taken_gets_another(panel, node, gateway):
    neighbour = panel.add_server(node)
    api, billing = gateway(sync_interval=0.1)
    hold = api.paid_hold()
    panel.assign(panel.allocations[hold["allocations"][0]["id"]], neighbour)

    assert billing.created()["allocation"] != hold["allocations"][0]["id"]


def test_the_panels_own_refusal_to_list_is_an_event(panel, node, gateway):
    api, billing = gateway()

    assert billing.deployable(memory=8192).status_code == 400
    assert len(api.events(type="gateway.refused")) == 1


def test_a_busy_node_is_not_closed_as_stale_while_it_can_be_read(panel, node, gateway, database):
    """In a rush, an order can arrive during every read, so that no read's sums are the mirror's."""
    api, billing = gateway()

    def order_meanwhile(call, reply):
        if is_page(call):
            database.sql("UPDATE nodes SET unreconciled_since = now() - interval '1 hour'")
            billing.created()

    panel.interceptor = order_meanwhile
    api.sync()

    assert (api.node(node)["reasons"], api.memory_on(node)) == ([], (1024, 0))

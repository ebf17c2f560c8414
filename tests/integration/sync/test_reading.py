"""Getting the panel into the mirror, cheaply and whole."""

import time
from threading import Event

import pytest

from app.db.tables import metadata
from app.demo.panel import SECRET_MARKER, Reply
from tests.support.client import at_once, ok
from tests.support.faults import is_page, paths, reads_contents, rewriting
from tests.support.replica import eventually


def totals(api):
    return [node["allocated"]["memory"] for node in api.nodes()]


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_every_page_is_read_with_a_read_only_key(panel, start, flavour):
    for number in range(260):
        panel.add_server(panel.add_node(ports=2), memory=number + 1)

    api = start(panel_key=panel.add_key(read={"nodes", "servers", "allocations", "locations"}))

    assert totals(api) == list(range(1, 261))
    assert ok(api.anyone.get("/readyz"))["panel"]["kind"] == flavour
    assert len(panel.requests) <= 2 + 2 + 17
    assert {call.method for call in panel.requests} == {"GET"}


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_an_empty_panel_is_ready(panel, start, flavour):
    api = start()
    assert ok(api.store.get("/v1/locations")) == {"items": []}
    assert ok(api.anyone.get("/readyz"))["panel"]["kind"] == flavour

    node = panel.add_node()
    api.poll()
    assert api.hold()["node_id"] == node.id


def test_a_poll_rereads_only_what_changed_and_customers_cost_nothing(panel, start):
    nodes = [panel.add_node() for _ in range(5)]
    api = start()
    panel.requests.clear()
    ok(api.cancel(api.paid_hold()))
    api.availability()
    assert paths(panel) == []

    panel.add_server(nodes[2], memory=512)
    api.poll()

    assert paths(panel) == ["/nodes", "/servers", "/nodes/3"]
    assert totals(api) == [0, 0, 512, 0, 0]


def test_polls_notice_servers_that_move_no_sum(panel, start):
    node = panel.add_node()
    api = start(sync_interval=0.05)
    unlimited = panel.add_server(node, memory=0, disk=0)
    eventually(lambda: api.node(node)["server_count"] == 1)

    panel.add_server(node)
    eventually(lambda: api.node(node)["server_count"] == 2)
    panel.delete_server(unlimited)
    eventually(lambda: api.node(node)["server_count"] == 1)


def test_routine_full_reads_catch_what_polls_cannot(panel, start):
    node = panel.add_node(ports=1)
    api = start(full_sync_interval=0.1)
    panel.add_ports(node, [27015])
    eventually(lambda: api.node(node)["free_ports"] == 2)


def test_an_unchanged_fleet_is_not_written_again(panel, start, database):
    for _ in range(20):
        panel.add_server(panel.add_node())
    api = start()
    api.hold()
    api.events()  # which numbers the hold's
    tables = metadata.tables.keys() - {"panel_requests", "panel_state", "sync_lease"}
    # A row that is locked, or written with the same values, gets another xmax or xmin.
    versions = " UNION ALL ".join(f"SELECT xmin::text, xmax::text FROM {name}" for name in tables)
    before = database.sql(versions)

    api.sync()
    api.poll()

    assert database.sql(versions) == before


def test_a_page_too_large_for_the_panel_is_halved(panel, start):
    for _ in range(40):
        panel.add_server(panel.add_node(ports=1))
    panel.max_servers_per_reply = 5

    assert totals(start()) == [1024] * 40
    sizes = [int(call.query["per_page"]) for call in panel.requests if is_page(call)]
    assert sizes == [16, 8, 4, 4, 8, 4, 4, *[4] * 6]


def test_a_node_that_a_shifting_page_skipped_is_kept(panel, start):
    nodes = [panel.add_node(ports=1) for _ in range(20)]
    api = start()
    panel.add_ports(nodes[16], [27015])

    def delete_one_after_the_first_page(call, reply):
        if is_page(call) and nodes[0].id in panel.nodes:
            panel.delete_node(nodes[0])

    panel.interceptor = delete_one_after_the_first_page
    api.sync()
    assert api.node(nodes[16])["free_ports"] == 2

    api.poll()
    assert [node["node_id"] for node in api.nodes()] == list(range(2, 21))


def test_a_server_in_transfer_is_never_counted_nowhere(panel, start):
    source, target = panel.add_node(), panel.add_node()
    server = panel.add_server(source, external_id="1", status="installing")
    api = start()
    panel.transfer(server, target)
    panel.interceptor = lambda call, reply: Reply(502, b"") if call.path == "/nodes/2" else None

    api.poll()

    assert totals(api) == [0, 1024]
    assert api.node(target)["server_count"] == 1
    assert f"/servers/{server.id}" in paths(panel)


def test_a_server_listed_under_two_nodes_counts_once(panel, start):
    panel.add_server(panel.add_node())
    panel.add_node()
    listed = []

    def repeat_the_first_nodes_servers(node):
        listed.extend(node["relationships"]["servers"]["data"])
        node["relationships"]["servers"]["data"] = listed[:1]

    panel.interceptor = rewriting(repeat_the_first_nodes_servers, when=is_page)

    assert totals(start()) == [1024, 0]


def test_a_new_servers_ports_are_not_sold_even_if_the_reply_shows_them_free(panel, start):
    node = panel.add_node(ports=3)
    api = start()
    hold = api.paid_hold("1", ports={"count": 3})
    panel.add_server(node, external_id="1", allocations=[1, 2, 3])

    def show_ports_as_free(node):
        for allocation in node["relationships"]["allocations"]["data"]:
            allocation["attributes"]["assigned"] = False

    panel.interceptor = rewriting(show_ports_as_free)
    api.sync()

    assert (api.get(hold)["status"], api.node(node)["free_ports"]) == ("fulfilled", 0)


def test_an_older_read_never_overwrites_a_newer_one(panel, start):
    node = panel.add_node()
    doomed = panel.add_server(node, memory=1)
    api = start()
    rendered, deliver = Event(), Event()

    def delay_the_page(call, reply):
        if is_page(call):
            rendered.set()
            deliver.wait(20)

    def meanwhile():
        assert rendered.wait(20)
        panel.delete_server(doomed)
        panel.add_server(node, memory=2048)
        node.maintenance_mode = True
        api.poll()
        deliver.set()

    panel.interceptor = delay_the_page
    at_once([api.sync, meanwhile])

    assert (totals(api), api.node(node)["sellable"]) == ([2048], False)


def test_nodes_that_a_paid_hold_waits_on_are_reread_first(panel, start, monkeypatch):
    monkeypatch.setattr("app.sync.rereads.WORKERS", 1)
    nodes = [panel.add_node(memory=2048 * size) for size in (1, 2, 3)]
    api = start()
    assert api.paid_hold()["node_id"] == 3
    for node in nodes:
        panel.add_server(node)
    panel.requests.clear()

    api.poll()

    assert next(call.path for call in panel.requests if reads_contents(call)) == "/nodes/3"


def test_callers_who_want_fresh_data_share_a_poll_on_any_replica(panel, start):
    node = panel.add_node(memory=4096)
    start()
    follower = start()
    panel.add_server(node, memory=1024)
    panel.requests.clear()

    answers = at_once([lambda: follower.availability(fresh="true")] * 30)

    assert {answer["max_memory"] for answer in answers} == {3072}
    assert paths(panel).count("/nodes") < 10


def test_a_routine_poll_that_answers_a_fresh_caller_waits_for_changed_nodes(panel, start):
    node = panel.add_node()
    api = start(sync_interval=0.05)
    hold = api.paid_hold("1")
    panel.interceptor = lambda call, reply: time.sleep(1.5) if reads_contents(call) else None
    panel.add_server(node, external_id="1")

    api.poll()

    assert api.get(hold)["status"] == "fulfilled"


def test_an_upgrade_to_pelican_is_the_same_panel(panel, start):
    node = panel.add_node()
    api = start()
    api.hold()
    panel.flavour = "pelican"

    api.sync()

    assert [item["location_id"] for item in ok(api.store.get("/v1/locations"))["items"]] == ["eu"]
    assert api.memory_on(node) == (0, 1024)


def test_no_secret_is_stored_or_logged(panel, start, database, capfd, caplog):
    node = panel.add_node()
    panel.add_server(node, external_id="visible")
    api = start()
    garbled = panel.add_server(node)
    garbled.overrides["limits"] = {"memory": SECRET_MARKER}
    panel.add_node().overrides["memory"] = SECRET_MARKER
    api.sync()
    panel.interceptor = lambda call, reply: Reply(500, reply.body)
    failure = api.try_sync().text

    stored, logged = database.everything(), "".join(capfd.readouterr()) + caplog.text
    assert "visible" in stored
    assert "garbled" in logged
    for secret in (SECRET_MARKER, panel.key):
        assert secret not in stored + logged + failure

"""From hold to running server, a sale is counted once."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.billing import server_order
from tests.support.client import http_client, ok, ports_of
from tests.support.orders import build
from tests.support.replica import eventually


@pytest.fixture
def node(panel):
    return panel.add_node(memory=8192)


@pytest.fixture
def api(node, start):
    return start()


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_a_server_created_with_the_holds_allocation_lands_there_and_fulfils_it(api, panel, node):
    """Pterodactyl 3825: a shop promises the node that it showed."""
    hold = api.paid_hold("1042", memory=4096)
    with http_client(panel.url, panel.key) as billing:
        created = billing.post(
            "/api/application/servers",
            headers={"Accept": "application/json"},
            json=server_order(
                "1042", memory=4096, allocation={"default": hold["allocations"][0]["id"]}
            ),
        )
    server = ok(created, 201)["attributes"]
    api.poll()

    fulfilled = api.get(hold)
    assert (fulfilled["status"], fulfilled["server_id"]) == ("fulfilled", server["id"])
    assert server["node"] == fulfilled["node_id"] == node.id
    assert fulfilled["allocations"] == hold["allocations"]
    assert api.memory_on(node) == (4096, 0)
    panel.servers[server["id"]].status = None
    api.sync()
    fulfilled["server"]["status"] = None
    assert ok(api.confirm(hold)) == ok(api.cancel(hold)) == fulfilled
    assert api.history(hold) == ["created", "confirmed", "fulfilled"]


def test_no_reader_ever_sees_a_sale_counted_twice_or_not_at_all(panel, start):
    node = panel.add_node(memory=65536)
    api, other = start(sync_interval=0.05), start()
    holds = [api.paid_hold(str(number)) for number in range(8)]
    done = Event()

    def watch():
        seen = set()
        while not done.is_set():
            seen.add(other.memory_on(node))
        return seen

    with ThreadPoolExecutor() as threads:
        watcher = threads.submit(watch)
        try:
            for hold in holds:
                build(panel, node, hold)
                eventually(lambda hold=hold: api.get(hold)["status"] == "fulfilled")
        finally:
            done.set()

    assert len(watcher.result()) > 2
    assert {allocated + reserved for allocated, reserved in watcher.result()} == {8192}


def test_a_pending_hold_is_fulfilled_wherever_its_server_lands(api, panel, node):
    far = panel.add_node(location=panel.add_location("us"))
    hold = api.hold(external_id="Ab-1", memory=2048)
    server = build(panel, far, hold, external_id="aB-1")
    api.poll()

    fulfilled = api.get(hold)
    assert (fulfilled["status"], fulfilled["node_id"]) == ("fulfilled", far.id)
    assert (fulfilled["location_id"], fulfilled["expires_at"]) == ("2", None)
    assert fulfilled["allocations"][0]["id"] == server.allocation_id
    assert (api.memory_on(node), api.memory_on(far, "us")) == ((0, 0), (2048, 0))
    assert api.hold()["allocations"] == hold["allocations"], "its port is for sale again"


@pytest.mark.parametrize("action", ["confirm", "edit"])
def test_the_server_may_come_before_the_id_does(api, panel, node, action):
    far = panel.add_node(location=panel.add_location("us"))
    hold = api.hold()
    server = build(panel, far, hold, external_id="77")
    api.poll()

    named = ok(getattr(api, action)(hold, external_id=77))

    assert (named["status"], named["server_id"]) == ("fulfilled", server.id)
    assert api.memory_on(node) == (0, 0)


def test_an_id_given_to_a_server_later_is_found_by_the_full_read(api, panel, node):
    hold = api.paid_hold("77")
    server = build(panel, node, hold, external_id=None)
    panel.add_server(node)
    api.poll()
    assert api.get(hold)["at_risk"] == "ports_lost"

    server.external_id = "77"
    api.sync()

    assert (api.get(hold)["status"], api.get(hold)["at_risk"]) == ("fulfilled", None)


def test_a_failed_install_gives_the_hold_back_as_it_was(api, panel, node):
    holds = [api.paid_hold("1"), api.hold(external_id="2")]
    servers = [build(panel, node, hold, status="installing") for hold in holds]
    api.poll()
    assert api.memory_on(node) == (2048, 0)

    for server in servers:
        panel.delete_server(server)
    api.poll()

    assert [api.get(hold) for hold in holds] == holds
    assert api.memory_on(node) == (0, 2048)
    assert api.history(holds[0]) == ["created", "confirmed", "fulfilled", "reverted"]
    assert ports_of(api.hold()) == [25582]


def test_a_hold_that_comes_back_reflects_what_happened_meanwhile(api, panel, node, database):
    paid_since, lapsed, cancelled = (api.hold(external_id=name) for name in "abc")
    servers = [build(panel, node, h, status="installing") for h in (paid_since, lapsed, cancelled)]
    api.poll()
    ok(api.confirm(paid_since))
    ok(api.cancel(cancelled))
    database.pass_time(901)

    for server in servers:
        panel.delete_server(server)
    api.poll()

    statuses = [api.get(hold)["status"] for hold in (paid_since, lapsed, cancelled)]
    assert statuses == ["confirmed", "expired", "cancelled"]
    assert api.memory_on(node) == (0, 1024)


def test_deleting_a_server_that_was_installed_ends_the_sale(api, panel, node):
    hold = api.paid_hold()
    server = build(panel, node, hold, status="installing")
    api.poll()
    server.status = None
    api.poll()

    panel.delete_server(server)
    api.poll()

    assert api.get(hold)["status"] == "fulfilled"
    assert api.memory_on(node) == (0, 0)


def test_a_hold_whose_room_was_sold_on_comes_back_where_its_server_was(api, panel, node):
    other = panel.add_node(memory=8192)
    hold = api.paid_hold(memory=8192)
    server = build(panel, other, hold, status="installing")
    api.poll()
    assert api.hold(memory=8192)["node_id"] == node.id

    panel.delete_server(server)
    api.poll()

    back = api.get(hold)
    assert (back["status"], back["node_id"], back["at_risk"]) == ("confirmed", other.id, None)
    assert [api.memory_on(each) for each in (node, other)] == [(0, 8192)] * 2


def test_a_second_attempt_between_two_reads_takes_over_the_sale(api, panel, node):
    other = panel.add_node()
    hold = api.paid_hold()
    first = build(panel, node, hold, status="installing")
    api.poll()

    panel.delete_server(first)
    second = build(panel, other, hold, status="installing")
    api.poll()

    assert (api.get(hold)["status"], api.get(hold)["server_id"]) == ("fulfilled", second.id)
    assert (api.memory_on(node), api.memory_on(other)) == ((0, 0), (1024, 0))

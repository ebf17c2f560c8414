"""An odd row, or a disagreement that lasts, is named. It stops no node and frees no room."""

import uuid

import pytest

from app.demo.panel import Reply
from tests.support.client import limited_by, ok, ports_of
from tests.support.faults import paths, reads_contents, rewriting
from tests.support.replica import eventually

A_POLL = ["/nodes", "/servers"]


@pytest.fixture
def node(panel):
    return panel.add_node(memory=8192, ports=4)


def reads_nodes(call):
    return reads_contents(call) and call.path.startswith("/nodes")


def rows_of(node, name):
    return node["relationships"][name]["data"]


def requests_of_a_poll(api, panel):
    panel.requests.clear()
    api.poll()
    return paths(panel)


def test_a_server_left_out_of_the_sums_is_charged_and_the_node_sells(
    panel, node, start, database, roost
):
    marked = panel.add_server(node, memory=4096, disk=0, left_out_of_sums=True)
    api = start()
    database.age_mirror(3601)

    assert requests_of_a_poll(api, panel) == A_POLL
    assert api.memory_on(node) == (4096, 0)
    [warning] = api.node(node)["warnings"]
    assert "4096 MiB less" in warning
    assert warning in roost.output("doctor")
    panel.requests.clear()
    api.sync()
    assert sum(map(reads_contents, panel.requests)) == 1

    paid = api.paid_hold(memory=4096)
    assert limited_by(api.reserve()) == ["memory"]
    panel.add_server(node, memory=4096, external_id="1042")
    api.poll()
    assert (api.get(paid)["status"], api.memory_on(node)) == ("fulfilled", (8192, 0))

    marked.left_out_of_sums = False
    api.poll()
    assert (api.node(node)["warnings"], api.memory_on(node)) == ([], (8192, 0))


def test_growth_counts_on_top_of_a_gap_until_the_node_is_reread(panel, node, start):
    panel.add_server(node, memory=4096, left_out_of_sums=True)
    api = start()
    panel.interceptor = lambda call, reply: Reply(400, b"") if reads_contents(call) else None

    panel.add_server(node, memory=1024)
    api.poll()

    assert api.memory_on(node) == (5120, 0)


def test_a_newest_server_that_its_node_never_lists_is_charged_by_the_sums(panel, node, start):
    api = start()
    panel.interceptor = rewriting(lambda each: rows_of(each, "servers").clear())

    panel.add_server(node, memory=4096)
    api.poll()

    assert requests_of_a_poll(api, panel) == A_POLL
    assert (api.node(node)["sellable"], api.memory_on(node)) == (True, (4096, 0))


def test_a_count_that_never_adds_up_costs_one_full_read(panel, node, start, database):
    api = start()
    [[first_read]] = database.sql("SELECT full_read_at FROM panel_state")

    def overcount(call, reply):
        if call.path != "/servers":
            return None
        document = reply.document
        document["meta"]["pagination"]["total"] += 1
        return Reply.json(200, document)

    panel.interceptor = overcount
    api.poll()
    api.poll()
    eventually(lambda: database.sql("SELECT FROM panel_state WHERE full_read_at > $1", first_read))
    panel.add_server(node)
    api.poll()

    assert [requests_of_a_poll(api, panel) for _ in range(3)] == [A_POLL] * 3


def test_a_primary_port_that_stays_unassigned_is_not_sold_and_others_are_freed(panel, node, start):
    odd, leaving = panel.add_server(node), panel.add_server(node)
    panel.allocations[odd.allocation_id].server_id = None
    api = start()
    assert api.node(node)["free_ports"] == 2
    assert f"Allocation {odd.allocation_id} " in api.node(node)["warnings"][0]

    panel.delete_server(leaving)
    api.poll()

    assert api.node(node)["free_ports"] == 3
    assert requests_of_a_poll(api, panel) == A_POLL


@pytest.mark.parametrize("claims_it", [False, True])
def test_a_server_listed_under_two_nodes_counts_where_it_is(panel, node, start, claims_it):
    other, listed = panel.add_node(), []
    panel.add_server(node, memory=4096)

    def list_twice(each):
        if each["id"] == node.id:
            listed[:] = [row["attributes"] for row in rows_of(each, "servers")]
            return
        moved = {"node": other.id} if claims_it else {}
        rows_of(each, "servers").extend(
            {"object": "server", "attributes": server | moved} for server in listed
        )

    panel.interceptor = rewriting(list_twice, when=reads_nodes)
    api = start()
    api.sync()

    assert requests_of_a_poll(api, panel) == A_POLL
    assert (api.memory_on(node), api.memory_on(other)) == ((4096, 0), (0, 0))


@pytest.mark.parametrize(
    ("odd", "named"),
    [
        ({"port": 255650}, "Allocation 1 with port 255650"),
        ({"port": None}, "Allocation 1 is"),
        ({"ip": ""}, "Allocation 1 with port 25565"),
        ({"assigned": None}, "Allocation 1 with port 25565"),
        ({"id": None}, "An allocation"),
    ],
)
def test_an_odd_allocation_is_named_and_not_sold(panel, node, start, odd, named):
    panel.interceptor = rewriting(lambda n: rows_of(n, "allocations")[0]["attributes"].update(odd))
    api = start()

    [warning] = api.node(node)["warnings"]
    assert warning.startswith(named)
    assert sorted(ports_of(api.hold(ports={"count": 3}))) == [25566, 25567, 25568]
    assert limited_by(api.reserve()) == ["ports"]


def test_an_ip_is_in_use_though_its_servers_port_is_odd(panel, node, start):
    panel.allocations[panel.add_server(node).allocation_id].port = 255650
    api = start()

    assert api.reserve(ports={"dedicated_ip": True}).status_code == 409
    assert api.node(node)["free_ports"] == 3


@pytest.mark.parametrize(
    "odd",
    [
        {"limits": {"memory": None, "disk": -1, "cpu": 0}},
        {"limits": None},
        {"external_id": [], "status": {}, "egg": 0, "uuid": False},
        {"id": None},
    ],
)
def test_an_odd_server_frees_no_room_and_stops_no_sale(panel, node, start, database, odd):
    panel.add_server(node, memory=2048, external_id="7")
    api = start()
    panel.add_server(node, memory=3072)
    panel.interceptor = rewriting(
        lambda each: [row["attributes"].update(odd) for row in rows_of(each, "servers")],
        when=reads_nodes,
    )

    api.sync()

    assert 5120 <= api.memory_on(node)[0] <= 5120 + 2048, "at worst, as one with no limit besides"
    assert api.node(node)["warnings"]
    assert database.sql("SELECT FROM servers WHERE external_id = '7' AND memory = 2048")
    assert api.hold()["node_id"] == node.id
    assert requests_of_a_poll(api, panel) == A_POLL


def test_a_negative_limit_takes_nothing_off_the_other_servers(panel, node, start):
    panel.add_server(node, memory=4096, disk=0)
    panel.add_server(node, memory=-1, disk=-1)
    api = start()

    assert (api.node(node)["sellable"], api.memory_on(node)) == (True, (4096 + 2048, 0))


def test_odd_fields_of_a_node_and_its_location_leave_what_was_known(panel, node, start):
    api = start()
    node.overrides = {"name": None, "fqdn": [], "tags": 7, "memory_overallocate": None}
    panel.locations[node.location_id].short = None

    api.sync()

    found = api.node(node, "eu")
    assert (found["name"], found["fqdn"], found["sellable"]) == (node.name, node.fqdn, True)
    assert len(found["warnings"]) == 4
    assert requests_of_a_poll(api, panel) == A_POLL


def test_a_location_that_the_panel_never_lists_is_not_asked_for_at_every_poll(panel, node, start):
    node.overrides = {"location_id": 99}
    api = start()

    assert requests_of_a_poll(api, panel) == A_POLL
    assert api.hold(location="99")["node_id"] == node.id


def test_a_panel_with_neither_locations_nor_tags_is_called_unsupported(panel, node, roost):
    panel.interceptor = rewriting(
        lambda each: each.pop("location_id"), when=lambda call: call.path.startswith("/nodes")
    )

    assert "not supported" in roost.complaint("sync")


def test_a_sync_that_can_read_no_node_fails(node, roost):
    node.overrides = {"memory": "plenty"}

    assert "No node of the panel can be read" in roost.complaint("sync")


def test_a_node_with_a_reused_id_inherits_nothing(panel, node, start, database):
    panel.add_node(memory=1)
    old = panel.add_server(node, memory=4096)
    api = start()
    ok(api.admin.put(f"/v1/admin/nodes/{node.id}/load", json={"cpu": 99}))
    database.sql("INSERT INTO node_failures (node_id, at) VALUES ($1, now())", node.id)

    panel.delete_node(node)
    new = panel.add_node(id=node.id, ports=[30000, 30001])
    panel.add_server(new, id=old.id + 1, memory=4096)
    api.poll()

    found = api.node(new)
    assert (found["load"], found["recent_failures"], found["server_count"]) == ({}, 0, 1)
    assert (found["free_ports"], ports_of(api.hold())) == (1, [30001])


def test_a_server_with_a_reused_id_inherits_no_charge(panel, node, start):
    server = panel.add_server(node, memory=4096)
    api = start()

    server.uuid, server.memory = str(uuid.uuid4()), 0
    api.poll()

    assert api.memory_on(node) == (2048, 0)

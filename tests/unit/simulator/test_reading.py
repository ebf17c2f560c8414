import json

import pytest

from app.demo.panel import SECRET_MARKER

pterodactyl_only = pytest.mark.parametrize("flavour", ["pterodactyl"])
NULL_RESOURCE = {"object": "null_resource", "attributes": None}


def test_lists_are_in_id_order_only_when_asked(panel, client):
    for _ in range(5):
        panel.add_node()

    assert client.ids("/nodes") != [1, 2, 3, 4, 5]
    assert client.ids("/nodes?sort=id") == [1, 2, 3, 4, 5]
    assert client.ids("/nodes?sort=-id") == [5, 4, 3, 2, 1]


def test_later_sorts_break_ties(panel, client):
    for memory in (2048, 1024, 2048):
        panel.add_node(memory=memory)

    assert client.ids("/nodes?sort=memory,-id") == [2, 3, 1]


def test_unknown_sorts_are_refused_except_on_allocations(panel, client, refusal):
    panel.add_node()

    assert refusal(client.get("/nodes?sort=name")) == (400, "InvalidSortQuery")
    assert client.ids("/nodes/1/allocations?sort=name") == client.ids("/nodes/1/allocations")


def test_links_keep_only_the_page(panel, client):
    for _ in range(3):
        panel.add_node()

    pagination = client.get("/nodes?sort=id&per_page=1&page=2").json()["meta"]["pagination"]

    assert pagination["links"] == {
        "previous": f"{panel.url}/api/application/nodes?page=1",
        "next": f"{panel.url}/api/application/nodes?page=3",
    }


def test_a_deletion_between_pages_hides_a_surviving_row(panel, client):
    nodes = [panel.add_node() for _ in range(4)]

    first = client.ids("/nodes?sort=id&per_page=2")
    panel.delete_node(nodes[0])

    assert first + client.ids("/nodes?sort=id&per_page=2&page=2") == [1, 2, 4]


def test_filters_match_substrings_in_any_case_and_commas_mean_or(panel, client):
    node = panel.add_node()
    for external_id in ("Order-1", "order-12", "7", None):
        panel.add_server(node, external_id=external_id)

    assert client.ids("/servers?sort=id&filter[external_id]=ORDER-1") == [1, 2]
    assert client.ids("/servers?sort=id&filter[external_id]=12,7") == [2, 3]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("filter[server_id]=0", [1, 2]),
        ("filter[server_id]=false", [1, 2]),
        ("filter[server_id]=1", [3]),
        ("filter[server_id]=", [1, 2, 3]),
        ("filter[port]=25566", [2]),
        ("filter[port]=2556", []),
    ],
)
def test_allocation_filters_are_exact(panel, client, query, expected):
    panel.add_server(panel.add_node(ports=3), allocations=[3])

    assert sorted(client.ids(f"/nodes/1/allocations?{query}")) == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("include=servers,allocations", {"servers", "allocations"}),
        ("include[0]=servers&include[1]=allocations", {"servers", "allocations"}),
        ("include=servers&include=allocations", {"allocations"}),
        ("include=sevrers", set()),
    ],
)
def test_ways_of_asking_for_includes(panel, client, query, expected):
    panel.add_node()

    assert set(client.attributes(f"/nodes/1?{query}").get("relationships", {})) == expected


def test_includes_stop_two_levels_down(panel, client):
    panel.add_server(panel.add_node())

    node = client.attributes("/nodes/1?include=servers.allocations.node")

    (server,) = node["relationships"]["servers"]["data"]
    (allocation,) = server["attributes"]["relationships"]["allocations"]["data"]
    assert "relationships" not in allocation["attributes"]


def test_revoking_a_permission_empties_an_include_without_an_error(panel, client):
    panel.add_server(panel.add_node())
    panel.keys[panel.key].read.discard("servers")

    related = client.attributes("/nodes/1?include=servers,allocations")["relationships"]

    assert related["servers"] == NULL_RESOURCE
    assert len(related["allocations"]["data"]) == 20


def test_including_a_transfer_crashes(panel, client):
    panel.add_server(panel.add_node())

    assert client.get("/servers/1?include=transfer").status_code == 500


def test_too_many_servers_in_one_reply_exhaust_php(panel, client, refusal):
    for node in (panel.add_node(), panel.add_node()):
        panel.add_server(node)
    panel.max_servers_per_reply = 1

    assert refusal(client.get("/nodes?include=servers")) == (500, "FatalError")
    assert client.get("/nodes?include=servers&per_page=1").status_code == 200


def test_sums_count_every_status_and_follow_direct_edits(panel, client):
    node = panel.add_node()
    panel.add_server(node, memory=1000, status="suspended")
    panel.add_server(node, memory=0)
    panel.add_server(node, memory=1, status="install_failed").memory = 200

    assert client.attributes("/nodes/1")["allocated_resources"]["memory"] == 1200


def test_a_transfer_holds_ports_on_both_nodes_until_it_finishes(panel, client):
    old, new = panel.add_node(), panel.add_node()
    server = panel.add_server(old, memory=512)

    def usage(node):
        memory = client.attributes(f"/nodes/{node.id}")["allocated_resources"]["memory"]
        return memory, len(client.ids(f"/nodes/{node.id}/allocations?filter[server_id]=1"))

    panel.begin_transfer(server, new)
    assert (usage(old), usage(new)) == ((512, 1), (0, 1))

    panel.finish_transfer(server)
    assert (usage(old), usage(new)) == ((0, 0), (512, 1))
    assert panel.allocations[server.allocation_id].node_id == new.id


def test_external_ids_are_matched_loosely_by_pterodactyl_alone(panel, client, flavour):
    panel.add_server(panel.add_node(), external_id="Café")

    assert client.get("/servers/external/Café").status_code == 200
    assert client.get("/servers/external/cafe").is_success == (flavour == "pterodactyl")


def test_an_external_id_with_a_slash_is_never_found(panel, client):
    panel.add_server(panel.add_node(), external_id="a/b")

    assert client.get("/servers/external/a%2Fb").status_code == 404


def test_every_server_carries_the_secret_marker(panel, client):
    panel.add_server(panel.add_node())
    client.create(port=2).raise_for_status()

    for server in (client.attributes("/servers/1"), client.attributes("/servers/2")):
        assert SECRET_MARKER in server["name"]
        assert SECRET_MARKER in server["container"]["startup_command"]
        assert SECRET_MARKER in json.dumps(server["container"]["environment"])


def test_overrides_garble_a_record_or_add_to_it(panel, client):
    node = panel.add_node()
    node.overrides = {"memory": "lots", "cpu_threads": 8}
    panel.add_server(node).overrides = {"limits": None}

    shown = client.attributes("/nodes/1?include=servers")

    assert (shown["memory"], shown["cpu_threads"]) == ("lots", 8)
    assert shown["relationships"]["servers"]["data"][0]["attributes"]["limits"] is None


@pterodactyl_only
def test_an_upgrade_to_pelican_turns_locations_into_tags(panel, client):
    panel.add_node(location=panel.add_location("us"))
    assert client.attributes("/nodes/1")["location_id"] == 1

    panel.flavour = "pelican"

    node = client.attributes("/nodes/1")
    assert (node["tags"], "location_id" in node) == (["us"], False)
    assert "The route" in client.get("/locations").json()["errors"][0]["detail"]
    assert client.get("/nodes").headers["X-RateLimit-Limit"] == "256"


@pytest.mark.parametrize(
    ("flavour", "size", "overallocate", "largest"),
    [
        ("pterodactyl", 100, 0, 100),
        ("pterodactyl", 100, 15, 115),
        ("pterodactyl", 100, -1, 99),
        ("pelican", 100, 15, 114),
        ("pelican", 100, -1, 200),
        ("pelican", 0, 0, 200),
    ],
)
def test_largest_deployable_server(panel, client, size, overallocate, largest):
    panel.add_node(memory=size, memory_overallocate=overallocate)

    def is_deployable(memory):
        return client.get(f"/nodes/deployable?memory={memory}&disk=1").json().get("data")

    assert max(filter(is_deployable, (99, 100, 101, 114, 115, 116, 200))) == largest


def test_deployable_ignores_maintenance_and_ports_but_not_privacy_or_place(panel, client):
    eu, us = panel.add_location("eu"), panel.add_location("us")
    closed = panel.add_node(location=eu, maintenance_mode=True, ports=0)
    panel.add_node(location=eu, public=False)
    panel.add_node(location=us)

    query = "memory=1&disk=1&location_ids[0]=1&tags[]=nowhere&tags[]=eu"
    assert client.ids(f"/nodes/deployable?{query}") == [closed.id]


def test_deployable_is_paged_only_by_pterodactyl_and_on_request(panel, client, flavour):
    panel.add_node()

    assert "meta" not in client.get("/nodes/deployable?memory=1&disk=1").json()
    paged = client.get("/nodes/deployable?memory=1&disk=1&page=1").json()
    assert ("meta" in paged) == (flavour == "pterodactyl")

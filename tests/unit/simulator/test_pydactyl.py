"""A client that we did not write must be able to work the simulated panel."""

import pytest
from pydactyl import PterodactylClient
from pydactyl.exceptions import PterodactylApiError

# The client reads the egg from its nest before every create, and Pelican has no nests.
creates = pytest.mark.parametrize("flavour", ["pterodactyl"])


@pytest.fixture
def dactyl(panel):
    return PterodactylClient(panel.url, panel.key)


def create(dactyl, **where):
    sizes = {"memory_limit": 2048, "swap_limit": 0, "disk_limit": 4096}
    return dactyl.servers.create_server(
        "Survival", user_id=1, nest_id=1, egg_id=1, **sizes, **where
    )


def test_it_pages_through_every_server(panel, dactyl):
    node = panel.add_node()
    for _ in range(120):
        panel.add_server(node)

    listed = dactyl.servers.list_servers().collect()

    assert sorted(item["attributes"]["id"] for item in listed) == list(panel.servers)
    assert [call.query for call in panel.requests] == [{}, {"page": "2"}, {"page": "3"}]


def test_it_lists_nodes_and_their_ports(panel, dactyl):
    panel.add_server(panel.add_node(ports=60))

    (node,) = dactyl.nodes.list_nodes(includes=["servers"]).collect()
    ports = dactyl.nodes.list_node_allocations(node["attributes"]["id"]).collect()

    assert len(node["attributes"]["relationships"]["servers"]["data"]) == 1
    assert sorted(port["attributes"]["port"] for port in ports) == list(range(25565, 25625))


@creates
@pytest.mark.parametrize("where", [{"default_allocation": 1}, {"location_ids": [1]}])
def test_it_creates_resizes_and_deletes_a_server(panel, dactyl, where):
    node = panel.add_node()

    assert create(dactyl, external_id="41", **where).status_code == 201
    server = dactyl.servers.get_server_info(external_id="41")
    assert server["container"]["environment"]["MAP"] == "world"

    dactyl.servers.update_server_build(
        server["id"],
        server["allocation"],
        memory_limit=8192,
        swap_limit=0,
        disk_limit=4096,
        cpu_limit=100,
        io_limit=500,
        database_limit=0,
        backup_limit=0,
    )
    assert panel.allocated(node)["memory"] == 8192

    assert dactyl.servers.delete_server(server["id"]).status_code == 204
    assert panel.servers == {}


@creates
def test_it_understands_a_refusal(panel, dactyl):
    panel.add_node(memory=1024)

    with pytest.raises(PterodactylApiError, match="NoViableNodeException"):
        create(dactyl, location_ids=[1])

"""A client that we did not write, through nginx and the gateway."""

import pytest
from pydactyl import PterodactylClient
from pydactyl.exceptions import PterodactylApiError


def test_it_creates_and_resizes_servers_while_there_is_room(panel, install, nginx, billing_key):
    node = panel.add_node(memory=8192)
    api = install()
    api.hold(memory=2048)
    servers = PterodactylClient(nginx.url, billing_key).servers
    sizes = {"swap_limit": 0, "disk_limit": 4096, "cpu_limit": 100, "io_limit": 500}
    sizes |= {"database_limit": 0, "backup_limit": 0}

    def create(**where):
        reply = servers.create_server("Survival", 1, 1, 1, memory_limit=2048, **sizes, **where)
        return reply.json()["attributes"]

    def resize(server, memory):
        servers.update_server_build(server["id"], server["allocation"], memory, **sizes)

    deployed = create(location_ids=[node.location_id])
    port = panel.allocations_on(node)[5]
    assert create(default_allocation=port.id)["allocation"] == port.id
    resize(deployed, 4096)
    assert api.memory_on(node) == (6144, 2048)

    with pytest.raises(PterodactylApiError, match="DisplayException"):
        resize(deployed, 6144)
    with pytest.raises(PterodactylApiError, match="NoViableNodeException"):
        create(location_ids=[node.location_id])
    assert panel.allocated(node)["memory"] == 6144

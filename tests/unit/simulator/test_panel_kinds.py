"""What only some panels do: transfers, Pterodactyl 2, and replies recorded from running ones."""

import httpx
import pytest

from app.demo.panel import Wings
from tests.support.shared import reference

second_pterodactyl = pytest.mark.parametrize("flavour", ["pterodactyl2"])


@pytest.mark.parametrize("flavour", ["pterodactyl", "pterodactyl2", "pelican"])
def test_a_transfer_shows_in_the_targets_ports_until_it_fails(panel, client):
    server, target = panel.add_server(panel.add_node()), panel.add_node(ports=1)

    def owner():
        [port] = client.get("/nodes/2/allocations?include=server").json()["data"]
        return port["attributes"]["relationships"]["server"]["attributes"]

    panel.begin_transfer(server, target)
    assert (owner()["id"], owner()["node"]) == (server.id, 1)
    panel.fail_transfer(server)
    assert (owner(), server.node_id) == (None, 1)


@second_pterodactyl
def test_pterodactyl_2_includes_a_transfer_limits_pages_and_has_no_nests(panel, client):
    server, target = panel.add_server(panel.add_node()), panel.add_node()

    def transfer():
        related = client.attributes("/servers/1?include=transfer")["relationships"]
        return related["transfer"]["attributes"]

    assert transfer() is None
    panel.begin_transfer(server, target, [25])
    assert (transfer()["new_node"], transfer()["new_allocation"]) == (2, 25)
    paths = "/nodes?per_page=100", "/nodes/1?per_page=101", "/nests/1/eggs/1", "/eggs/1"
    assert [client.get(path).status_code for path in paths] == [200, 422, 404, 200]


@second_pterodactyl
def test_pterodactyl_2_deploys_by_node_tags(panel, client):
    panel.add_node(games=["rust"])
    panel.add_node(reserved_for=["premium"])
    rust = panel.add_egg("Rust", games=["rust"])

    assert client.deploy().status_code == 400
    assert client.deploy(egg=rust.id).json()["attributes"]["node"] == 1
    assert client.deploy({"tags": ["premium", 999]}).json()["attributes"]["node"] == 2
    assert client.deploy({"tags": ["premuim"]}).status_code == 422
    assert client.ids("/nodes/deployable?memory=1&disk=1") == [1]


@pytest.mark.parametrize(
    ("flavour", "name", "where"),
    [
        ("pterodactyl", "deploy_range_over_1000", {"port_range": ["25000-26500"]}),
        ("pterodactyl", "deploy_reversed_range", {"port_range": ["25600-25570"]}),
        ("pterodactyl", "wings_500", {}),
        ("pelican", "create_locations_only", None),
    ],
)
def test_a_refusal_is_the_recorded_one(panel, client, flavour, name, where):
    recorded = reference(f"panel/recorded/{flavour}_{name}.json")
    panel.add_node(wings=Wings(error_status=500))
    no_tags = {"locations": [1], "dedicated_ip": False, "port_range": []}

    answer = client.create(deploy=no_tags) if where is None else client.deploy(where)

    assert (answer.status_code, answer.json()) == (recorded["status"], recorded["body"])


@pytest.mark.parametrize("flavour", ["pelican"])
def test_pelican_gives_no_port_to_an_order_that_lists_none(panel, client):
    panel.add_node()
    assert client.deploy().json()["attributes"]["allocation"] is None


@pytest.mark.parametrize("flavour", ["pterodactyl"])
def test_each_node_has_a_wings_at_the_address_that_it_shows(panel, client):
    panel.add_node()
    panel.serve_wings()
    panel.add_node(wings=Wings(unreachable=True))
    first, second = (
        "{scheme}://{fqdn}:{daemon_listen}/api/system".format(**client.attributes(f"/nodes/{n}"))
        for n in (1, 2)
    )

    answer = httpx.get(first, trust_env=False)
    assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    with pytest.raises(httpx.TransportError):
        httpx.get(second, trust_env=False)

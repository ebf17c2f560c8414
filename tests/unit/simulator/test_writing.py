from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from app.demo.panel import Wings

pterodactyl_only = pytest.mark.parametrize("flavour", ["pterodactyl"])
LIMITS = {"memory": 4096, "swap": 0, "disk": 2048, "io": 500, "cpu": 200}


def broken_rules(response):
    assert response.status_code == 422
    return {
        each["meta"]["source_field"]: each["meta"]["rule"] for each in response.json()["errors"]
    }


def race(panel, *calls):
    """Have every call pass the panel's checks before any of them commits."""
    panel.commit_seconds = 0.4
    with ThreadPoolExecutor(len(calls)) as pool:
        return sorted(response.status_code for response in pool.map(lambda call: call(), calls))


def test_naming_a_port_skips_every_check_on_its_node(panel, client):
    panel.add_node(memory=512, public=False, maintenance_mode=True)

    created = client.create(port=1, memory=8192)

    assert (created.status_code, created.json()["attributes"]["status"]) == (201, "installing")
    assert panel.allocations[1].server_id == 1


def test_numbers_and_flags_may_be_sent_as_text(panel, client):
    panel.add_node()

    assert client.create(port="1", memory="2048", user="7", oom_disabled="0").status_code == 201
    server = panel.servers[1]
    assert (server.memory, server.user, server.oom_disabled) == (2048, 7, False)


@pterodactyl_only
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"external_id": 41}, {"external_id": "string"}),
        ({"external_id": "x" * 192}, {"external_id": "between"}),
        ({"external_id": " TAKEN "}, {"external_id": "unique"}),
        ({"limits": LIMITS | {"io": 9}}, {"limits.io": "between"}),
        ({"limits": LIMITS | {"memory": -1}}, {"limits.memory": "min"}),
        ({"limits": LIMITS | {"disk": "big"}}, {"limits.disk": "integer"}),
        ({"startup": " ", "name": None}, {"startup": "required", "name": "required"}),
        ({"feature_limits": {"backups": 0}}, {"feature_limits.databases": "present"}),
        ({"allocation": {}}, {"allocation.default": "required"}),
        ({"allocation": {"default": 1, "additional": [20]}}, {"allocation.additional.0": "exists"}),
        ({"deploy": None}, {"deploy": "required"}),
        ({"deploy": {"locations": [1], "dedicated_ip": False}}, {"deploy.port_range": "present"}),
    ],
)
def test_an_invalid_create_names_its_faults_and_changes_nothing(panel, client, fields, expected):
    panel.add_server(panel.add_node(), external_id="taken", allocations=[20])

    assert broken_rules(client.create(port=1, **fields)) == expected
    assert list(panel.servers) == [1]


def test_deploy_overrides_a_named_port_and_checks_capacity(panel, client, refusal):
    panel.add_node(memory=512)
    roomy = panel.add_node(memory=1024)

    assert client.deploy(port=1).json()["attributes"]["node"] == roomy.id
    assert refusal(client.deploy()) == (400, "NoViableNodeException")


def test_deploy_keeps_to_its_place(panel, client):
    panel.add_node(ports=1000)
    wanted = panel.add_node(location=panel.add_location("us"), ports=1)

    created = client.deploy({"locations": [wanted.location_id], "tags": ["us"]})

    assert created.json()["attributes"]["node"] == wanted.id


def test_deploy_honours_port_ranges_and_ignores_malformed_ones(panel, client, refusal):
    panel.add_node(ports=[25565, 27015])

    created = client.deploy({"port_range": [" 27000-27020 ", "junk"]})
    assert panel.allocations[created.json()["attributes"]["allocation"]].port == 27015
    assert refusal(client.deploy({"port_range": ["27015"]})) == (400, "NoViableAllocationException")
    assert client.deploy({"port_range": ["27000 to 27020"]}).status_code == 201


def test_a_dedicated_ip_is_one_that_nobody_uses(panel, client):
    node = panel.add_node()
    panel.add_server(node)
    spare, _ = panel.add_ports(node, [25565, 25566], ip="203.0.113.9")

    created = client.deploy({"dedicated_ip": True, "port_range": ["25565"]})

    assert created.json()["attributes"]["allocation"] == spare.id
    assert client.deploy({"dedicated_ip": True, "port_range": ["25566"]}).status_code == 400


@pterodactyl_only
def test_an_additional_port_beside_deploy_is_taken_from_its_owner(panel, client):
    victim = panel.add_server(panel.add_node())

    thief = client.deploy(allocation={"additional": [victim.allocation_id]}).json()["attributes"]

    assert panel.allocations[victim.allocation_id].server_id == thief["id"]


@pterodactyl_only
def test_simultaneous_deploys_oversell(panel, client):
    node = panel.add_node(memory=1024, ports=1000)

    race(panel, *[client.deploy] * 5)

    assert panel.allocated(node)["memory"] > node.memory


@pytest.mark.parametrize(("flavour", "loser"), [("pterodactyl", 500), ("pelican", 201)])
def test_racing_for_one_primary_port(panel, client, loser):
    panel.add_node()

    assert race(panel, *[lambda: client.create(port=1)] * 2) == [201, loser]
    assert panel.allocations[1].server_id == 1


@pterodactyl_only
def test_racing_for_one_external_id_crashes_the_loser(panel, client):
    panel.add_node()

    statuses = race(
        panel,
        lambda: client.create(port=1, external_id="7"),
        lambda: client.create(port=2, external_id="7"),
    )

    assert statuses == [201, 500]


@pytest.mark.parametrize(
    ("flavour", "wings", "expected", "row_stays"),
    [
        ("pterodactyl", Wings(unreachable=True), (504, "DaemonConnectionException"), False),
        ("pterodactyl", Wings(error_status=429), (429, "DaemonConnectionException"), False),
        ("pelican", Wings(unreachable=True), (500, "ConnectionException"), False),
        ("pelican", Wings(error_status=429), (500, "RequestException"), True),
    ],
)
def test_a_create_that_wings_fails(panel, client, refusal, wings, expected, row_stays):
    panel.add_node(wings=wings)

    assert refusal(client.create(port=1)) == expected
    assert bool(panel.servers) == bool(panel.allocations[1].server_id) == row_stays


@pterodactyl_only
def test_a_server_appears_and_vanishes_even_after_its_caller_hangs_up(panel, client, wait_until):
    panel.add_node(wings=Wings(delay=0.3, unreachable=True))
    client.timeout = httpx.Timeout(5, read=0.05)
    with pytest.raises(httpx.ReadTimeout):
        client.create(port=1)
    client.timeout = 5

    wait_until(lambda: panel.servers)
    assert client.attributes("/servers/1")["status"] == "installing"
    wait_until(lambda: not panel.servers)


def test_servers_finish_installing_only_when_the_panel_is_set_to(panel, client, wait_until):
    panel.add_node()
    client.create(port=1)
    panel.install_seconds = 0.01
    client.create(port=2)

    wait_until(lambda: panel.servers[2].status is None)
    assert panel.servers[1].status == "installing"


def test_a_build_ignores_capacity_and_a_dead_node(panel, client):
    node = panel.add_node(memory=1024, wings=Wings(unreachable=True))
    server = panel.add_server(node, allocation_limit=3)

    assert client.build(server, limits=LIMITS, memory=1).status_code == 200
    assert (server.memory, server.allocation_limit) == (4096, None)


@pytest.mark.parametrize(("flavour", "memory"), [("pterodactyl", 4096), ("pelican", 1024)])
def test_flat_build_limits_work_on_pterodactyl_alone(panel, client, memory):
    server = panel.add_server(panel.add_node(), memory=1024)

    assert client.build(server, **LIMITS).status_code == 200
    assert server.memory == memory


@pytest.mark.parametrize(("flavour", "status"), [("pterodactyl", 422), ("pelican", 500)])
def test_a_build_needs_the_primary_port(panel, client, status):
    server = panel.add_server(panel.add_node())
    body = {"limits": LIMITS, "feature_limits": {"databases": 0, "backups": 0}}

    assert client.patch("/servers/1/build", json=body).status_code == status
    assert server.memory == 1024


def test_a_build_swaps_ports_and_skips_unavailable_ones(panel, client):
    node = panel.add_node(ports=4)
    server = panel.add_server(node, allocations=[1, 2])
    panel.add_server(node, allocations=[3])
    (elsewhere,) = panel.add_ports(panel.add_node(ports=0), 1)

    assert client.build(server, allocation=3).status_code == 400
    client.build(server, add_allocations=[3, 4, elsewhere.id], remove_allocations=[2])

    assert [allocation.id for allocation in panel.allocations_of(server)] == [1, 4]


def test_deleting_from_a_dead_node_takes_force_and_frees_ports_everywhere(panel, client):
    node, other = panel.add_node(ports=1), panel.add_node(ports=1)
    client.create(allocation={"default": 1, "additional": [2]}).raise_for_status()
    assert panel.allocations_on(other)[0].server_id == 1
    node.wings = Wings(unreachable=True)

    assert client.delete("/servers/1").is_server_error
    assert client.delete("/servers/1/force").status_code == 204
    assert [allocation.server_id for allocation in panel.allocations.values()] == [None, None]

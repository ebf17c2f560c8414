"""Panels that serve only so much at once, or only past a gateway."""

import json

import pytest

from app.demo.panel import Reply
from tests.support.client import ok
from tests.support.faults import is_page, paths


@pytest.mark.parametrize("flavour", ["pterodactyl2"])
def test_pterodactyl_2_is_read_in_the_pages_that_it_allows(panel, start):
    servers = [panel.add_server(panel.add_node(ports=2)) for _ in range(110)]
    api = start()
    assert len(api.nodes()) == 110
    assert ok(api.anyone.get("/readyz"))["panel"]["kind"] == "pterodactyl"

    for server in servers[:8]:
        panel.delete_server(server)
    api.sync()

    assert sum(node["server_count"] for node in api.nodes()) == 102
    assert [int(call.query.get("per_page", 0)) > 100 for call in panel.requests].count(True) == 1


def test_a_node_with_too_many_ports_for_one_reply_is_read_in_pages(panel, start):
    nodes = [panel.add_node(ports=1) for _ in range(48)]
    huge = nodes[5]
    panel.add_ports(huge, range(10_000, 14_499))
    panel.add_server(huge)
    panel.max_allocations_per_reply = 3000

    api = start()
    assert (api.node(huge)["reasons"], api.node(huge)["free_ports"]) == ([], 4499)

    failures = []
    panel.interceptor = lambda call, reply: failures.append(call) if reply.status != 200 else None
    panel.requests.clear()
    api.sync()
    assert failures == [], "it is not asked again for what it could not serve"
    assert paths(panel).count(f"/nodes/{huge.id}/allocations") == 2
    assert [call.query["per_page"] for call in panel.requests if is_page(call)][-2:] == ["16"] * 2


def test_pages_of_ports_that_skip_a_row_are_not_believed(panel, start):
    node, _ = panel.add_node(ports=300), panel.add_node()
    panel.max_allocations_per_reply = 200
    api = start()
    assert api.node(node)["free_ports"] == 300

    def repeat_a_row(call, reply):
        if call.path.endswith("/allocations") and call.query.get("page") == "2":
            document = reply.document
            document["data"][0] = document["data"][1]
            return Reply.json(200, document)
        return None

    panel.interceptor = repeat_a_row
    api.sync()
    assert (api.node(node)["reasons"], api.node(node)["free_ports"]) == (["unreadable"], 300)


def test_a_sign_in_gateway_is_named_and_passed_with_headers(panel, roost, database):
    panel.add_node()
    sign_in = Reply(302, headers={"Location": "https://sso.example.com/login?to=/api/application/"})
    panel.interceptor = lambda call, _: None if call.headers.get("x-token") == "s3cret" else sign_in

    assert "sign-in gateway" in (line := roost.complaint("sync"))
    assert "ROOST_PANEL_HEADERS" in line
    done = roost.run("sync", panel_headers=json.dumps({"X-Token": "s3cret"}))
    assert done.returncode == 0
    assert "s3cret" not in done.stdout + done.stderr + database.everything()

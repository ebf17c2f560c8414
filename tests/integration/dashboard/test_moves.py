"""Emptying a node and making room, as a host who never leaves the dashboard."""

import html
import re

from tests.support.client import limited_by, ok
from tests.support.moves import PLANS, carry_out


def follow(host, page, label):
    address = html.unescape(re.search(rf'href="/dashboard([^"]+)">{label}<', page)[1])
    return host.page(address)


def approve(host, preview, **more):
    form = preview[preview.index('id="approve"') :]
    fields = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form)
    return host.http.post("/moves", data={name: html.unescape(v) for name, v in fields} | more)


def test_a_node_is_emptied_from_its_page(panel, nodes, start, visitor, database):
    alder, birch, cedar = nodes
    server = panel.add_server(alder, memory=4096, external_id="<b>7</b>")
    api = start()
    host = visitor(api)
    page = follow(host, host.page("/locations/eu"), "alder")
    assert "&lt;b&gt;7" in page
    preview = follow(host, page, "Empty this node")
    assert "stops the server, changes its address, and does not start it again" in preview
    assert database.sql("SELECT FROM claims") == []

    # What the host saw is what is held, or else nothing is.
    crowd = panel.add_server(birch, memory=16384)
    api.sync()
    outdated = approve(host, preview)
    assert (outdated.status_code, database.sql("SELECT FROM claims")) == (409, [])
    assert "no longer fit" in outdated.text
    panel.delete_server(crowd)
    api.sync()
    first, again = (approve(host, outdated.text, drain="true") for _ in range(2))
    [made] = ok(api.admin.get(PLANS))["items"]
    assert made["id"] in first.headers["location"]
    assert made["id"] in again.headers["location"]
    assert made["moves"][0]["to_node_id"] == cedar.id

    checklist = follow(host, host.page(f"/nodes/{alder.id}"), "Follow its move plan")
    assert f"/admin/servers/view/{server.id}/manage" in checklist
    assert f"{cedar.ip}:25565" in checklist
    assert "0 of 1 moved" in host.page("/moves")
    carry_out(panel, api, *made["moves"])
    assert "1 of 1 moved" in host.page(f"/moves/{made['id']}")
    assert api.node(alder)["reasons"] == ["drained"]


def test_whatever_lacks_room_offers_to_make_it(panel, nodes, start, visitor, database):
    servers = [panel.add_server(node, memory=1024) for node in nodes[1:]]
    api = start()
    host, lapsed = visitor(api), api.hold(memory=16384)
    database.pass_time(3600)
    panel.add_server(nodes[0], memory=1024)
    api.sync()
    ok(api.store.put("/v1/plans/big", json={"name": "Big", "memory": 16384, "disk": 1}))
    assert "Make room for 16 GiB in eu" in follow(host, host.page("/stock"), "Make room")

    assert limited_by(api.upgrade(servers[0], memory=20000)) == ["memory"]
    address = re.search(r'href="/dashboard([^"]+)">Make room<', host.page("/moves"))[1]
    assert "short of 3616 MiB of memory" in host.http.get(html.unescape(address)).text
    assert "Upgrade refused" in host.page(f"/nodes/{nodes[1].id}")

    assert limited_by(api.confirm(lapsed, external_id="7")) == ["memory"]
    assert "Make room" in host.page(f"/reservations/{lapsed['id']}")
    assert approve(host, follow(host, host.page("/waiting"), "Make room")).status_code == 303
    [made] = ok(api.admin.get(PLANS))["items"]
    carry_out(panel, api, *made["moves"])
    assert (len(made["moves"]), api.get(lapsed)["status"]) == (1, "confirmed")


def test_a_viewer_sees_the_moves_and_holds_nothing(panel, nodes, api, visitor, keyring):
    panel.add_server(nodes[0])
    api.sync()
    viewer = visitor(api, keyring("create", "viewer", "guest"))
    assert "Hold the room" not in viewer.page("/moves/preview", node=nodes[0].id)
    assert viewer.act("/moves").status_code == 403
    for path, status in {"/nodes/99": 404, "/moves/mp_1": 404, "/moves/preview": 422}.items():
        assert viewer.http.get(path).status_code == status

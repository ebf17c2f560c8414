"""A partial, forbidden or garbled reply is never read as free room."""

import uuid
from dataclasses import replace
from threading import Event

import pytest

from app.demo.panel import Reply
from app.panel.client import HEAVY
from tests.support.client import ok, refusal
from tests.support.faults import HTML, paths, reads_contents, rewriting
from tests.support.replica import eventually

UNAVAILABLE = (503, "panel_unavailable")


@pytest.fixture
def node(panel):
    node = panel.add_node(memory=4096)
    panel.add_server(node, memory=3072)
    return node


@pytest.fixture
def api(node, start):
    return start()


def empty_list(total):
    pagination = {"total": total, "per_page": 250, "total_pages": 1}
    return Reply.json(200, {"object": "list", "data": [], "meta": {"pagination": pagination}})


def test_the_last_good_data_stays_whatever_the_panel_says(api, panel, node):
    faults = {
        "a web page": lambda reply: Reply(200, b"<html>Just a moment</html>", HTML),
        "a proxy's error": lambda reply: Reply(502, b"<html>Bad Gateway</html>", HTML),
        "a proxy's 404": lambda reply: Reply(404, b"<html>Not Found</html>", HTML),
        "a redirect": lambda reply: Reply(302, b"", {"Location": f"{panel.url}/api/application/x"}),
        "a broken connection": lambda reply: Reply(200, reply.body, cut_off=True),
        "half the JSON": lambda reply: Reply(200, reply.body[: len(reply.body) // 2]),
        "no body": lambda reply: Reply(200, b""),
        "other JSON": lambda reply: Reply.json(200, {"data": []}),
    }
    before = api.nodes()
    for name, fault in faults.items():
        panel.interceptor = lambda call, reply, fault=fault: (
            fault(reply) if reads_contents(call) else None
        )
        assert refusal(api.try_sync()) == UNAVAILABLE, name
        assert api.nodes() == before, name
    panel.interceptor = lambda call, reply: empty_list(total=1)
    assert refusal(api.try_sync()) == UNAVAILABLE
    assert api.nodes() == before
    assert "/x" not in paths(panel)


def test_a_missing_permission_fails_the_read_and_is_named(api, panel, node):
    permissions = panel.keys[panel.key].read
    for resource in ("allocations", "servers", "locations", "nodes"):
        permissions.remove(resource)
        failed = api.try_sync()
        permissions.add(resource)

        assert refusal(failed) == UNAVAILABLE
        assert f"may not read {resource.capitalize()}" in failed.json()["detail"]
        assert api.memory_on(node) == (3072, 0)

    assert ok(api.anyone.get("/readyz"))["status"] == "degraded"
    api.sync()
    assert ok(api.anyone.get("/readyz"))["status"] == "ok"


def test_nothing_is_sold_before_the_first_full_read(node, panel, start):
    panel.keys[panel.key].read.remove("allocations")
    api = start(ready=False)
    eventually(lambda: "Allocations" in api.admin.get("/readyz").text)

    for answer in (api.anyone.get("/readyz"), api.reserve(), api.try_availability("anywhere")):
        assert refusal(answer) == UNAVAILABLE

    panel.keys[panel.key].read.add("allocations")
    eventually(lambda: api.reserve().status_code == 201)


def test_past_max_staleness_only_live_holds_are_served(api, panel, node, database, monkeypatch):
    monkeypatch.setattr("app.sync.refresh.POLL_PATIENCE", 0.3)
    paid, dropped = api.hold(memory=512), api.hold(memory=256)
    panel.stop()
    assert refusal(api.try_availability(fresh="true")) == UNAVAILABLE
    assert api.availability()["max_memory"] == 256

    database.age_mirror(3601)

    for answer in (api.reserve(memory=1), api.try_availability(), api.store.get("/v1/locations")):
        assert refusal(answer) == UNAVAILABLE
        assert answer.headers["Retry-After"]
    ok(api.extend(paid, ttl_seconds=3600))
    ok(api.confirm(paid, external_id="1"))
    ok(api.cancel(dropped))
    assert ok(api.admin.get("/v1/admin/locations/eu/nodes"))["stale"]
    assert ok(api.anyone.get("/readyz"))["panel"]["stale"]

    panel.start()
    api.sync()
    api.hold(memory=512)


@pytest.mark.parametrize(
    "garble",
    [
        lambda node: node.update(memory="plenty"),
        lambda node: node.update(maintenance_mode=None),
        lambda node: node["relationships"].update(servers={"object": "list", "data": None}),
    ],
    ids=["size", "flag", "servers"],
)
def test_a_garbled_node_stops_selling_and_the_others_go_on(api, panel, node, garble):
    other = panel.add_node(memory=512)
    panel.interceptor = rewriting(lambda each: each["id"] == node.id and garble(each))

    assert api.sync()["unreadable_nodes"] == [node.id]
    assert (api.node(node)["reasons"], api.memory_on(node)) == (["unreadable"], (3072, 0))
    assert api.hold(memory=1)["node_id"] == other.id

    panel.interceptor = None
    api.poll()
    assert api.node(node)["sellable"]


def test_a_node_that_never_answers_does_not_stop_the_first_read(node, panel, start):
    other = panel.add_node()
    panel.interceptor = lambda call, reply: (
        Reply(500, b"") if reads_contents(call) and node.uuid.encode() in reply.body else None
    )

    api = start()

    assert [(found["node_id"], found["sellable"]) for found in api.nodes()] == [
        (node.id, False),
        (other.id, True),
    ]


def test_a_changed_node_is_charged_the_larger_sum_until_it_is_reread(api, panel, node, database):
    other = panel.add_node(memory=256)
    api.poll()
    [server] = panel.servers.values()
    panel.interceptor = lambda call, reply: Reply(400, b"") if reads_contents(call) else None

    server.memory = 3584
    api.poll()
    assert api.memory_on(node) == (3584, 0)
    server.memory = 1024
    api.poll()
    assert api.memory_on(node) == (3072, 0)

    database.age_mirror(3601)
    api.poll()
    assert api.node(node)["reasons"] == ["stale"]
    assert api.hold(memory=1)["node_id"] == other.id

    server.memory = 3072
    api.poll()
    assert api.node(node)["sellable"], "a poll that matches its mirror refreshes it"


def test_a_server_or_node_is_dropped_only_on_proof(api, panel, node):
    def hide_servers(node):
        node["relationships"]["servers"]["data"] = []
        node["allocated_resources"] = {"memory": 0, "disk": 0}

    panel.interceptor = rewriting(hide_servers)
    api.sync()
    assert api.memory_on(node) == (3072, 0)

    panel.interceptor = lambda call, reply: empty_list(total=0) if call.path == "/nodes" else None
    api.sync()
    assert api.memory_on(node) == (3072, 0)

    panel.interceptor = lambda call, reply: (
        Reply(404, b"<html></html>", HTML) if call.path == "/servers/1" else None
    )
    panel.delete_server(panel.servers[1])
    api.sync()
    assert api.memory_on(node) == (3072, 0)

    panel.interceptor = None
    api.poll()
    assert api.memory_on(node) == (0, 0)


def test_another_panel_is_not_mirrored(api, panel, node):
    node.uuid = str(uuid.uuid4())
    panel.delete_server(panel.servers[1])

    failed = api.try_sync()

    assert refusal(failed) == UNAVAILABLE
    assert "roost sync --adopt" in failed.json()["detail"]
    assert api.memory_on(node) == (3072, 0)


def test_several_bad_nodes_in_a_row_do_not_stop_the_others(panel, start):
    nodes = [panel.add_node(ports=1) for _ in range(17)]

    def misbehave(call, reply):
        if reads_contents(call) and any(n.uuid.encode() in reply.body for n in nodes[:4]):
            return Reply(500, b"")
        return rewriting(lambda node: node["id"] == 17 and node.pop("relationships"))(call, reply)

    panel.interceptor = misbehave

    assert [node["node_id"] for node in start().nodes() if not node["sellable"]] == [1, 2, 3, 4, 17]


def test_a_known_node_whose_read_hangs_stops_selling(api, panel, node, monkeypatch):
    other = panel.add_node()
    api.poll()
    monkeypatch.setattr("app.panel.client.HEAVY", replace(HEAVY, seconds=1))
    release = Event()

    def hang(call, reply):
        if reads_contents(call) and node.uuid.encode() in reply.body:
            release.wait(30)

    panel.interceptor = hang
    panel.requests.clear()
    unreadable = api.sync()["unreadable_nodes"]
    release.set()

    assert (unreadable, api.node(other)["sellable"]) == ([node.id], True)
    assert sum(map(reads_contents, panel.requests)) == 3, "one page, then each node once"


def test_a_deleted_node_stops_selling_before_its_servers_are_accounted_for(api, panel, node):
    crowded = panel.add_node(memory=65536)
    for _ in range(30):
        panel.add_server(crowded, memory=1)
    api.poll()
    panel.delete_node(crowded)
    panel.interceptor = lambda call, reply: (
        Reply(400, b"") if call.path == "/servers" and call.query["sort"] == "id" else None
    )
    api.poll()
    assert api.hold(memory=1)["node_id"] == node.id

    panel.interceptor = None
    panel.requests.clear()
    api.poll()

    assert [found["node_id"] for found in api.nodes()] == [node.id]
    assert len(panel.requests) == 4, "the poll, the node, and one list for all its servers"

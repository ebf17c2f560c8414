"""What the pages say."""

import re
from dataclasses import replace

import pytest

from app.dashboard.formatting import portion
from app.monitoring.alerts import review_alerts
from app.placement.wording import amount
from app.reservations.view_cache import ViewCache
from tests.support.billing import Billing
from tests.support.client import ok
from tests.support.database import with_database


def test_amounts_are_in_units_that_people_use():
    sizes = [0, 512, 1536, 102400, 3 * 2**20, None]
    assert list(map(amount, sizes)) == [
        "0 GiB",
        "512 MiB",
        "1.5 GiB",
        "100 GiB",
        "3 TiB",
        "no limit",
    ]
    assert [amount(cpu, "cpu") for cpu in (50, 100)] == ["0.5 threads", "1 thread"]
    assert [portion(part, 2048, "disk") for part in (512, 1024)] == [
        "512 MiB of 2 GiB",
        "1 of 2 GiB",
    ]


def test_an_empty_panel_and_one_never_read(panel, start, visitor, database):
    admin = visitor(start())
    assert "No locations yet" in admin.page("/")
    assert "No reservations yet" in admin.page("/reservations")
    assert "No requests" in admin.page("/demand")
    assert 'id="stale"' not in admin.page("/")
    assert "made up" not in admin.page("/")

    database.age_mirror(7200)
    assert "These figures are stale" in admin.page("/")
    database.sql("UPDATE panel_state SET full_read_at = NULL")
    for path in ("/", "/reservations", "/demand", "/explain"):
        assert "has not been read yet" in admin.page(path)


def test_nodes_are_paged_filtered_and_drawn_to_scale(panel, start, visitor):
    nodes = [panel.add_node(name=f"rack-{number}", ports=2) for number in range(30)]
    panel.add_server(nodes[28], memory=8192)
    nodes[3].maintenance_mode = True
    api = start()
    api.policy(defaults={"reserve": {"memory": 4096}})
    admin = visitor(api)

    def listed(**query):
        return re.findall(r"<h3>\s*<a [^>]+>rack-(\d+)", admin.page("/locations/eu", **query))

    assert (len(listed()), len(listed(page=2)), len(listed(page=99))) == (25, 5, 5)
    assert listed(show="not_selling") == ["3"]
    assert listed(q="RACK-17") == ["17"]
    assert listed(sort="fullest")[0] == "28"
    one = admin.page("/locations/eu", node=nodes[28].id)
    assert 'class="servers" x="0.0%" width="50.0%"' in one
    assert 'class="host" x="75.0%" width="25.0%"' in one


def test_search_finds_part_of_any_name(api, visitor):
    first = api.hold(customer="c-77", metadata={"cart": "100%"})
    second = api.paid_hold(external_id="Order-1042")
    admin = visitor(api)

    def found(**query):
        return re.findall(r'<tr id="(\w+)"', admin.page("/reservations", **query))

    assert found() == [second["id"], first["id"]]
    assert found(q="C-7") == found(q="%") == found(q=first["id"][:14]) == [first["id"]]
    assert found(q="order-10") == found(status="confirmed") == [second["id"]]
    assert found(at_risk="true") == found(q="nothing") == []


def test_a_drain_edits_only_its_own_key_and_is_safe_to_repeat(api, visitor):
    admin = visitor(api)

    def drain(node, drain):
        assert admin.act(f"/nodes/{node}/drain", location="eu", drain=drain).status_code == 303
        return [node["sellable"] for node in api.nodes()]

    before = api.policy(nodes={"1": {"weight": 5}})
    assert drain(1, "true") == drain(1, "true") == [False, True, True]
    assert len(api.events(type="policy.changed")) == 2
    drain(1, "false")
    assert ok(api.admin.get("/v1/admin/policy")) == before

    api.policy(locations={"eu": {"drain": True}})
    assert drain(2, "false") == [False, True, False]


@pytest.mark.parametrize("flavour", ["pelican"])
def test_alerts_history_and_the_forecast_are_shown(panel, start, visitor, database, replicas):
    panel.add_server(panel.add_node(memory=10240, tags=["eu/west 1"]), memory=10000)
    admin = visitor(start())
    database.sql(
        """
        INSERT INTO usage_samples SELECT 'eu/west 1', now() - hours * interval '1 hour',
            '{10240, null, null}', ARRAY[10000 - hours, 0, 0], '{0, 0, 0}', 20, 19, 1, 0
        FROM generate_series(1, 200) hours
        """
    )
    state = replicas[0].app.state
    state.dashboard = replace(state.dashboard, demo=True)
    with_database(database, lambda engine: review_alerts(engine, ViewCache(engine, 3600)))

    overview = admin.page("/")
    assert "Nearly full" in overview
    assert "Filling up" not in overview
    assert "Memory full in 10 days" in overview
    assert "made up" in overview
    location = admin.page(re.search(r'href="/dashboard(/locations/.+?)"', overview)[1])
    assert (location.count('class="line"'), location.count('class="limit"')) == (4, 2)


def test_refusals_and_outages_are_explained(api, visitor, panel, nodes, database):
    server = panel.add_server(nodes[0])
    api.sync()
    admin, upgrade = visitor(api), ok(api.upgrade(server, memory=2048), 201)
    path = f"/reservations/{upgrade['id']}"

    assert "An upgrade stays" in admin.page(path)
    shown = {"shown.status": "pending", "shown.paid": False, "from_node_id": nodes[0].id}
    refused = admin.act(f"{path}/move", back=f"/dashboard{path}", **shown)
    assert refused.status_code == 409
    assert "An upgrade stays on its server&#39;s node." in refused.text
    assert f'data-address="/dashboard{path}"' in refused.text
    assert "No node can take it" in admin.page("/explain", location="eu", memory=64)

    panel.keys.clear()
    unread = admin.act("/sync")
    assert (unread.status_code, "rejects ROOST_PANEL_KEY" in unread.text) == (503, True)
    database.refuse_connections()
    down = admin.http.get("/")
    assert (down.status_code, "The database cannot be reached" in down.text) == (503, True)


def test_the_search_finds_accented_metadata_before_and_after_a_change(panel, start, visitor):
    panel.add_node()
    api = start()
    admin, hold = visitor(api), api.hold(metadata={"town": "Münster"})
    assert hold["id"] in admin.page("/reservations", q="Münster")

    ok(api.extend(hold, ttl_seconds=2000))
    assert hold["id"] in admin.page("/reservations", q="Münster")


def test_the_audit_trail_words_every_kind_of_event(panel, nodes, start, visitor, database):
    api = start(gateway="enforce")
    admin, billing = visitor(api), Billing(api.url, panel.key)
    server = panel.servers[billing.created("made", memory=16_000)["id"]]
    billing.create("too-large", memory=20_000)
    ok(api.store.put("/v1/plans/iron", json={"name": "Iron", "memory": 1, "disk": 1}))
    ok(api.admin.put("/v1/admin/rules/r", json={"kind": "separate", "members": ["a", "b"]}))
    ok(api.admin.post("/v1/admin/move-plans", json={"empty_node": server.node_id}), 201)
    ok(api.release(api.waiting(memory=20_000)))
    server.memory = 8192
    api.sync()
    billing.http.close()

    page = admin.page("/activity")
    for words in (
        "Order too-large. There is no room: 20000 MiB of memory was asked for",
        "The plan iron of store was saved.",
        "The rule r was saved.",
        "A plan to empty alder.",
        "Joined the line",
        "Released",
        "Server 1 was resized: Memory from 15.6 GiB to 8 GiB.",
    ):
        assert words in page
    assert 'roost_sales_total{location="1"} 1.0' in api.admin.get("/metrics").text

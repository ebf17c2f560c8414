"""What a policy goes on meaning while it is replaced, and while the panel changes under it."""

import asyncio
import json
import tomllib
from uuid import uuid4

import pytest

from app.db.migrate import migrate
from app.placement.policy import Policy
from tests.integration.policy.calls import choice, reasons, report_load, rule
from tests.support.client import ADMIN_KEY, invalid_fields, limited_by, ok
from tests.support.releases import RELEASES, Release
from tests.support.visitor import Visitor

KEEP = {"reserve": {"memory": 1000}}


def stored(api):
    return ok(api.admin.get("/v1/admin/policy"))


def limits(api, *locations):
    return [node["total"]["memory"] for place in locations for node in api.nodes(place)]


def drain_in_dashboard(api, node_id, drain="true"):
    visitor = Visitor(api.url)
    with visitor.http:
        visitor.sign_in(ADMIN_KEY)
        version = api.admin.get("/v1/admin/policy").headers["ETag"].strip('"')
        done = visitor.act(f"/nodes/{node_id}/drain", location="eu", drain=drain, version=version)
    assert done.status_code == 303


def test_a_put_with_nothing_in_it_replaces_nothing(panel, start):
    panel.add_node()
    api = start()
    api.policy(defaults=KEEP)
    rule(api, "apart", "together", "ab")
    report_load(api, 1, cpu=99)

    for path in ("policy", "rules/apart", "nodes/1/load"):
        for body in (b"", b"null", b" \r\n", b"\xef\xbb\xbf"):
            assert invalid_fields(api.admin.put(f"/v1/admin/{path}", content=body)) == ["body"]

    assert (stored(api), api.node(panel.nodes[1])["load"]) == ({"defaults": KEEP}, {"cpu": 99})
    api.policy()
    assert stored(api) == {}


def test_what_show_prints_of_an_empty_policy_clears_another(roost, panel, start, tmp_path):
    panel.add_node()
    api = start()
    shown = roost.output("policy", "show")
    tomllib.loads(shown)
    (tmp_path / "shown.toml").write_text(shown)
    api.policy(defaults=KEEP, nodes={"1": {"weight": 5}})
    drain_in_dashboard(api, 1)

    said = roost.output("policy", "apply", "shown.toml")

    assert stored(api) == {"nodes": {"1": {"drain": True}}}
    assert "defaults.reserve.memory: 1000 -> unset" in said
    assert "node 1 was drained in the dashboard, and stays drained" in said


def test_only_saying_so_ends_a_drain_from_the_dashboard(panel, start):
    panel.add_node(), panel.add_node()
    api = start()
    drain_in_dashboard(api, 1)

    api.policy(defaults={"drain": False}, nodes={"2": {"drain": True}})
    assert reasons(api) == {1: ["drained"], 2: ["drained"]}
    api.policy(**stored(api))
    api.policy(nodes={"01": {"weight": 1, "drain": None}})
    assert reasons(api) == {1: ["drained"]}

    api.policy(nodes={"1": {"drain": False}})
    api.policy()
    assert reasons(api) == {}

    drain_in_dashboard(api, 2)
    drain_in_dashboard(api, 2, "false")
    api.policy()
    assert (reasons(api), stored(api)) == ({}, {})


def test_a_drain_that_the_first_release_stored_is_the_dashboards_if_it_may_be(empty):
    Release(RELEASES[0]).restore(empty)
    empty.sql("DELETE FROM policies")
    drained = {"drain": True}
    history = [
        ("admin", {"nodes": {"1": drained}}),
        ("cli", {"nodes": dict.fromkeys("12", drained)}),
        ("admin", {"nodes": dict.fromkeys("123", drained), "defaults": KEEP}),
        ("admin", {"nodes": dict.fromkeys("1234", drained), "defaults": KEEP}),
        ("admin", {"nodes": [], "defaults": KEEP}),
        ("admin", {"nodes": dict.fromkeys("1", drained), "defaults": KEEP}),
        ("cli", {"nodes": dict.fromkeys("12", drained)}),
        ("admin", {"nodes": dict.fromkeys("123", drained), "defaults": KEEP}),
    ]
    for version, (actor, document) in enumerate(history, 1):
        values = f"{version}, '{json.dumps(document)}', '{actor}', now()"
        empty.sql(f"INSERT INTO policies VALUES ({values})")

    asyncio.run(migrate(empty.url))

    [(bindings,)] = empty.sql("SELECT bindings::text FROM policies WHERE version = 8")
    assert json.loads(bindings) == {"dashboard_drains": [1]}


@pytest.fixture
def places(panel):
    places = panel.add_location("eu"), panel.add_location("us")
    for place in places:
        panel.add_node(memory=10_000, location=place)
    return places


def test_a_table_stays_with_its_location_through_renaming(panel, places, start):
    eu, us = places
    api = start()
    tables = {"EU": KEEP, "ap": {"reserve": {"memory": 3000}}}
    api.policy(locations=tables)
    ap = panel.add_location("ap")  # after its table was written
    panel.add_node(memory=10_000, location=ap)
    api.sync()

    eu.short, us.short, ap.short = "us", "eu", "asia"
    api.sync()
    assert limits(api, 1, 2, 3) == [9000, 10_000, 7000]
    api.policy(locations=tables)
    assert limits(start(), 1, 2, 3) == [9000, 10_000, 7000]

    api.policy(locations={"us": KEEP, "eu": {"reserve": {"memory": 2000}}})
    assert limits(api, 1, 2, 3) == [9000, 8000, 10_000]


def test_a_table_passes_to_a_location_that_is_made_again(panel, places, start):
    api = start()
    api.policy(locations={"eu": KEEP})

    panel.nodes[1].location_id = panel.add_location("eu").id
    panel.delete_location(places[0])
    api.sync()

    assert limits(api, 3, 2) == [9000, 10_000]


def test_two_tables_for_one_location_both_count_or_are_refused(places, start):
    api = start()
    api.policy(locations={"eu": KEEP, "1": {"cpu_threads": 4}, "EU": {"reserve": {"cpu": 100}}})
    assert api.nodes()[0]["total"] == {"memory": 9000, "cpu": 300, "disk": 1_000_000}

    for key in ("1", "EU"):
        answer = api.try_policy({"locations": {"eu": KEEP, key: {"reserve": {"memory": 1}}}})
        assert invalid_fields(answer) == [f"locations.{key}.reserve.memory"]


def test_a_stored_policy_whose_tables_contradict_opens(places, start, database):
    def table(kept, **weights):
        return {"reserve": {"memory": kept}, "placement": {"resource_weights": weights}}

    tables = {"1": table(1000, memory=0), "eu": table(2000, cpu=0, disk=0)}
    values = f"1, '{json.dumps({'locations': tables})}', 'cli', now()"
    database.sql(f"INSERT INTO policies (version, document, actor, created_at) VALUES ({values})")
    api = start()

    drain_in_dashboard(api, 1)

    assert limits(api, "eu") == [9000]


def test_tables_pass_to_the_tags_of_a_panel_upgraded_to_pelican(panel, places, start):
    api = start()
    api.policy(locations={"eu": KEEP, "2": {"reserve": {"memory": 2000}}})
    places[0].short = "europe"
    api.sync()

    panel.flavour = "pelican"
    api.sync()
    assert limits(api, "europe", "us") == [9000, 8000]

    panel.nodes[1].tags, panel.nodes[2].tags = ["fra"], ["US"]
    api.sync()
    api.policy(**stored(api))
    assert limits(api, "fra", "US") == [9000, 8000]


def test_a_table_follows_its_name_to_an_adopted_panel(roost, panel, places, start, replicas):
    api = start()
    api.policy(locations={"eu": KEEP}, nodes={"1": {"memory_overallocate": 100}})
    replicas.pop().stop()
    places[0].short, places[1].short = "us", "eu"
    for node in panel.nodes.values():
        node.uuid = str(uuid4())

    roost.output("sync", "--adopt")

    assert limits(start(), "eu", "us") == [9000, 10_000]


def test_a_node_that_takes_an_id_gets_neither_its_table_nor_its_rules(panel, start):
    node, _ = panel.add_node(memory=10_000), panel.add_node(memory=10_000)
    api, first = start(), node.uuid
    table = {"memory_overallocate": 100}
    api.policy(nodes={"1": table})
    rule(api, "pin", "node", "a", [1])

    def give_id_to(uuid):
        node.uuid = uuid
        api.sync()

    give_id_to(str(uuid4()))
    api.policy(nodes={"1": table}, defaults={"weight": 1})
    assert limits(api, "eu") == [10_000, 10_000]
    assert limited_by(api.reserve(external_id="a")) == ["rules"]

    give_id_to(first)
    assert (limits(api, "eu"), choice(api, external_id="a")) == ([20_000, 10_000], 1)

    give_id_to(str(uuid4()))
    api.policy(nodes={"1": {"memory_overallocate": 50}})
    rule(api, "pin", "node", "a", [1])
    assert (limits(api, "eu"), choice(api, external_id="a")) == ([15_000, 10_000], 1)


def test_every_location_shares_one_parse_of_the_policy(panel, start, monkeypatch):
    for name in "abcdef":
        panel.add_node(location=panel.add_location(name))
    api, parses, parse = start(), [], Policy.model_validate
    api.policy(nodes={"1": {"max_servers": 0}})
    monkeypatch.setattr(Policy, "model_validate", lambda given: parses.append(1) or parse(given))

    other = start()
    assert [other.reserve(location=name).status_code for name in "abcdef"] == [409, *[201] * 5]
    assert parses == []

"""Plug-ins from entry points: listed, configured, obeyed, and survived."""

import json
import shutil

import pytest
from structlog.testing import capture_logs

from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.settings import Settings
from tests.integration.policy.calls import (
    by_node,
    choice,
    decision,
    explain,
    nodes_of,
    reasons,
    scores,
)
from tests.integration.policy.installing import register
from tests.integration.policy.trial_plugins import MISTAKES
from tests.support.client import bearer, invalid_fields, limited_by, ok
from tests.support.database import with_database

TRIAL = "tests.integration.policy.trial_plugins"
WORKING = {
    "roost.filters": {"avoid": f"{TRIAL}:Avoid", "faulty": f"{TRIAL}:Faulty"},
    "roost.scorers": {"newest": f"{TRIAL}:Newest", "faulty": f"{TRIAL}:Faulty"},
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    register(tmp_path, WORKING)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.fixture
def api(site, panel, start):
    for memory in (16384, 8192, 4096):
        panel.add_node(memory=memory)
    return start()


@pytest.fixture
def logged(monkeypatch):
    """The plug-ins that the log has named since this was last called."""
    monkeypatch.setattr("app.policy.plugins.QUIET_SECONDS", 0)
    with capture_logs() as lines:

        def logged():
            names = {line["plugin"] for line in lines if "plugin" in line}
            lines.clear()
            return names

        yield logged


def strategies(api, language=""):
    items = ok(api.admin.get("/v1/admin/strategies", headers={"Accept-Language": language}))[
        "items"
    ]
    return {(item["kind"], item["name"]): item for item in items}


def test_strategies_are_titled_in_the_callers_language(api):
    english, german = strategies(api), strategies(api, "de")

    scorers = {
        name for (kind, name), item in english.items() if kind == "scorer" and item["built_in"]
    }
    assert scorers == {"headroom", "pack", "load", "cost", "weight", "failures", "egg_locality"}
    assert all(
        item["title"] != german[key]["title"] for key, item in english.items() if item["built_in"]
    )
    assert english["filter", "avoid"]["title"] == "Avoid some nodes"
    assert german["filter", "avoid"]["title"] == "Einige Knoten meiden"
    assert german["scorer", "newest"]["title"] == "newest"
    for header in ("DE-at", "fr, de;q=0.8, en;q=0.5", "en;q=0.1, de"):
        assert strategies(api, header) == german
    for header in ("fr", "*", "de;q=0", "de;q=high", "en-GB, de;q=0.9"):
        assert strategies(api, header) == english


def test_a_plugin_is_switched_on_by_name_and_validates_its_settings(api):
    settings = {"avoid": {"exclude": [1], "demote": [2]}}
    api.policy(plugins=settings)
    assert choice(api) == 1

    api.policy(plugins=settings, locations={"eu": {"placement": {"filters": ["avoid"]}}})
    assert reasons(api) == {1: ["avoid"], 2: ["avoid"]}
    assert api.availability(memory=4096)["remaining"] == 3
    assert nodes_of(api.cart({"memory": 4096}, {"memory": 4096})) == [3, 2]
    refused = api.reserve(memory=8192)
    assert limited_by(refused) == ["memory", "avoid"]
    assert "a private matter" not in refused.text

    api.policy(placement={"scorers": {"newest": 1}})
    assert scores(api, memory=1) == {1: 0, 2: 0.5, 3: None}

    for keys, field in [({"exclude": 1}, "exclude"), ({"exlude": []}, "exlude")]:
        assert invalid_fields(api.try_policy({"plugins": {"avoid": keys}})) == [
            f"plugins.avoid.{field}"
        ]
    assert invalid_fields(api.try_policy({"placement": {"filters": ["newest"]}})) == [
        "placement.filters.0"
    ]


def test_a_plugins_settings_are_shown_only_to_an_admin(api, database):
    name, settings = "unused", {"token": "secret"}
    database.sql(
        "INSERT INTO policies (version, document, actor, created_at) VALUES (1, $1, 'cli', now())",
        json.dumps({"plugins": {name: settings}}),
    )
    viewer = with_database(database, lambda db: Keyring(db, Settings()).create(Role.VIEWER, "v"))

    assert ok(api.admin.get("/v1/admin/policy")) == {"plugins": {name: settings}}
    assert ok(api.admin.get("/v1/admin/policy", headers=bearer(viewer))) == {"plugins": {name: {}}}


def test_a_slider_never_offers_what_a_plugin_would_refuse(api):
    api.policy(plugins={"avoid": {"most_memory": 5000}}, placement={"filters": ["avoid"]})

    assert api.availability()["max_memory"] == 5000
    assert api.availability(memory=6000)["max_memory"] == 5000
    assert api.availability()["max_cpu"] is None
    assert api.hold(memory=5000)["node_id"] == 1


def test_a_plugin_that_breaks_costs_one_node_and_is_reported(api, logged):
    def first_node():
        node = by_node(explain(api))[1]
        return [(reason["code"], reason["effect"]) for reason in node["reasons"]], node["score"]

    api.store.timeout = 10
    for mistake in MISTAKES:
        settings = {"faulty": {"mistake": mistake}}

        api.policy(plugins=settings, placement={"filters": ["faulty"]})
        assert first_node() == ([("faulty", "excluded")], None), mistake
        assert api.availability()["max_memory"] < 16384
        assert api.hold(memory=1)["node_id"] != 1
        assert logged() == {"faulty"}

        api.policy(plugins=settings, placement={"scorers": {"faulty": 1}})
        assert first_node() == ([("faulty", "scored_0")], 0), mistake
        assert decision(api, api.hold(memory=1))["failed_plugins"] == ["faulty"]
        assert logged() == {"faulty"}


@pytest.mark.parametrize("loss", ["failing import", "wrong type", "uninstalled", "bad metadata"])
def test_a_plugin_that_is_lost_after_it_was_switched_on(loss, site, panel, start, logged):
    panel.add_node(), panel.add_node(location=panel.add_location("us"))
    policy = {
        "placement": {"scorers": {"newest": 1, "weight": 1}},
        "locations": {"us": {"placement": {"filters": ["avoid"]}}},
    }
    start().policy(**policy)
    (site / "half_upgraded.py").write_text("import a_dependency_that_is_gone\n")
    target = "half_upgraded:Anything" if loss == "failing import" else "json:loads"
    metadata = register(
        site, {"roost.filters": {"avoid": target}, "roost.scorers": {"newest": target}}
    )
    if loss == "uninstalled":
        shutil.rmtree(metadata)
    elif loss == "bad metadata":
        (metadata / "entry_points.txt").write_text("[roost.filters]\navoid\n")

    api = start()

    assert api.hold()["node_id"] == 1
    assert (reasons(api), scores(api)) == ({1: ["newest"]}, {1: 0.25})
    assert limited_by(api.reserve(location="us")) == ["avoid"]
    assert reasons(api, location="us") == {2: ["avoid"]}
    assert api.availability("us")["has_capacity"] is False
    assert logged() == {"newest", "avoid"}
    listed = strategies(api).get(("filter", "avoid"))
    assert listed is None if loss in ("uninstalled", "bad metadata") else listed["problem"]
    assert invalid_fields(api.try_policy(policy)) == [
        "placement.scorers.newest",
        "locations.us.placement.filters.0",
    ]
    api.policy()
    assert api.hold(location="us")["node_id"] == 2

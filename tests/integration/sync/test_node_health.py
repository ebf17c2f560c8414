"""A node whose Wings stops answering is not sold, unless every node's does."""

import json

import pytest

from app.demo.panel import Wings
from tests.support.client import ok
from tests.support.replica import eventually

DEAD = Wings(unreachable=True)


@pytest.fixture
def verdicts(database):
    rows = "SELECT verdict FROM node_checks ORDER BY node_id"
    return lambda: [row["verdict"] for row in database.sql(rows)]


@pytest.fixture(autouse=True)
def quick_alerts(monkeypatch):
    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 0.05)


def alerts(api):
    found = ok(api.admin.get("/v1/admin/alerts"))["items"]
    return {(each["type"], each.get("node_id")) for each in found if "node" in each["type"]}


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_a_node_goes_down_and_comes_back_on_every_replica(panel, start, verdicts, database):
    panel.serve_wings()
    large, _, walled_off = (
        panel.add_node(memory=65536),
        panel.add_node(),
        panel.add_node(wings=DEAD),
    )
    api, other = start(node_check_interval=0.05), start(node_check_interval=0.05)
    hold = api.hold()
    versions = database.sql("SELECT revision FROM locations")
    eventually(lambda: verdicts() == ["up", "up", "silent"])
    assert database.sql("SELECT revision FROM locations") == versions, "nothing has changed state"

    large.wings = DEAD
    eventually(lambda: alerts(api) == {("node_down", large.id)})
    assert (other.node(large)["reasons"], other.node(walled_off)["reasons"]) == (["down"], [])
    assert other.get(hold)["at_risk"] == "node_down"
    assert other.hold()["node_id"] != large.id
    waiting = ok(other.reserve(memory=32768, wait_seconds=600), 202)

    large.wings = Wings()
    eventually(lambda: not alerts(api))
    assert other.get(hold)["at_risk"] is None
    eventually(lambda: other.get(waiting)["node_id"] == large.id)


def test_when_all_fail_together_they_go_on_selling(panel, start, verdicts):
    panel.serve_wings()
    nodes = [panel.add_node() for _ in range(3)]
    api = start(node_check_interval=0.05)
    eventually(lambda: verdicts() == ["up"] * 3)

    for node in nodes:
        node.wings = DEAD

    eventually(lambda: verdicts() == ["suspect"] * 3)
    eventually(lambda: alerts(api) == {("node_checks_failing", None)})
    assert api.hold()["at_risk"] is None


def test_a_verdict_outlasts_a_restart_but_not_turning_checks_off(panel, start, replicas, verdicts):
    panel.serve_wings()
    node = panel.add_node()
    start(node_check_interval=0.05)
    eventually(lambda: verdicts() == ["up"])
    replicas.pop().stop()

    node.wings = DEAD
    api = start(node_check_interval=0.05)
    eventually(lambda: api.node(node)["reasons"] == ["down"])
    replicas.pop().stop()

    api = start()
    eventually(lambda: api.node(node)["sellable"])


def test_doctor_names_a_node_that_cannot_be_checked_and_each_transfer(panel, roost):
    panel.serve_wings()
    server, walled_off = panel.add_server(panel.add_node()), panel.add_node(wings=DEAD)
    panel.begin_transfer(server, walled_off)

    checks = json.loads(roost.output("doctor", "--json"))["checks"]

    about = [c for c in checks if c["check"] in ("transfer", "wings")]
    assert [(c["status"], c["node_id"]) for c in about] == [("ok", 2), ("warning", 2), ("ok", None)]
    assert "cannot be checked" in about[1]["detail"]


def test_a_load_report_that_changes_no_choice_takes_no_lock(panel, start, database):
    node = panel.add_node()
    api = start()

    def is_published(**figures):
        before = database.sql("SELECT revision FROM locations")
        ok(api.admin.put(f"/v1/admin/nodes/{node.id}/load", json=figures))
        assert api.node(node)["load"] == figures
        return database.sql("SELECT revision FROM locations") != before

    published = [is_published(cpu=cpu) for cpu in (10, 20, 85, 85, 30, 40)]
    assert published == [True, False, True, False, True, False]
    database.sql("UPDATE node_loads SET reported_at = reported_at - interval '31 seconds'")
    assert is_published(cpu=40), "or it would be forgotten"
    api.policy(placement={"scorers": {"load": 1}})
    assert [is_published(cpu=40), is_published(cpu=41)] == [False, True]

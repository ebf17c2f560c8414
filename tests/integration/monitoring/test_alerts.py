"""Each alert is raised once, though two replicas look, and clears by itself."""

import uuid

import pytest

from app.demo.panel import Wings
from app.monitoring import alerts
from tests.support.billing import Billing, panel_error
from tests.support.client import limited_by, ok, refusal
from tests.support.faults import rewriting
from tests.support.replica import eventually


class Watch:
    def __init__(self, api, reviews):
        self.api, self._reviews = api, reviews

    def open(self):
        return ok(self.api.admin.get("/v1/admin/alerts"))["items"]

    def settles_on(self, *types):
        """The open alerts, which must be of these types once a new review has ended."""
        enough = len(self._reviews) + 3  # They take turns, so the second is whole and committed.
        eventually(lambda: len(self._reviews) >= enough)
        found = self.open()
        assert sorted(each["type"] for each in found) == sorted(types)
        return {each["type"]: each for each in found}

    def told(self):
        """What was raised. Each must have cleared as often."""
        raised, cleared = (
            sorted(event["data"]["type"] for event in self.api.events(type=f"alert.{change}"))
            for change in ("raised", "cleared")
        )
        assert raised == cleared
        return raised


@pytest.fixture
def watch(quick, node, start, monkeypatch):
    reviews, conditions = [], alerts.conditions

    async def counted(*arguments):
        reviews.append(await conditions(*arguments))
        return reviews[-1]

    monkeypatch.setattr(alerts, "conditions", counted)
    api, _ = start(gateway="enforce"), start(gateway="enforce")
    return Watch(api, reviews)


def without_capacity_alerts(panel, api):
    """Room in the location that is no use to an order of more than 1,000 MiB."""
    for _ in range(12):
        panel.add_node(memory=1000, ports=1)
    api.sync()


def test_capacity_alerts_do_not_flap_at_their_thresholds(watch, panel):
    api = watch.api
    panel.add_node(location=panel.add_location("staff"), public=False)
    panel.add_location("empty")
    api.sync()
    hold = api.hold(memory=7999)
    watch.settles_on()

    for memory in (8000, 7900):
        ok(api.edit(hold, memory=memory))
        warning = watch.settles_on("capacity_warning")["capacity_warning"]
    assert (warning["location_id"], warning["resource"], warning["percent"]) == ("1", "memory", 79)
    for memory in (9500, 9400):
        ok(api.edit(hold, memory=memory))
        watch.settles_on("capacity_warning", "capacity_critical")
    assert watch.open()[0]["type"] == "capacity_critical"
    ok(api.cancel(hold))
    watch.settles_on()
    assert watch.told() == ["capacity_critical", "capacity_warning"]

    api.policy(alerts={"warning_percent": 50})
    api.hold(ports={"count": 10})
    assert watch.settles_on("capacity_warning")["capacity_warning"]["resource"] == "ports"


def test_buyers_who_have_paid_and_have_no_server(watch, panel, node, database):
    api = watch.api
    without_capacity_alerts(panel, api)
    served_by_hand = api.hold(memory=6000, external_id="by-hand")
    database.pass_time(901)
    paid = api.paid_hold("paid", memory=2000)
    late = api.hold(memory=4000)
    watch.settles_on()

    database.sql("UPDATE reservations SET confirmed_at = confirmed_at - interval '901 seconds'")
    database.pass_time(901)
    stuck = watch.settles_on("stuck")["stuck"]
    assert (stuck["reservation_id"], stuck["location_id"]) == (paid["id"], "1")
    assert "Order paid" in stuck["message"]

    node.maintenance_mode = True
    api.sync()
    at_risk = watch.settles_on("stuck", "at_risk")["at_risk"]
    assert at_risk["reason"] == "node_in_maintenance"
    assert at_risk["message"].endswith("is in maintenance. It is held on node-1.")
    node.maintenance_mode = False
    panel.add_server(node, memory=2000, external_id="paid")
    api.sync()
    watch.settles_on()

    rival = api.hold(memory=5000)
    limited_by(api.confirm(late, external_id="late"))
    limited_by(api.confirm(late, external_id="late"))
    assert watch.settles_on("shortfall")["shortfall"]["reservation_id"] == late["id"]
    ok(api.cancel(rival))
    ok(api.confirm(late, external_id="late"))
    watch.settles_on()

    limited_by(api.confirm(served_by_hand))
    watch.settles_on("shortfall")
    panel.add_server(panel.add_node(), memory=6000, external_id="BY-HAND")
    api.sync()
    watch.settles_on()
    assert watch.told() == ["at_risk", "shortfall", "shortfall", "stuck"]


@pytest.mark.parametrize("flavour", ["pelican"])
def test_a_paid_hold_is_not_forgotten_with_its_location(watch, panel, node):
    panel.add_node(tags=["us"])
    watch.api.sync()
    hold = watch.api.paid_hold()

    panel.delete_node(node)
    watch.api.sync()

    assert watch.settles_on("at_risk", "shortfall")["shortfall"]["reservation_id"] == hold["id"]


def test_a_refused_order_is_named_until_it_has_its_server(watch, panel, node):
    api, billing = watch.api, Billing(watch.api.url, panel.key)
    node.memory = 1024
    api.sync()

    for _ in range(2):
        assert panel_error(billing.create("order-889", memory=2048))[0] == 400

    alert = watch.settles_on("gateway_refused")["gateway_refused"]
    assert alert["external_id"] == "order-889"
    assert "order-889" in alert["message"]

    node.memory = 4096
    api.sync()
    server = panel.servers[billing.created("order-889", memory=2048)["id"]]
    watch.settles_on()

    assert panel_error(billing.resize(server, memory=8192))[0] == 400
    watch.settles_on("gateway_refused")
    node.memory = 16384
    api.sync()
    assert billing.resize(server, memory=8192).status_code == 200
    watch.settles_on()

    panel.delete_server(server)
    api.sync()
    watch.settles_on()
    assert watch.told() == ["gateway_refused"] * 2
    billing.http.close()


def test_an_order_that_fails_on_every_node_is_named_until_it_has_its_server(watch, panel, node):
    billing = Billing(watch.api.url, panel.key)
    node.wings = Wings(unreachable=True)

    assert panel_error(billing.create("order-7")) == (504, "DaemonConnectionException")

    alert = watch.settles_on("gateway_refused")["gateway_refused"]
    assert (alert["external_id"], "Wings failed" in alert["message"]) == ("order-7", True)
    node.wings = Wings()
    billing.created("order-7")
    watch.settles_on()
    billing.http.close()


def test_trouble_with_the_panel(watch, panel, node, database):
    api, other = watch.api, panel.add_node()
    api.sync()

    panel.interceptor = rewriting(lambda each: each["id"] == other.id and each.update(memory="?"))
    api.sync()
    assert watch.settles_on("node_unreadable")["node_unreadable"]["node_id"] == other.id
    panel.interceptor = None
    api.sync()
    watch.settles_on()

    database.age_mirror(3601)
    watch.settles_on("panel_stale")
    api.sync()
    watch.settles_on()

    known = node.uuid, other.uuid
    node.uuid, other.uuid = str(uuid.uuid4()), str(uuid.uuid4())
    assert api.try_sync().status_code == 503
    assert "--adopt" in watch.settles_on("panel_changed")["panel_changed"]["advice"]
    node.uuid, other.uuid = known
    api.sync()
    watch.settles_on()
    assert watch.told() == ["node_unreadable", "panel_changed", "panel_stale"]


def test_an_acknowledged_alert_stays_listed_until_it_clears(watch):
    api = watch.api

    def acknowledge(alert, client=api.admin):
        return client.post(f"/v1/admin/alerts/{alert['id']}/acknowledge")

    hold = api.hold(memory=8000)
    [alert] = watch.settles_on("capacity_warning").values()
    assert (alert["acknowledged_at"], acknowledge(alert, api.store).status_code) == (None, 403)

    first = ok(acknowledge(alert))
    assert first["acknowledged_at"]
    assert ok(acknowledge(alert)) == first
    ok(api.edit(hold, memory=8500))
    [kept] = watch.settles_on("capacity_warning").values()
    assert (kept["id"], kept["acknowledged_at"]) == (alert["id"], first["acknowledged_at"])
    assert (kept["percent"], kept["acknowledged_by"]) == (85, "admin")
    assert [event["actor"] for event in api.events(type="alert.acknowledged")] == ["admin"]

    ok(api.cancel(hold))
    watch.settles_on()
    api.hold(memory=8000)
    assert watch.settles_on("capacity_warning")["capacity_warning"]["acknowledged_at"] is None
    assert refusal(acknowledge(alert)) == (404, "alert_not_found")

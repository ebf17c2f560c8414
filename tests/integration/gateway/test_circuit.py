"""A node that fails in the gateway stays a last resort until it is seen to work."""

import pytest

from app.demo.panel import Wings
from tests.integration.policy.calls import age_health, choice
from tests.support.client import ok
from tests.support.replica import eventually


def failing(api):
    found = ok(api.admin.get("/v1/admin/alerts"))["items"]
    return [alert["node_id"] for alert in found if alert["type"] == "node_failing"]


@pytest.mark.parametrize("proof", ["an order", "an install", "a restart", "staff"])
def test_waiting_does_not_close_its_circuit_but_working_does(
    proof, panel, gateway, database, monkeypatch
):
    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 0.05)
    daemons = panel.serve_wings()
    broken, _ = panel.add_node(memory=65536, wings=Wings(error_status=500)), panel.add_node()
    api, billing = gateway(node_check_interval=0.05)
    for order in "123":  # Orders that come far apart add up all the same.
        billing.created(order)
        age_health(database, 100_000)
    eventually(lambda: failing(api) == [broken.id])

    def after_checks(wings):
        broken.wings = wings
        daemons.calls.clear()
        eventually(lambda: [call.node_id for call in list(daemons.calls)].count(broken.id) >= 3)

    after_checks(Wings())
    installing = panel.add_server(broken, status="installing")
    api.sync()
    assert choice(api) != broken.id, "neither a check nor a new row proves anything"

    if proof == "an order":
        billing.created("too large for the other", memory=32768)
    elif proof == "an install":
        installing.status = None
        api.sync()
    elif proof == "staff":
        answers = [api.admin.delete(f"/v1/admin/nodes/{n}/failures") for n in (broken.id, 99)]
        assert [answer.status_code for answer in answers] == [204, 404]
    else:
        after_checks(Wings(unreachable=True))
        broken.wings = Wings()
    eventually(lambda: not failing(api) and api.node(broken)["sellable"])
    assert api.node(broken)["recent_failures"] == 0

"""An order's server, and the alerts about orders."""

from app.monitoring.alerts import review_alerts
from app.reservations.view_cache import ViewCache
from tests.support.client import ok
from tests.support.database import with_database


def build(panel, node, hold, **changes):
    """The server that the hold was for, on the ports that it held."""
    fields = {name: hold[name] for name in ("memory", "cpu", "disk", "external_id")}
    ports = [port["id"] for port in hold["allocations"]] if node.id == hold["node_id"] else None
    return panel.add_server(node, **{**fields, "allocations": ports, **changes})


def order_alerts(api, database):
    """The open alerts that name a reservation, after a review. The replicas must make none."""
    with_database(database, lambda engine: review_alerts(engine, ViewCache(engine, 3600)))
    found = ok(api.admin.get("/v1/admin/alerts"))["items"]
    return [alert for alert in found if "reservation_id" in alert]

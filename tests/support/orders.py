"""An order's server, and the alerts about orders."""

from tests.support.client import ok


def build(panel, node, hold, **changes):
    """The server that the hold was for, on the ports that it held."""
    fields = {name: hold[name] for name in ("memory", "cpu", "disk", "external_id")}
    ports = [port["id"] for port in hold["allocations"]] if node.id == hold["node_id"] else None
    return panel.add_server(node, **{**fields, "allocations": ports, **changes})


def order_alerts(api):
    """The open alerts that name a reservation, after a review. The replicas must make none."""
    api.review_alerts()
    found = ok(api.admin.get("/v1/admin/alerts"))["items"]
    return [alert for alert in found if "reservation_id" in alert]

"""The first read of an unchanged panel after an upgrade changes no sale.

0.1.0 stored no server's UUID, nor when a server got its external id.
"""

import asyncio
from contextlib import ExitStack

import pytest

from app.db.migrate import migrate
from app.demo.panel.model import Allocation, Location
from tests.support.client import bearer, ok
from tests.support.orders import order_alerts
from tests.support.releases import RELEASES, Release
from tests.support.replica import Replica

SALES = "SELECT id, status, node_id, server_id, allocations, kept_ip FROM reservations ORDER BY id"


def put_in(panel, database):
    """Make the panel show what the stored mirror has."""
    for row in database.sql("SELECT * FROM locations"):
        panel.locations[int(row["id"])] = Location(int(row["id"]), row["name"])
    for row in database.sql("SELECT * FROM nodes WHERE location_id IS NOT NULL"):
        same = {name: row[name] for name in ("id", "uuid", "memory", "disk", "maintenance_mode")}
        panel.add_node(location=panel.locations[int(row["location_id"])], ports=0, **same)
    for row in database.sql("SELECT * FROM allocations"):
        port = Allocation(row["id"], row["node_id"], row["ip"], row["port"])
        panel.allocations[port.id] = panel._allocations_by_node[port.node_id][port.id] = port
    for row in database.sql("SELECT * FROM servers"):
        names = ("id", "uuid", "memory", "cpu", "disk", "external_id", "status")
        same = {name: row[name] for name in names if row.get(name) is not None}
        panel.add_server(panel.nodes[row["node_id"]], allocations=[row["allocation_id"]], **same)


@pytest.fixture
def upgrade(empty, panel, monkeypatch):
    """Migrate the restored database, and start Roost on it and on a panel that is as it was."""
    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 3600)
    with ExitStack() as stack:

        def upgrade(release):
            # The hand-over is the subject, not the deadlines.
            empty.sql(
                "UPDATE reservations SET expires_at = now() + '1 day' WHERE status = 'pending'"
            )
            put_in(panel, empty)
            before = empty.sql(SALES)
            assert any(sale["server_id"] in panel.servers for sale in before)

            asyncio.run(migrate(empty.url))
            replica = Replica(panel, empty)
            stack.callback(replica.stop)
            replica.api.store.headers.update(bearer(release.answers["keys"]["store"]))
            replica.api.sync()
            assert empty.sql(SALES) == before
            return replica.api

        yield upgrade


def test_servers_that_were_stored_with_no_uuid_are_still_their_orders(empty, upgrade):
    release = Release(RELEASES[0])
    release.restore(empty)
    empty.sql("UPDATE reservations SET settle_at = NULL, in_flight = NULL")  # the gateway's calls
    empty.sql("UPDATE servers SET external_id = 'old', external_key = 'old' WHERE id = 5")

    api = upgrade(release)

    assert empty.sql("SELECT id FROM servers WHERE uuid IS NULL") == []
    assert "order_mismatch" not in {alert["type"] for alert in order_alerts(api)}
    # A stored hold may be older than a stored server's id. A new hold cannot be.
    new = api.hold(memory=1)
    assert ok(api.confirm(new, external_id="old"))["status"] == "confirmed"
    ok(api.cancel(new))
    stored = next(h for h in api.reservations(status="pending") if h["kind"] == "create")
    named = api.admin.patch(f"/v1/reservations/{stored['id']}", json={"external_id": "old"})
    assert ok(named)["status"] == "fulfilled"


@pytest.mark.parametrize("folder", RELEASES[1:], ids=lambda folder: folder.name)
def test_no_server_of_a_later_release_is_taken_for_gone_or_for_another(folder, empty, upgrade):
    release = Release(folder)
    release.restore(empty)
    empty.sql("DELETE FROM claims WHERE settle_at IS NOT NULL")  # the gateway's calls
    servers = "SELECT id, uuid, named_after FROM servers ORDER BY id"
    before = empty.sql(servers)

    upgrade(release)

    assert empty.sql(servers) == before

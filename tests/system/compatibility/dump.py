"""Drives Roost until its database has every kind of row, then stores it with what the API said.

Run it as `python -m tests.system.compatibility.dump`. A new table or column needs a step here that
fills it.
"""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from threading import Event, Semaphore
from unittest.mock import patch

from app.db.embedded import throwaway_cluster
from app.db.embedded.programs import postgres_program
from app.demo.panel import Reply, SimulatedPanel
from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.keys.sessions import Sessions
from app.monitoring.alerts import review_alerts
from app.monitoring.history import take_samples
from app.monitoring.rollup import roll_up
from app.reservations.view_cache import ViewCache
from app.settings import Settings
from tests.support.billing import Billing, deploy
from tests.support.client import bearer, ok, order, refusal
from tests.support.database import Cluster, with_database
from tests.support.receiver import WEBHOOK_SECRET, Receiver
from tests.support.releases import store
from tests.support.replica import Replica, eventually

# These open nothing but the stored database.
KEYS = {name: f"roost_{name}-not-a-secret" for name in (*Role, "revoked")}
SESSION = "session-not-a-secret"

WEEK = 7 * 86_400
POLICY = {
    "max_pending_per_customer": 5,
    "defaults": {"cpu_threads": 32, "cpu_overallocate": 300, "unlimited_server": {"disk": 5000}},
    "locations": {"us": {"reserve": {"memory": 1024}, "placement": {"scorers": {"pack": 1}}}},
    "nodes": {"1": {"labels": ["nvme"], "cost": 1.5}, "2": {"labels": ["nvme"]}},
    "placement": {"circuit": {"window_seconds": 86_400}},
    "eggs": {"1": {"prefer_labels": ["nvme"], "ports": {"count": 2, "adjacent": True}}},
}
READS = [
    "/v1/admin/reservations?limit=1000",
    "/v1/admin/reservations?at_risk=true",
    "/v1/admin/events?limit=1000",
    "/v1/admin/capacity",
    "/v1/admin/policy",
    "/v1/admin/rules",
    "/v1/admin/alerts",
    "/v1/admin/stats?period=7d",
    "/v1/admin/forecast",
    "/v1/locations",
    "/v1/locations/eu/availability?memory=1024",
]


class Host:
    """A small host's first day."""

    def __init__(self, stack):
        self.stack, self.replays = stack, []
        cluster = Cluster(stack.enter_context(throwaway_cluster(durable=False)))
        self.database = cluster.migrated_database()
        self.panel = stack.enter_context(SimulatedPanel())
        self.panel.rate_limit = None
        self.eu = self.panel.add_location("eu", "Frankfurt")
        self.nodes = [self.panel.add_node(location=self.eu, ports=20) for _ in range(2)]
        self.nodes[0].overrides = {"cpu_threads": 16, "tags": ["ssd"]}
        self.panel.add_ports(self.nodes[0], 2, ip="2001:db8::10")
        self.us = self.node_in("us")
        self.api = self.start(gateway="enforce")

    def start(self, **settings):
        replica = Replica(self.panel, self.database, **settings)
        self.stack.callback(replica.stop)
        replica.wait_until_ready()
        replica.api.store.headers.update(bearer(KEYS["store"]))
        return replica.api

    def node_in(self, location):
        return self.panel.add_node(memory=4096, ports=3, location=self.panel.add_location(location))

    def run(self, job):
        return with_database(self.database, job)

    def create(self, path, body):
        """With an Idempotency-Key, to be sent again when the database has been restored."""
        key = f"order-{len(self.replays)}"
        made = ok(self.api.store.post(path, json=body, headers={"Idempotency-Key": key}), 201)
        ids = [hold["id"] for hold in made.get("items", [made])]
        self.replays.append({"path": path, "body": body, "key": key, "ids": ids})
        return made

    def hold(self, external_id, **fields):
        body = order(external_id=external_id, **{"ttl_seconds": WEEK, **fields})
        return self.create("/v1/reservations", body)

    def upgrade(self, server, **fields):
        body = {"server_id": server.id, "memory": 1536, "cpu": 0, "disk": 1024, "ttl_seconds": WEEK}
        return self.create("/v1/upgrades", body | fields)

    def build(self, hold, **attributes):
        return self.panel.add_server(
            self.panel.nodes[hold["node_id"]],
            external_id=hold["external_id"],
            allocations=[port["id"] for port in hold["allocations"]],
            **attributes,
        )

    def set_up(self):
        async def make_keys(database):
            keyring = Keyring(database, Settings())
            for name, key in KEYS.items():
                with patch("app.keys.keyring.new_key", return_value=key):
                    await keyring.create(Role.STORE if name == "revoked" else name, "shop")
            await keyring.revoke(KEYS["revoked"])
            with patch("secrets.token_urlsafe", return_value=SESSION):
                await Sessions(database, keyring).open(KEYS["viewer"])

        self.run(make_keys)
        self.api.policy(max_pending_per_customer=1)
        self.api.policy(**POLICY)
        pinned = {"kind": "node", "members": ["pinned"], "nodes": [{"id": 2, "priority": 1}]}
        for rule_id, rule in {
            "pinned": pinned,
            "apart": {"kind": "separate", "members": ["paid", "installed"], "strict": False},
            "close": {"kind": "together", "members": ["a", "b"], "enabled": False},
        }.items():
            ok(self.api.admin.put(f"/v1/admin/rules/{rule_id}", json=rule))
        ok(self.api.admin.put("/v1/admin/nodes/1/load", json={"cpu": 12.5}))

    def sell(self):
        api = self.api
        metadata = {"z": "O'Brien \\ \U0001f3ae", "a": [1, 2.5, None, {}]}
        waiting = self.hold("Waiting", customer="c-77", metadata=metadata, labels=["nvme"], egg=1)
        ok(api.edit(waiting, cpu=150))
        ok(api.extend(waiting, ttl_seconds=WEEK + 60))
        ok(api.confirm(self.hold("paid", ports={"ranges": ["25570", "25571"], "per_range": True})))
        ok(api.move(self.hold(None, disk=0, ports={"count": 0}), failed=True))
        ok(api.cancel(self.hold("cancelled"), reason="Removed from the cart"))
        self.build(ok(api.confirm(self.hold("installed", ports={"dedicated_ip": True}))))
        self.build(self.hold("installing"), status="installing")
        failed = self.build(self.hold("reverted"), status="installing")
        items = [order(external_id=f"cart-{n}", ttl_seconds=WEEK) for n in (1, 2)]
        self.create("/v1/reservation-batches", {"items": items, "colocation": {"kind": "separate"}})
        api.sync()
        self.panel.delete_server(failed)
        api.sync()

    def upgrade_servers(self):
        servers = [self.panel.add_server(self.nodes[n % 2]) for n in range(5)]
        self.api.sync()
        self.upgrade(servers[0], customer="c-77")
        ok(self.api.confirm(self.upgrade(servers[1])))
        ok(self.api.cancel(self.upgrade(servers[2])))
        self.upgrade(servers[3], ttl_seconds=60)
        self.upgrade(servers[4])
        servers[4].memory = 1536
        self.api.sync()

    def run_out_of_room(self):
        """`us` ends up full of holds alone, after a buyer has paid too late."""
        late = self.hold("late", location="us", ttl_seconds=60)
        self.database.pass_time(120)
        ok(self.api.confirm(self.hold("all of us", location="us", memory=3072)))
        assert refusal(self.api.confirm(late)) == (409, "no_capacity")
        assert refusal(self.api.reserve(location="us")) == (409, "no_capacity")
        ok(self.api.admin.post("/v1/admin/expire"))

    def undercut_holds(self):
        risks = ("gone", "moved", "closed", "overfull", "portless")
        nodes = {risk: self.node_in(risk) for risk in risks}
        self.api.sync()
        holds = {risk: self.hold(risk, location=risk) for risk in risks}
        self.panel.delete_node(nodes["gone"])
        nodes["moved"].location_id = nodes["closed"].location_id
        nodes["closed"].maintenance_mode = True
        self.panel.add_server(nodes["overfull"], memory=4096)
        self.panel.delete_allocation(holds["portless"]["allocations"][0]["id"])
        self.api.sync()

    def use_the_gateway(self):
        billing = Billing(self.api.url, self.panel.key)
        server = billing.created("reordered", deploy=deploy(self.eu.id))
        self.panel.delete_server(self.panel.servers[server["id"]])
        billing.created("reordered", deploy=deploy(self.eu.id))
        assert not billing.create("too large", memory=10**6).is_success

    def see_the_panel_fail(self):
        garbled, unsettled = self.node_in("garbled"), self.node_in("unsettled")
        self.api.sync()
        garbled.overrides = {"memory": "lots"}
        unsettled.overrides = {"allocated_resources": {"memory": 512, "disk": 512}}
        self.api.sync()
        self.api.poll()
        answers = iter([Reply(429, b"", {"Retry-After": "0"})])
        self.panel.interceptor = lambda call, reply: next(answers, Reply(401))
        with patch("app.sync.refresh.POLL_PATIENCE", 2):
            assert not self.api.admin.get("/v1/admin/capacity?fresh=true").is_success
        assert not self.api.try_sync().is_success

    def monitor(self):
        """A webhook's receiver is down, so the alerts wait in the outbox."""
        receiver = self.stack.enter_context(Receiver())
        receiver.status = 503
        hooked = {"webhook_url": f"http://{receiver.address}", "webhook_secret": WEBHOOK_SECRET}
        self.observer = self.start(gateway="observe", **hooked)
        eventually(lambda: self.database.sql("SELECT FROM feed_cursors WHERE reader = 'webhook'"))
        self.run(lambda database: review_alerts(database, ViewCache(database, 3600)))
        self.run(lambda database: take_samples(database, ViewCache(database, 3600)))
        eventually(lambda: receiver.posts)
        self.run(roll_up)

    def leave_orders_under_way(self):
        """The panel sits on one order from each mode of the gateway until the dump is made."""
        arrived, release = Semaphore(0), Event()

        def stall(call, reply):
            if call.method == "POST":
                arrived.release()
                release.wait()
            return Reply(401) if call.path.startswith("/nodes") else None

        self.panel.interceptor = stall
        threads = self.stack.enter_context(ThreadPoolExecutor())
        self.stack.callback(release.set)
        for name, api in {"forwarded": self.api, "observed": self.observer}.items():
            threads.submit(Billing(api.url, self.panel.key).create, name, deploy=deploy(self.eu.id))
            assert arrived.acquire(timeout=20)

    def answers(self):
        def read(path):
            return ok(self.api.admin.get(path))

        paths = [
            *READS,
            *(f"/v1/admin/reservations/{hold['id']}" for hold in self.api.reservations()),
            *(
                f"/v1/admin/locations/{location['location_id']}/nodes"
                for location in read("/v1/locations")["items"]
            ),
        ]
        return {
            "made_at": datetime.now(UTC).isoformat(),
            "keys": KEYS,
            "session": SESSION,
            "replays": self.replays,
            "reads": {path: read(path) for path in paths},
        }


def plain_sql(database):
    """Without comments, settings and psql's own commands, so that any Postgres can load it."""
    options = ["--no-owner", "--no-privileges", "--rows-per-insert=1000", "--encoding=UTF8"]
    dump = subprocess.check_output(
        [postgres_program("pg_dump"), *options, database.url],
        env=os.environ | {"PGTZ": "UTC"},
        encoding="utf-8",
    )
    return re.sub(r"(?m)^(--.*|SET .*|\\.*|SELECT pg_catalog.set_config.*|)\n", "", dump)


def main():
    os.environ["no_proxy"] = "127.0.0.1"
    # Alerts are reviewed once, by hand, so that nothing changes between the answers and the dump.
    with patch("app.monitoring.alerts.REVIEW_SECONDS", 3600), ExitStack() as stack:
        host = Host(stack)
        host.set_up()
        host.sell()
        host.upgrade_servers()
        host.run_out_of_room()
        host.undercut_holds()
        host.use_the_gateway()
        host.see_the_panel_fail()
        host.monitor()
        host.leave_orders_under_way()
        answers = host.answers()
        store("answers.json", answers)
        store("database.sql", plain_sql(host.database))


if __name__ == "__main__":
    main()

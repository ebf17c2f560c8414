"""The host whose database is stored: its panel, its Roost, and short names for what it does."""

from app.db.embedded import throwaway_cluster
from app.demo.panel import SimulatedPanel
from app.keys.roles import Role
from tests.support.client import bearer, ok, order
from tests.support.database import Cluster, with_database
from tests.support.replica import Replica

# These open nothing but the stored database.
KEYS = {name: f"roost_{name}-not-a-secret" for name in (*Role, "revoked")}
SESSION = "session-not-a-secret"

WEEK = 7 * 86_400


class Host:
    def __init__(self, stack):
        self.stack, self.replays = stack, []
        cluster = Cluster(stack.enter_context(throwaway_cluster(durable=False)))
        self.database = cluster.migrated_database()
        self.panel = stack.enter_context(SimulatedPanel("pterodactyl2"))
        self.panel.rate_limit = None
        self.panel.serve_wings()
        self.eu = self.panel.add_location("eu", "Frankfurt")
        self.nodes = [self.panel.add_node(location=self.eu, ports=20) for _ in range(2)]
        self.nodes[0].overrides = {"cpu": 1600, "tags": ["ssd"]}
        self.panel.add_ports(self.nodes[0], 2, ip="2001:db8::10")
        self.us, self.unused = self.node_in("us"), self.node_in("unused")
        self.api = self.start(gateway="enforce", node_check_interval=1)

    def start(self, **settings):
        replica = Replica(self.panel, self.database, **settings)
        self.stack.callback(replica.stop)
        replica.wait_until_ready()
        replica.api.store.headers.update(bearer(KEYS["store"]))
        return replica.api

    def node_in(self, name, **attributes):
        location = self.panel.add_location(name)
        return self.panel.add_node(memory=4096, ports=3, location=location, **attributes)

    def run(self, job):
        return with_database(self.database, job)

    def create(self, path, body, status=201):
        """With an Idempotency-Key, to be sent again when the database has been restored."""
        key = f"order-{len(self.replays)}"
        made = ok(self.api.store.post(path, json=body, headers={"Idempotency-Key": key}), status)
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

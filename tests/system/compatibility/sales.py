"""The steps of the host's day in which business goes as it should."""

from unittest.mock import patch

from app.demo.panel import Wings
from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.keys.sessions import Sessions
from app.settings import Settings
from tests.support import moves
from tests.support.billing import Billing, deploy
from tests.support.client import ok, order, refusal
from tests.support.plans import euros, order_plan, put_plan
from tests.support.replica import eventually
from tests.system.compatibility.host import KEYS, SESSION, WEEK

POLICY = {
    "max_pending_per_customer": 5,
    "defaults": {"cpu_threads": 32, "cpu_overallocate": 300, "unlimited_server": {"disk": 5000}},
    "locations": {"us": {"reserve": {"memory": 1024}, "placement": {"scorers": {"pack": 1}}}},
    "nodes": {"1": {"labels": ["nvme"], "cost": 1.5}, "2": {"labels": ["nvme"]}},
    "placement": {"circuit": {"window_seconds": 86_400}},
    "eggs": {"1": {"prefer_labels": ["nvme"], "ports": {"count": 2, "adjacent": True}}},
}


def set_up(host):
    async def make_keys(database):
        keyring = Keyring(database, Settings())
        for name, key in KEYS.items():
            with patch("app.keys.keyring.new_key", return_value=key):
                await keyring.create(Role.STORE if name == "revoked" else name, "shop")
        await keyring.revoke(KEYS["revoked"])
        with patch("secrets.token_urlsafe", return_value=SESSION):
            await Sessions(database, keyring).open(KEYS["viewer"])

    host.run(make_keys)
    host.api.policy(max_pending_per_customer=1)
    host.api.policy(**POLICY)
    pinned = {"kind": "node", "members": ["pinned"], "nodes": [{"id": 2, "priority": 1}]}
    for rule_id, rule in {
        "pinned": pinned,
        "apart": {"kind": "separate", "members": ["paid", "installed"], "strict": False},
        "close": {"kind": "together", "members": ["a", "b"], "enabled": False},
    }.items():
        ok(host.api.admin.put(f"/v1/admin/rules/{rule_id}", json=rule))
    ok(host.api.admin.put("/v1/admin/nodes/1/load", json={"cpu": 12.5}))


def sell(host):
    api = host.api
    metadata = {"z": "O'Brien \\ \U0001f3ae", "a": [1, 2.5, None, {}]}
    waiting = host.hold("Waiting", customer="c-77", metadata=metadata, labels=["nvme"], egg=1)
    ok(api.edit(waiting, cpu=150))
    ok(api.extend(waiting, ttl_seconds=WEEK + 60))
    ok(api.confirm(host.hold("paid", ports={"ranges": ["25570", "25571"], "per_range": True})))
    ok(api.move(host.hold(None, disk=0, ports={"count": 0}), failed=True))
    ok(api.cancel(host.hold("cancelled"), reason="Removed from the cart"))
    host.build(ok(api.confirm(host.hold("installed", ports={"dedicated_ip": True}))))
    host.build(host.hold("installing"), status="installing")
    failed = host.build(host.hold("reverted"), status="installing")
    items = [order(external_id=f"cart-{n}", ttl_seconds=WEEK) for n in (1, 2)]
    host.create("/v1/reservation-batches", {"items": items, "colocation": {"kind": "separate"}})
    api.sync()
    host.panel.delete_server(failed)
    api.sync()


def upgrade_servers(host):
    servers = [host.panel.add_server(host.nodes[n % 2]) for n in range(5)]
    host.api.sync()
    assert refusal(host.api.upgrade(servers[0], memory=10**6)) == (409, "no_capacity")
    host.upgrade(servers[0], customer="c-77")
    ok(host.api.confirm(host.upgrade(servers[1])))
    ok(host.api.cancel(host.upgrade(servers[2])))
    host.upgrade(servers[3], ttl_seconds=60)
    host.upgrade(servers[4])
    servers[4].memory = 1536
    host.api.sync()


def use_the_gateway(host):
    billing = Billing(host.api.url, host.panel.key)
    server = billing.created("reordered", deploy=deploy(host.eu.id))
    host.panel.delete_server(host.panel.servers[server["id"]])
    billing.created("reordered", deploy=deploy(host.eu.id))
    assert not billing.create("too large", memory=10**6).is_success
    dead = host.node_in("dead")
    dead.wings = Wings(error_status=500)
    host.api.sync()
    assert not billing.create("taken back", deploy=deploy(dead.location_id)).is_success
    dead.wings = Wings()


def sell_a_plan(host):
    """It sells out twice. One buyer then gets an offer from the line, and another still waits."""
    api, sql = host.api, host.database.sql
    host.node_in("popular")
    api.sync()
    put_plan(api.store, memory=3072, locations=["popular"], price=euros("12.50"))
    put_plan(api.store, "unlisted", memory=512, locations=["eu"], listed=False)
    sold = host.create("/v1/reservations", {"plan": "unlisted", "location": "eu"})
    ok(api.confirm(sold, external_id="planned"))
    body = {"plan": "iron", "location": "popular", "ttl_seconds": WEEK}

    first = host.create("/v1/reservations", body)
    eventually(lambda: sql("SELECT FROM sold_out_periods"))
    ok(api.release(first))
    eventually(lambda: sql("SELECT FROM sold_out_periods WHERE ended_at IS NOT NULL"))
    second = host.create("/v1/reservations", body)
    assert refusal(order_plan(api.store, location="popular")) == (409, "no_capacity")
    for _ in range(2):
        host.create("/v1/reservations", body | {"wait_seconds": WEEK}, 202)
    ok(api.cancel(second))
    eventually(lambda: sql("SELECT FROM sold_out_periods WHERE ended_at IS NULL"))


def move_servers(host):
    """One move plan is cancelled, and another has a transfer under way."""
    panel, api = host.panel, host.api
    panel.add_egg("Raid", games=["raid"])
    host.node_in("raids", games=["raid"], reserved_for=["vip"])
    old = host.node_in("moving")
    panel.add_node(location=panel.locations[old.location_id], ports=3)
    for _ in range(2):
        panel.add_server(old)
    api.sync()
    moves.cancel(api, moves.plan(api, empty_node=old.id))
    moves.begin(panel, moves.plan(api, empty_node=old.id)["moves"][0])
    api.sync()

"""The steps of the host's day in which something goes wrong, and stays so until the dump."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore
from unittest.mock import patch

from app.demo.panel import Reply, Wings
from app.monitoring.alerts import review_alerts
from app.monitoring.history import take_samples
from app.monitoring.rollup import roll_up
from app.reservations.view_cache import ViewCache
from tests.support.billing import Billing, deploy, server_order
from tests.support.client import ok, refusal
from tests.support.receiver import WEBHOOK_SECRET, Receiver
from tests.support.replica import Replica, eventually
from tests.system.compatibility.sales import POLICY


def run_out_of_room(host):
    """`us` ends up full of holds alone, after a buyer has paid too late."""
    late = host.hold("late", location="us", ttl_seconds=60)
    host.database.pass_time(120)
    ok(host.api.confirm(host.hold("all of us", location="us", memory=3072)))
    assert refusal(host.api.confirm(late)) == (409, "no_capacity")
    assert refusal(host.api.reserve(location="us")) == (409, "no_capacity")
    ok(host.api.admin.post("/v1/admin/expire"))


def undercut_holds(host):
    risks = ("gone", "moved", "closed", "overfull", "portless", "drained", "down")
    nodes = {risk: host.node_in(risk) for risk in risks}
    host.api.sync()
    holds = {risk: host.hold(risk, location=risk) for risk in risks}
    host.panel.delete_node(nodes["gone"])
    nodes["moved"].location_id = nodes["closed"].location_id
    nodes["closed"].maintenance_mode = True
    host.panel.add_server(nodes["overfull"], memory=4096)
    host.panel.delete_allocation(holds["portless"]["allocations"][0]["id"])
    host.api.sync()
    drained = {str(nodes["drained"].id): {"drain": True}}
    host.api.policy(**POLICY | {"nodes": POLICY["nodes"] | drained})
    has_answered = "SELECT FROM node_checks WHERE node_id = $1 AND verdict = 'up'"
    eventually(lambda: host.database.sql(has_answered, nodes["down"].id))
    nodes["down"].wings = Wings(unreachable=True)
    eventually(lambda: host.api.get(holds["down"])["at_risk"] == "node_down")


def reuse_an_external_id(host):
    host.panel.add_server(host.node_in("reused"), external_id="reused")
    host.api.sync()
    ok(host.api.confirm(host.hold(None, location="reused"), external_id="reused"))


def see_the_panel_fail(host):
    garbled, miscounted, unsettled = map(host.node_in, ("garbled", "miscounted", "unsettled"))
    resized = host.panel.add_server(unsettled)
    host.api.sync()
    garbled.overrides = {"memory": "lots"}
    miscounted.overrides = {"allocated_resources": {"memory": 512, "disk": 512}}
    host.api.sync()
    resized.memory += 512  # which a poll sees, but no read of the node can explain
    host.panel.interceptor = lambda call, reply: Reply(400) if "include" in call.query else None
    host.api.poll()
    assert host.database.sql("SELECT FROM nodes WHERE polled_sum IS NOT NULL")
    answers = iter([Reply(429, b"", {"Retry-After": "0"})])
    host.panel.interceptor = lambda call, reply: next(answers, Reply(401))
    with patch("app.sync.refresh.POLL_PATIENCE", 2):
        assert not host.api.admin.get("/v1/admin/capacity?fresh=true").is_success
    assert not host.api.try_sync().is_success


def monitor(host):
    """A webhook's receiver is down, and a notification reaches one of its two targets."""
    receiver = host.stack.enter_context(Receiver())
    receiver.status = 503
    hooked = {"webhook_url": f"http://{receiver.address}", "webhook_secret": WEBHOOK_SECRET}
    chat = host.stack.enter_context(Receiver())
    chat.status_for = lambda body: 403 if json.loads(body)["topic"] == "bad" else 200
    notified = f"ntfy://127.0.0.1:{chat.server_port}/good/bad?mode=private"
    host.observer = host.start(gateway="observe", notify_urls=notified, **hooked)
    readers = "SELECT FROM feed_cursors WHERE reader = 'webhook' OR reader LIKE 'notify-%'"
    eventually(lambda: len(host.database.sql(readers)) == 2)
    host.run(lambda database: review_alerts(database, ViewCache(database, 3600)))
    host.run(lambda database: take_samples(database, ViewCache(database, 3600)))
    eventually(lambda: receiver.posts)
    eventually(lambda: host.database.sql("SELECT FROM outbox WHERE reached IS NOT NULL"))
    alert = ok(host.api.admin.get("/v1/admin/alerts"))["items"][0]
    ok(host.api.admin.post(f"/v1/admin/alerts/{alert['id']}/acknowledge"))
    host.run(roll_up)


def see_a_job_fail(host):
    with patch("app.reservations.line_watch.watch_lines", side_effect=RuntimeError):
        host.stack.callback(Replica(host.panel, host.database).stop)
        eventually(lambda: host.database.sql("SELECT FROM process_problems"))


def leave_orders_under_way(host):
    """The panel sits on orders from each mode of the gateway, and a resize, until the dump."""
    arrived, release = Semaphore(0), Event()

    def stall(call, reply):
        if call.method != "GET":
            arrived.release()
            release.wait()
        return Reply(401) if call.path.startswith("/nodes") else None

    host.panel.interceptor = stall
    threads = host.stack.enter_context(ThreadPoolExecutor())
    host.stack.callback(release.set)
    for name, api in {"forwarded": host.api, "observed": host.observer}.items():
        threads.submit(Billing(api.url, host.panel.key).create, name, deploy=deploy(host.eu.id))
        assert arrived.acquire(timeout=20)

    billing = Billing(host.api.url, host.panel.key)
    alone = deploy(host.unused.location_id, dedicated_ip=True)
    limits = server_order()["limits"] | {"overhead_memory": 128}
    threads.submit(billing.create, "dedicated", deploy=alone, limits=limits)
    assert arrived.acquire(timeout=20)
    server = host.panel.find_server("reordered")
    threads.submit(billing.resize, server, memory=server.memory + 256)
    assert arrived.acquire(timeout=20)

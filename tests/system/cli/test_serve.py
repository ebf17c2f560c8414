"""`roost serve`: starting, stopping, being killed, and sharing a database."""

from app.demo.panel import SECRET_MARKER
from tests.support.client import ADMIN_KEY, STORE_KEY, bearer, http_client, limited_by, ok, refusal
from tests.support.processes import is_listening
from tests.support.replica import eventually

READING = "This process now reads the panel."


def test_the_embedded_cluster_keeps_holds_through_a_stop_and_a_kill(roost, node, panel):
    roost.settings |= {"database_url": None, "sweep_interval": 0}
    postmaster = roost.settings["data_dir"] / "postgres/cluster/postmaster.pid"
    panel.add_server(node, memory=1024)

    first = roost.start("serve").wait_for()
    paid = first.api.paid_hold()
    lapsing = first.api.hold(ttl_seconds=1)
    key = roost.output("keys", "create", "--role", "store", "--client", "store").strip()
    eventually(lambda: first.api.get(lapsing)["status"] == "expired")
    assert roost.output("expire", panel_url=None, panel_key=None) == "Expired 1 hold.\n"
    assert roost.output("sync") == "Read Pterodactyl: 1 node and 1 server.\n"
    assert ok(first.api.anyone.get(f"/v1/reservations/{paid['id']}", headers=bearer(key))) == paid
    assert first.stop() == 0
    assert not postmaster.exists()

    second = roost.start("serve", port=first.port).wait_for()
    pending = second.api.hold(memory=2048)
    second.kill()

    third = roost.start("serve", port=first.port).wait_for()
    assert [third.api.get(paid), third.api.get(pending)] == [paid, pending]
    assert limited_by(third.api.reserve()) == ["memory"]
    assert third.stop() == 0
    assert not postmaster.exists()
    logs = first.output + second.output + third.output
    for secret in (key, ADMIN_KEY, STORE_KEY, panel.key, SECRET_MARKER, "Traceback"):
        assert secret not in logs


def test_workers_go_when_their_supervisor_does(roost, node):
    killed = roost.start("serve", "--workers", 2).wait_for()
    hold = killed.api.hold()

    killed.kill()
    eventually(lambda: not is_listening(killed.port), seconds=60)

    successor = roost.start("serve", "--workers", 2, port=killed.port).wait_for()
    assert successor.api.get(hold) == hold
    assert successor.stop() == 0
    assert not is_listening(successor.port)
    assert "Traceback" not in killed.output + successor.output


def test_replicas_start_together_and_one_takes_over_the_panel(empty, roost, node, panel):
    roost.settings |= {"database_url": empty.url, "sync_interval": 0.2, "panel_budget": 100_000}
    replicas = [roost.start("serve"), roost.start("serve")]
    for replica in replicas:
        replica.wait_for()
    [reader] = [replica for replica in replicas if READING in replica.output]
    [other] = [replica for replica in replicas if replica is not reader]
    hold = reader.api.paid_hold(external_id="1042")

    reader.kill()
    server = panel.add_server(node, memory=1024, external_id="1042")

    assert other.api.hold(memory=2048)["status"] == "pending"
    eventually(lambda: other.api.get(hold)["server_id"] == server.id, seconds=60)
    assert other.api.memory_on(node) == (1024, 2048)
    assert READING in other.output
    assert "Traceback" not in reader.output + other.output


def test_serve_reports_a_panel_that_is_down_and_waits_for_it(roost, node, panel):
    panel.stop()
    service = roost.start("serve").wait_for("/healthz")

    eventually(lambda: "ROOST_PANEL_URL" in service.api.admin.get("/readyz").text)
    assert refusal(service.api.reserve()) == (503, "panel_unavailable")
    panel.start()

    assert service.wait_for().api.hold()["node_id"] == node.id
    assert service.output.count("Cannot connect to the panel") == 1
    assert "Traceback" not in service.output


def test_a_forwarded_address_is_believed_only_from_a_trusted_proxy(roost, node):
    key = roost.output("keys", "create", "--role", "public", "--client", "site").strip()
    roost.settings["public_rate_limit"] = "1/hour"
    by_default = roost.start("serve")
    distrusting = roost.start("serve", trusted_proxies="none")

    def statuses(service):
        # The last visitor is the first again, and has put another address before its own.
        visitors = "192.0.2.1", "192.0.2.2", "192.0.2.3, 192.0.2.1"
        with http_client(service.wait_for().api.url, key) as client:
            return [
                client.get("/v1/locations", headers={"X-Forwarded-For": visitor}).status_code
                for visitor in visitors
            ]

    assert statuses(by_default) == [200, 200, 429]
    assert statuses(distrusting) == [200, 429, 429]

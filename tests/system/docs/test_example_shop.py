"""The example shop, run as its README says, with its payment events doubled and shuffled."""

import hmac
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from random import Random

import pytest

from app.demo.panel import Wings
from benchmarks.ports import free_port
from tests.support.client import STORE_KEY, at_once, http_client, ok
from tests.support.paths import ROOT
from tests.support.processes import is_listening
from tests.support.replica import eventually
from tests.system.docs.conftest import printed, started_demo

SECRET = "the-payment-provider's"
IRON = {"memory": 4096, "cpu": 200, "disk": 20480}
STORIES = (["paid"], ["failed", "paid", "expired"], ["failed", "expired"], ["paid", "refunded"])


@contextmanager
def open_shop(**variables):
    port = free_port()
    command = ["-m", "uvicorn", "--app-dir", "examples/shop", "shop:app", "--port", str(port)]
    variables = {**os.environ, **variables, "WEBHOOK_SECRET": SECRET, "no_proxy": "127.0.0.1"}
    with subprocess.Popen([sys.executable, "-B", *command], cwd=ROOT, env=variables) as process:
        try:
            eventually(lambda: is_listening(port), seconds=60)
            with http_client(f"http://127.0.0.1:{port}") as shop:
                yield shop
        finally:
            process.terminate()


def buy(shop, order, **wanted):
    return ok(shop.post("/cart", params={"order": order, "location": "us", **IRON, **wanted}))


def notify(shop, hold, event, secret=SECRET):
    body = json.dumps({"type": event, "hold": hold["id"]}).encode()
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    return shop.post("/webhook", content=body, headers={"Signature": signature})


@pytest.fixture(params=["pterodactyl", "pelican"])
def either_demo(request, tmp_path):
    if request.param == "pterodactyl":
        yield request.getfixturevalue("demo")
    else:
        with started_demo(tmp_path, "--panel", "pelican") as demo:
            assert "simulated Pelican panel" in demo.output
            yield demo


def test_it_is_short():
    assert len((ROOT / "examples/shop/shop.py").read_text().splitlines()) < 100


def test_exactly_the_paid_orders_get_servers(either_demo):
    demo = either_demo
    url, key = printed(demo, "Simulated panel"), printed(demo, "Panel key")
    roost = {"ROOST": demo.api.url, "STORE_KEY": printed(demo, "Store key")}
    with open_shop(**roost, PANEL=url, PANEL_KEY=key) as shop, http_client(url, key) as panel:
        limits = {each["location"]: each for each in ok(shop.get("/sliders", params=IRON))}
        assert limits["eu"]["max_memory"] > 8192 > limits["ap"]["max_memory"]
        orders = [(buy(shop, f"shop-{n}"), story) for n, story in enumerate(STORIES * 2)]
        calls = [partial(shop.post, "/cron")] * 6
        for hold, story in orders:
            ok(shop.patch(f"/cart/{hold['id']}", json={"location": "eu", "memory": 2048}))
            calls += [partial(notify, shop, hold, event) for event in story * 2]
        Random(1).shuffle(calls)

        for start in range(0, len(calls), 2):
            assert all(reply.is_success for reply in at_once(calls[start : start + 2]))
        ok(shop.post("/cron"))

        demo.api.sync()
        for hold, story in orders:
            server = panel.get(f"/api/application/servers/external/{hold['external_id']}")
            now = demo.api.get(hold)
            assert now["shortfall"] is None
            if "paid" in story and "refunded" not in story:
                assert ok(server)["attributes"]["id"] == now["server_id"]
                assert (now["location_id"], now["server"]["memory"]) == (
                    limits["eu"]["location_id"],
                    2048,
                )
            else:
                assert server.status_code == 404
                assert now["status"] not in ("pending", "confirmed")


def test_a_buyer_who_paid_in_line_gets_a_server_past_a_failing_node(panel, start):
    panel.add_location("us")
    dead, sound = panel.add_node(memory=8192), panel.add_node(memory=4096)
    tenants = [panel.add_server(node, memory=node.memory) for node in (dead, sound)]
    dead.wings = Wings(unreachable=True)
    api = start()
    with open_shop(
        ROOST=api.url, STORE_KEY=STORE_KEY, PANEL=panel.url, PANEL_KEY=panel.key
    ) as shop:
        hold = buy(shop, "7")
        assert hold["status"] == "waiting"
        assert notify(shop, hold, "paid", secret="a guess").status_code == 401
        ok(notify(shop, hold, "paid"))
        assert shop.patch(f"/cart/{hold['id']}", json={"memory": 8192}).status_code == 409
        panel.delete_server(tenants[0])
        api.sync()
        panel.delete_server(tenants[1])
        api.sync()

        ok(shop.post("/cron"))

    assert panel.find_server("7").node_id == sound.id
    assert api.history(hold) == ["created", "shortfall", "confirmed", "moved"]

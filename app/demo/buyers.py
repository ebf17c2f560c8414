"""Simulated buyers: they fill carts, pay or wander off, and now and then give up a server."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from random import Random
from typing import Any

import httpx

from app.demo.panel import SimulatedPanel
from app.demo.plans import LOCATIONS, PLANS

PAUSE_SECONDS = 2
MOST_SERVERS = 25  # after which each purchase ends an earlier one


@contextmanager
def simulated_buyers(url: str, key: str, panel: SimulatedPanel) -> Iterator[None]:
    closing = threading.Event()
    thread = threading.Thread(target=_shop, args=(url, key, panel, closing), daemon=True)
    thread.start()
    try:
        yield
    finally:
        closing.set()


def _shop(url: str, key: str, panel: SimulatedPanel, closing: threading.Event) -> None:
    random, bought = Random(0), []
    headers = {"Authorization": f"Bearer {key}"}
    with httpx.Client(base_url=f"{url}/v1", headers=headers, trust_env=False) as roost:
        for number in itertools.count(1):
            if closing.wait(PAUSE_SECONDS):
                return
            order = {
                "location": random.choice(LOCATIONS),
                "plan": random.choice(list(PLANS)),
                "ttl_seconds": 60,
                "external_id": f"simulated-{number}",
                "customer": f"c-{random.randrange(400)}",
                "metadata": {"made_up": True},
            }
            with suppress(httpx.HTTPError):
                hold = roost.post("/reservations", json=order).raise_for_status().json()
                if number % 3:
                    roost.post(f"/reservations/{hold['id']}/confirm").raise_for_status()
                    bought.append(_create_server(panel, hold))
            if len(bought) > MOST_SERVERS and (old := panel.servers.get(bought.pop(0))):
                panel.delete_server(old)


def _create_server(panel: SimulatedPanel, hold: dict[str, Any]) -> int:
    fields = {name: hold[name] for name in ("memory", "cpu", "disk", "external_id")}
    ports = [allocation["id"] for allocation in hold["allocations"]]
    return panel.add_server(panel.nodes[hold["node_id"]], allocations=ports, **fields).id

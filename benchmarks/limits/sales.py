"""Holds, carts, edits, upgrades, quotes and explain, with every list in them full."""

from typing import Any

from app.api.requests import LARGEST_CART
from app.values import LARGEST_OBJECT
from benchmarks import shop
from benchmarks.limits.stage import FIRST_PORT, Stage, names

LABELS = names("label", 100)
# The most values that fit, each of which is an object of its own once it is parsed.
METADATA: dict[str, Any] = {"a": [{}] * (LARGEST_OBJECT // 3 - 3)}
HOLD, CART, QUOTE = "POST /v1/reservations", "POST /v1/reservation-batches", "POST /v1/quotes"


def ranged(number: int, ranges: int = 100) -> dict[str, Any]:
    """Ports that make no pattern, and so are under no limit of work. No two are alike."""
    spans = [f"{FIRST_PORT + nth}-{60000 + number + nth}" for nth in range(ranges)]
    return {"count": ranges, "ranges": spans}


def labelled(count: int = 100) -> dict[str, Any]:
    return {"memory": 1, "disk": 1, "labels": LABELS[:count], "prefer_labels": LABELS[:count]}


def label_every_node(stage: Stage) -> None:
    stage.call("PUT", "/v1/admin/policy", {"defaults": {"labels": LABELS}})


def run(stage: Stage) -> None:
    label_every_node(stage)
    _one_hold(stage)
    _carts(stage)
    _questions(stage)
    stage.call("PUT", "/v1/admin/policy", {})


def _one_hold(stage: Stage) -> None:
    most = stage.scaled(100)
    ports = ranged(0, most) | {"per_range": True}
    order = {"location": shop.LOCATION, **labelled(most), "ports": ports, "metadata": METADATA}
    hold = stage.measure("A hold with 100 ranges and 200 labels", 201, HOLD, order).json()
    path = f"/v1/reservations/{hold['id']}"
    edit = {"ports": ranged(1, most) | {"per_range": True}, "memory": 2}
    stage.measure("An edit of it", 200, f"PATCH {path}", edit)
    stage.measure("A move of it", 200, f"POST {path}/move", {"failed": True})
    stage.call("POST", f"{path}/release")
    stage.measure("A late confirm of it", 200, f"POST {path}/confirm", {"external_id": hold["id"]})
    stage.call("POST", f"{path}/cancel")
    upgrade = {"server_id": 1, "memory": 4096, "cpu": 0, "disk": 4096, "metadata": METADATA}
    hold = stage.measure("An upgrade", 201, "POST /v1/upgrades", upgrade).json()
    stage.call("POST", f"/v1/reservations/{hold['id']}/cancel")


def _carts(stage: Stage) -> None:
    size, here = stage.scaled(LARGEST_CART), {"location": shop.LOCATION}
    items = [here | labelled() | {"ports": ranged(number)} for number in range(size)]
    _cart(stage, "A cart of 20, each with 100 ranges and 200 labels", 201, items)
    _cart(stage, "The same, kept separate", 201, items, "separate")
    _cart(stage, "The same, kept together, which no node allows", 409, items, "together")
    spread = [item | {"location": f"l{number + 1}"} for number, item in enumerate(items)]
    _cart(stage, "The same, in 20 locations", 201, spread)
    runs = [here | labelled() | {"ports": {"count": 12, "adjacent": True}} for _ in range(size)]
    runs[-1] |= {"memory": shop.NODE_MEMORY - 1024}
    _cart(stage, "A cart of 20 runs of ports that is searched in vain", 409, runs, "together")


def _cart(stage: Stage, name: str, status: int, items: list[Any], kind: str | None = None) -> None:
    body = {"items": items, "colocation": kind and {"kind": kind}}
    for hold in stage.measure(name, status, CART, body).json().get("items", ()):
        stage.call("POST", f"/v1/reservations/{hold['id']}/cancel")


def _questions(stage: Stage) -> None:
    most, here = stage.scaled(100), {"locations": [shop.LOCATION]}
    labels = [f"l{number}" for number in range(100)]
    plans = [
        {"name": "dear", "memory": 1, "disk": 1, "labels": LABELS[:40], "ports": ranged(number)}
        for number in range(most)
    ]
    stage.measure("A quote of 100 plans in 100 locations", 200, QUOTE, {"plans": plans})
    missing = [plan | {"labels": labels} for plan in plans]
    stage.measure("The same, for labels that no node has", 200, QUOTE, {"plans": missing})
    patterns = [plans[0] | {"ports": ranged(n, most) | {"per_range": True}} for n in range(2)]
    stage.measure("A quote with the most per_range ports", 200, QUOTE, {"plans": patterns} | here)
    query = f"memory=1&labels={','.join(labels[: stage.scaled(45)])}"
    stage.measure("Availability", 200, f"GET /v1/locations/{shop.LOCATION}/availability?{query}")
    order = {"location": shop.LOCATION, "memory": 1, "disk": 1, "labels": names("other", most)}
    order["ports"] = ranged(0, most) | {"per_range": True, "dedicated_ip": True}
    stage.measure("Explain, with 100 labels and ranges unmet", 200, "POST /v1/admin/explain", order)

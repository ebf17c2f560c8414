"""Calls on plans and stock. Each takes the HTTP client of the key that makes it."""

from urllib.parse import quote

from tests.support.client import ok

IRON = {"name": "Iron", "memory": 4096, "disk": 20480}


def euros(amount):
    return {"amount": amount, "currency": "EUR"}


def try_plan(http, plan_id="iron", **fields):
    return http.put(f"/v1/plans/{quote(plan_id, safe='')}", json=IRON | fields)


def put_plan(http, plan_id="iron", **fields):
    return ok(try_plan(http, plan_id, **fields))


def stock(http, **query):
    """What is left, by plan and location."""
    items = ok(http.get("/v1/stock", params=query))["items"]
    assert all(item["fits"] == (item["remaining"] > 0) for item in items)
    return {(item["plan"], item["location"]): item["remaining"] for item in items}


def order_plan(http, plan="iron", key=None, **fields):
    headers = {"Idempotency-Key": key} if key else {}
    return http.post("/v1/reservations", json={"plan": plan, **fields}, headers=headers)

"""Roost as a caller sees it, with a short name for each call."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import httpx

ADMIN_KEY = "admin-key-for-the-test-suite"
STORE_KEY = "store-key-for-the-test-suite"

_NO_TLS = httpx.create_ssl_context(verify=False)  # loading certificates is slow, and none is used


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def http_client(url, key=None, address=None):
    """`address` is the loopback address to call from."""
    limits = httpx.Limits(max_connections=None, keepalive_expiry=2)
    return httpx.Client(
        base_url=url,
        headers=bearer(key) if key else {},
        timeout=60,
        trust_env=False,
        transport=httpx.HTTPTransport(verify=_NO_TLS, limits=limits, local_address=address),
    )


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refusal(response):
    """(status, code) of a problem."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def invalid_fields(response):
    assert refusal(response) == (422, "invalid_request")
    return [error["field"] for error in response.json()["errors"]]


def limited_by(response):
    assert refusal(response) == (409, "no_capacity")
    return response.json()["limited_by"]


def ports_of(hold):
    return [allocation["port"] for allocation in hold["allocations"]]


def at_once(calls):
    """Make every call at the same moment, and return their results in order."""
    start = Barrier(len(calls))

    def make(call):
        start.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(make, calls))


def order(**fields):
    return {"location": "eu", "memory": 1024, "disk": 1024, **fields}


class Api:
    def __init__(self, url):
        self.url = url
        self.store = http_client(url, STORE_KEY)
        self.admin = http_client(url, ADMIN_KEY)
        self.anyone = http_client(url)

    def close(self):
        for client in (self.store, self.admin, self.anyone):
            client.close()

    # These return the response, for a test that may expect a refusal.

    def reserve(self, key=None, **fields):
        return self._create("/v1/reservations", order(**fields), key)

    def cart(self, *items, key=None, **fields):
        body = {"items": [order(**item) for item in items], **fields}
        return self._create("/v1/reservation-batches", body, key)

    def upgrade(self, server, key=None, **fields):
        present = {"memory": server.memory, "cpu": server.cpu, "disk": server.disk}
        return self._create("/v1/upgrades", {"server_id": server.id, **present, **fields}, key)

    def confirm(self, hold, **body):
        return self._act(hold, "confirm", body)

    def extend(self, hold, **body):
        return self._act(hold, "extend", body)

    def cancel(self, hold, **body):
        return self._act(hold, "cancel", body)

    def release(self, hold, **body):
        return self._act(hold, "release", body)

    def move(self, hold, **body):
        return self._act(hold, "move", body)

    def edit(self, hold, **body):
        return self.store.patch(f"/v1/reservations/{hold['id']}", json=body)

    def try_sync(self):
        return self.admin.post("/v1/admin/sync")

    def try_availability(self, location="eu", **query):
        return self.store.get(f"/v1/locations/{location}/availability", params=query)

    def try_policy(self, document, **headers):
        return self.admin.put("/v1/admin/policy", json=document, headers=headers)

    # These insist on success, and return the body.

    def hold(self, **fields):
        return ok(self.reserve(**fields), 201)

    def waiting(self, wait_seconds=3600, **fields):
        return ok(self.reserve(wait_seconds=wait_seconds, **fields), 202)

    def paid_hold(self, external_id="1042", **fields):
        return ok(self.confirm(self.hold(**fields), external_id=external_id))

    def get(self, hold):
        return ok(self.store.get(f"/v1/reservations/{hold['id']}"))

    def reservations(self, **query):
        return ok(self.admin.get("/v1/admin/reservations", params={"limit": 1000, **query}))[
            "items"
        ]

    def availability(self, location="eu", **query):
        return ok(self.try_availability(location, **query))

    def sync(self):
        return ok(self.try_sync())

    def poll(self):
        """A cheap poll and the re-reads that it leads to, without a full read."""
        ok(self.admin.get("/v1/admin/capacity?fresh=true"))

    def policy(self, **document):
        return ok(self.try_policy(document))

    def nodes(self, location="eu"):
        return ok(self.admin.get(f"/v1/admin/locations/{location}/nodes"))["nodes"]

    def node(self, node, location="eu"):
        return next(found for found in self.nodes(location) if found["node_id"] == node.id)

    def memory_on(self, node, location="eu"):
        """(allocated, reserved)"""
        found = self.node(node, location)
        return found["allocated"]["memory"], found["reserved"]["memory"]

    def events(self, **query):
        return ok(self.admin.get("/v1/admin/events", params={"limit": 1000, **query}))["items"]

    def history(self, hold):
        events = self.events(reservation_id=hold["id"])
        return [event["type"].removeprefix("reservation.") for event in events]

    def _create(self, path, body, key):
        return self.store.post(path, json=body, headers={"Idempotency-Key": key} if key else {})

    def _act(self, hold, action, body):
        return self.store.post(f"/v1/reservations/{hold['id']}/{action}", json=body)

"""A whole shop in front of Roost. It needs no database: Roost knows where each order stands."""

import hmac
from os import environ as env
from threading import Lock

import httpx
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

app, building = FastAPI(), Lock()  # The lock keeps a refund from crossing its server's creation.


def client(url, key):
    headers = {"Authorization": f"Bearer {key}", "Accept": "application/json"}
    return httpx.Client(base_url=url, headers=headers, timeout=40)


roost = client(f"{env['ROOST']}/v1", env["STORE_KEY"])
panel = client(f"{env['PANEL']}/api/application", env["PANEL_KEY"])
CALLS = {"paid": "confirm", "failed": "release", "expired": "release", "refunded": "cancel"}
EGG = {"user": 1, "egg": 1, "docker_image": "java", "startup": "./start", "environment": {}}


def answer(reply):
    if reply.is_error:
        raise HTTPException(reply.status_code, reply.json())
    return reply.json()


@app.get("/sliders")
def sliders(memory: int, cpu: int, disk: int):
    """For each location: whether this size fits, and how far each slider may go."""
    plan = {"name": "custom", "memory": memory, "cpu": cpu, "disk": disk}
    return answer(roost.post("/quotes", json={"plans": [plan]}))["items"]


@app.post("/cart")
def add_to_cart(order: str, location: str, memory: int, cpu: int, disk: int):
    """Hold room. If there is none, the buyer is on the waiting list for a day."""
    body = {"location": location, "memory": memory, "cpu": cpu, "disk": disk}
    body |= {"external_id": order, "wait_seconds": 86400}
    return answer(roost.post("/reservations", json=body, headers={"Idempotency-Key": order}))


@app.patch("/cart/{hold}")
def edit_cart(hold: str, changes: dict):
    if answer(roost.get(f"/reservations/{hold}"))["paid_at"]:
        raise HTTPException(409, "The order has been paid for.")
    body = {name: changes.get(name) for name in ("location", "memory", "cpu", "disk")}
    return answer(roost.patch(f"/reservations/{hold}", json=body))


@app.post("/webhook")
async def webhook(request: Request):
    """The payment provider's events may come twice, and in any order."""
    signature = hmac.new(env["WEBHOOK_SECRET"].encode(), await request.body(), "sha256").hexdigest()
    if not hmac.compare_digest(signature.encode(), request.headers.get("Signature", "").encode()):
        raise HTTPException(401)
    event = await request.json()
    await run_in_threadpool(settle, f"/reservations/{event['hold']}", CALLS[event["type"]])


def settle(path, call):
    with building:
        reply = roost.post(f"{path}/{call}")
        if reply.status_code != 409:  # A 409 has recorded the payment. After a 5xx it is resent.
            answer(reply)
        hold = answer(roost.get(path))
        if hold["shortfall"] == "cancelled":  # The refund overtook its payment.
            answer(roost.post(f"{path}/cancel"))
        if call == "cancel" and (server := server_of(hold)):
            panel.delete(f"/servers/{server['id']}").raise_for_status()


def server_of(hold):
    reply = panel.get(f"/servers/external/{hold['external_id']}")
    return None if reply.status_code == 404 else answer(reply)["attributes"]


@app.post("/cron")
def create_servers():
    """Every paid order with room is `confirmed`, whether at its payment or in its turn in line."""
    for paid in answer(roost.get("/reservations?status=confirmed&limit=1000"))["items"]:
        for _ in range(3):
            with building:
                hold = answer(roost.get(path := f"/reservations/{paid['id']}"))
                is_due = hold["status"] == "confirmed" and not server_of(hold)
                if not is_due or (reply := create_server(hold)).is_success:
                    break
            move = {"failed": reply.is_server_error, "from_node_id": hold["node_id"]}
            roost.post(f"{path}/move", json=move)


def create_server(hold):
    limits = {name: hold[name] for name in ("memory", "cpu", "disk")} | {"swap": 0, "io": 500}
    body = {"name": "Minecraft", "external_id": hold["external_id"], "limits": limits, **EGG}
    body |= {"allocation": {"default": hold["allocations"][0]["id"]}}
    return panel.post("/servers", json=body | {"feature_limits": {"databases": 0, "backups": 0}})

"""An ordinary busy day: mostly browsing, while holds are paid for, lapse and become servers."""

import secrets
from random import Random

from app.demo.panel import SimulatedPanel
from benchmarks import shop
from benchmarks.client import Connection
from benchmarks.load import Operation

HOLD_SHARE = 0.1
PAID_SHARE = 0.5  # of the holds; the others lapse after a second
CREATED_SHARE = 0.1  # of those paid for: each makes sync read its node again


def mixed_load(panel: SimulatedPanel) -> Operation:
    """A hold and its confirmation count as one operation."""

    async def operation(connection: Connection, random: Random) -> None:
        if random.random() >= HOLD_SHARE:
            await shop.availability(connection, random)
        elif random.random() >= PAID_SHARE:
            await shop.hold(connection, random, ttl_seconds=1)
        else:
            hold = (await shop.hold(connection, random)).json()
            paid = {"external_id": secrets.token_hex(8)}
            await connection.call(200, "POST", f"/v1/reservations/{hold['id']}/confirm", paid)
            if random.random() < CREATED_SHARE:
                panel.add_server(
                    panel.nodes[hold["node_id"]],
                    hold["memory"],
                    hold["disk"],
                    hold["cpu"],
                    paid["external_id"],
                    allocations=[port["id"] for port in hold["allocations"]],
                )

    return operation

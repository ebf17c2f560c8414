"""The gateway's events. They name an order by its id and size, and keep nothing else of it."""

from app.db.engine import Database, now
from app.events.feed import Event, record
from app.keys.roles import GATEWAY
from app.placement.sizes import RESOURCES, Size


def describe(call: str, external_id: str | None, size: Size | None) -> dict[str, object]:
    amounts = size._asdict() if size else dict.fromkeys(RESOURCES)
    return {"call": call, "external_id": external_id, **amounts}


async def record_event(database: Database, outcome: str, data: dict[str, object]) -> None:
    async with database.autocommit() as connection:
        event = Event(f"gateway.{outcome}", await now(connection), GATEWAY, None, data)
        await record(connection, [event])

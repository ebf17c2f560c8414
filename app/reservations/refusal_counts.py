"""Counting the sales that there was no room for, by hour, cause and size."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import refusals
from app.times import hour_of


class Refused(NamedTuple):
    location_id: str
    limited_by: tuple[str, ...]
    memory: int

    @classmethod
    def of(cls, location_id: str, limited_by: list[str], memory: int) -> "Refused":
        """Sizes are rounded up to a power of two, so that a slider cannot make endless rows."""
        return cls(location_id, tuple(limited_by), memory and 1 << (memory - 1).bit_length())


async def count_refusals(
    connection: AsyncConnection, counts: Counter[Refused], at: datetime
) -> None:
    if not counts:
        return
    hour = hour_of(at)
    statement = insert(refusals)
    added = {"count": refusals.c["count"] + statement.excluded["count"]}
    await connection.execute(
        statement.on_conflict_do_update(constraint=refusals.primary_key, set_=added),
        [{**key._asdict(), "hour": hour, "count": count} for key, count in sorted(counts.items())],
    )

"""Remembering which request an `Idempotency-Key` was first sent with, and what it made."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import delete, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK, among
from app.db.tables import idempotency_keys
from app.errors import IdempotencyKeyReused

RETENTION = timedelta(days=30)


@dataclass(frozen=True, slots=True)
class Attempt:
    client: str
    key: str
    fingerprint: str  # of the route and the parsed request

    @property
    def slot(self) -> tuple[str, str]:
        return self.client, self.key


@dataclass(frozen=True, slots=True)
class Receipt:
    attempt: Attempt
    reservation_ids: Sequence[str]

    def replay(self, attempt: Attempt) -> Sequence[str]:
        if attempt.fingerprint != self.attempt.fingerprint:
            raise IdempotencyKeyReused(
                "This Idempotency-Key was first sent with another request. Use a new key."
            )
        return self.reservation_ids


async def read_receipts(
    connection: AsyncConnection, attempts: Collection[Attempt]
) -> dict[tuple[str, str], Receipt]:
    if not attempts:
        return {}
    column = idempotency_keys.c
    rows = await connection.execute(
        select(column.client, column.key, column.fingerprint, column.reservation_ids).where(
            among(column.client, {attempt.client for attempt in attempts}),
            among(column.key, {attempt.key for attempt in attempts}),
        )
    )
    return {(row.client, row.key): Receipt(Attempt(*row[:3]), row.reservation_ids) for row in rows}


async def write_receipts(
    connection: AsyncConnection, receipts: Collection[Receipt], now: datetime
) -> None:
    if rows := [
        {
            "client": receipt.attempt.client,
            "key": receipt.attempt.key,
            "fingerprint": receipt.attempt.fingerprint,
            "reservation_ids": receipt.reservation_ids,
            "created_at": now,
        }
        for receipt in receipts
    ]:
        await connection.execute(insert(idempotency_keys), rows)


async def forget_old_receipts(connection: AsyncConnection) -> None:
    # A subquery, because the planner will not use an index against a clock that keeps moving.
    cutoff = select(CLOCK - RETENTION).scalar_subquery()
    await connection.execute(delete(idempotency_keys).where(idempotency_keys.c.created_at < cutoff))

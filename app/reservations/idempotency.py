"""Remembering which request an `Idempotency-Key` was first sent with, and what it made."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.prepared import Prepared, among_given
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

    def to_row(self, now: datetime) -> dict[str, object]:
        return {
            "client": self.attempt.client,
            "key": self.attempt.key,
            "fingerprint": self.attempt.fingerprint,
            "reservation_ids": self.reservation_ids,
            "created_at": now,
        }


_column = idempotency_keys.c
_READ = Prepared(
    select(_column.client, _column.key, _column.fingerprint, _column.reservation_ids).where(
        among_given(_column.key, "keys")
    )
)


async def read_receipts(
    connection: AsyncConnection, attempts: Collection[Attempt]
) -> dict[tuple[str, str], Receipt]:
    if not attempts:
        return {}
    rows = await _READ.fetch(connection, keys=[attempt.key for attempt in attempts])
    return {(row.client, row.key): Receipt(Attempt(*row[:3]), row.reservation_ids) for row in rows}


async def forget_old_receipts(connection: AsyncConnection) -> None:
    # Not CLOCK: the planner will not use an index against a time that keeps moving.
    too_old = _column.created_at < func.now() - RETENTION
    await connection.execute(delete(idempotency_keys).where(too_old))

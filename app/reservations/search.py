"""Finding reservations. These are plain reads: they take no lock and record nothing."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Text, cast, or_, select

from app.db.engine import CLOCK, Database
from app.db.tables import IS_LIVE, reservations
from app.errors import ReservationNotFound
from app.keys.roles import Caller
from app.reservations import storage
from app.reservations.model import Reservation, Risk, Status
from app.values import external_key

_column = reservations.c
# One reading of the clock for the whole statement, so that filter and reply agree.
_clock = select(CLOCK.label("now")).cte("clock").prefix_with("MATERIALIZED")
_NOW = select(_clock.c.now).scalar_subquery()
_SELECT = storage.SELECT.add_columns(_NOW.label("now"))
_LAPSED = (_column.status == Status.PENDING) & (_column.expires_at <= _NOW)
_SEARCHED: tuple[ColumnElement[str], ...] = (
    _column.id,
    _column.external_id,
    _column.customer,
    _column.client,
    cast(_column["metadata"], Text),
)


@dataclass(frozen=True, slots=True)
class Filters:
    client: str | None = None
    external_id: str | None = None
    customer: str | None = None
    status: Status | None = None
    location_id: str | None = None
    node_id: int | None = None
    at_risk: Risk | bool | None = None
    text: str | None = None  # part of an id, an external id, a customer, a client or the metadata

    def conditions(self) -> list[ColumnElement[bool]]:
        exact = {
            _column.client: self.client,
            _column.external_key: self.external_id and external_key(self.external_id),
            _column.customer: self.customer,
            _column.location_id: self.location_id,
            _column.node_id: self.node_id,
        }
        conditions = [column == value for column, value in exact.items() if value is not None]
        if self.status is Status.EXPIRED:
            conditions.append((_column.status == self.status) | _LAPSED)
        elif self.status is not None:
            conditions.append((_column.status == self.status) & ~_LAPSED)
        threatened = _column.at_risk.is_not(None) & ~_LAPSED & IS_LIVE
        if isinstance(self.at_risk, Risk):
            conditions.append(threatened & (_column.at_risk == self.at_risk))
        elif self.at_risk is not None:
            conditions.append(threatened if self.at_risk else ~threatened)
        if self.text:
            conditions.append(
                or_(*(column.icontains(self.text, autoescape=True) for column in _SEARCHED))
            )
        return conditions


@dataclass(frozen=True, slots=True)
class Found:
    reservations: list[Reservation]
    resume_before: int | None  # None on the last page


class Search:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def one(self, reservation_id: str, caller: Caller) -> Reservation:
        query = _SELECT.where(
            _column.id == reservation_id, *Filters(caller.confined_to).conditions()
        )
        async with self._database.autocommit() as connection:
            row = (await connection.execute(query)).first()
        if row is None:
            raise ReservationNotFound(f"There is no reservation {reservation_id!r}.")
        return storage.from_row(row).as_of(row.now)

    async def page(self, filters: Filters, *, before: int | None, limit: int) -> Found:
        """Newest first."""
        query = _SELECT.where(*filters.conditions()).order_by(_column.number.desc())
        if before is not None:
            query = query.where(_column.number < before)
        async with self._database.autocommit() as connection:
            rows = (await connection.execute(query.limit(limit + 1))).all()
        return Found(
            [storage.from_row(row).as_of(row.now) for row in rows[:limit]],
            rows[limit - 1].number if len(rows) > limit else None,
        )

    async def decision(self, reservation_id: str) -> dict[str, Any] | None:
        """Why it got the node that it was last placed on."""
        async with self._database.autocommit() as connection:
            decision: dict[str, Any] | None = await connection.scalar(
                select(_column.decision).where(_column.id == reservation_id)
            )
        return decision

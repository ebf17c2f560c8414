"""Finding reservations. These are plain reads: they take no lock and record nothing.

A page must cost little however long the history is, and a new hold must enter few indexes. So a
page is merged from a few queries, each of which has an index of its own to follow.
"""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Row,
    Select,
    Text,
    bindparam,
    cast,
    false,
    func,
    or_,
    select,
    true,
    tuple_,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK, Database, require_whole_schema
from app.db.prepared import Prepared
from app.db.tables import IS_FINISHED, IS_LIVE, IS_OPEN, NEWEST_FIRST, reservations
from app.errors import ReservationNotFound
from app.keys.roles import Caller
from app.reservations import storage
from app.reservations.model import Reservation, Risk, Status
from app.values import external_key

RECENT_PAGES = 10  # pages' worth of the newest reservations, which usually fill a page
TEXT_REACH = 10_000  # of the newest reservations are searched for a part of a text
EXPORT_BATCH = 200  # reservations; each may have 60 KiB of metadata and labels
EXPORT_STRETCH = 50_000

Query = Select[*tuple[Any, ...]]
Rows = list[Row[*tuple[Any, ...]]]

_column = reservations.c
# One reading of the clock for the whole statement, so that filter and reply agree.
_clock = select(CLOCK.label("now")).cte("clock").prefix_with("MATERIALIZED")
_NOW = select(_clock.c.now).scalar_subquery()
_SELECT = storage.SELECT.add_columns(_NOW.label("now"))
_ONE = Prepared(_SELECT.where(_column.id == bindparam("id")))
_NEWEST = select(func.coalesce(func.max(_column.number), 0))
_LAPSED = _column.status.in_((Status.PENDING, Status.WAITING)) & (_column.expires_at <= _NOW)
_CUSTOMER = func.lower(_column.customer)
_START_OF_ID = re.compile(r"res_[0-9a-f]{6,24}")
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
    plan: str | None = None
    text: str | None = None  # part of an id, an external id, a customer, a client or the metadata
    shortfall: bool | None = None
    since: datetime | None = None  # of `created_at`
    until: datetime | None = None  # not included

    def conditions(self) -> list[ColumnElement[bool]]:
        """For all but `text`."""
        exact = {
            _column.client: self.client,
            _column.external_key: self.external_id and external_key(self.external_id),
            _column.location_id: self.location_id,
            _column.node_id: self.node_id,
            _column.plan: self.plan,
        }
        conditions = [column == value for column, value in exact.items() if value is not None]
        if self.customer is not None:
            # The index is of the lower case. Given a plain `=` as well, the planner would multiply
            # the two chances, expect hardly a row, and read and sort all of a large customer's.
            is_exact = func.coalesce(_column.customer == self.customer, false())
            conditions += [func.lower(self.customer) == _CUSTOMER, is_exact]
        if self.status is Status.EXPIRED:
            conditions.append((_column.status == self.status) | _LAPSED)
        elif self.status is not None:
            conditions.append((_column.status == self.status) & ~_LAPSED)
        threatened = _column.at_risk.is_not(None) & ~_LAPSED & IS_LIVE
        if isinstance(self.at_risk, Risk):
            conditions.append(threatened & (_column.at_risk == self.at_risk))
        elif self.at_risk is not None:
            conditions.append(threatened if self.at_risk else ~threatened)
        if self.shortfall is not None:
            is_short = _column.shortfall.is_not(None)
            conditions.append(is_short if self.shortfall else ~is_short)
        if self.since:
            conditions.append(_column.created_at >= self.since)
        if self.until:
            conditions.append(_column.created_at < self.until)
        return conditions


def _exact_matches(text: str) -> list[ColumnElement[bool]]:
    """Return the ways in which a text can name a reservation, surest first. Each has an index."""
    bare = text.removeprefix("#").strip()  # as billing systems print an id
    matches: list[ColumnElement[bool]] = []
    if _START_OF_ID.fullmatch(text):
        matches.append(_column.id.between(text, text + "g"))
    matches.append(_column.external_key.in_({external_key(each) for each in (bare, f"#{bare}")}))
    if re.fullmatch(r"[0-9]{1,15}", bare):
        matches.append(_column.server_id == int(bare))
    # Postgres lowers only ASCII letters in the C locale, so the others are tried in each case.
    spellings = {text, bare, text.lower(), text.upper(), text.title(), text.capitalize()}
    distinct = {each.encode().lower(): each for each in sorted(spellings)}
    # One condition for each, since only then does the index give its rows newest first.
    return [*matches, *(func.lower(each) == _CUSTOMER for each in distinct.values())]


def _has_part(text: str) -> ColumnElement[bool]:
    return or_(*(column.icontains(text, autoescape=True) for column in _SEARCHED))


@dataclass(frozen=True, slots=True)
class Found:
    reservations: list[Reservation]
    resume_before: int | None  # None on the last page


class Search:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def one(self, reservation_id: str, caller: Caller) -> Reservation:
        async with self._database.autocommit() as connection:
            for row in await _ONE.fetch(connection, id=reservation_id):
                if caller.confined_to in (None, row.client):
                    return storage.from_row(row).as_of(row.now)
            await require_whole_schema(connection)
        raise ReservationNotFound(f"There is no reservation {reservation_id!r}.")

    async def page(self, filters: Filters, *, before: int | None, limit: int) -> Found:
        """Newest first."""
        async with self._database.snapshot() as connection:
            newest = (await connection.execute(_NEWEST)).scalar_one()
            before = newest + 1 if before is None else min(before, newest + 1)
            page = _Page(connection, filters, before, limit + 1)
            rows = await (page.with_text(filters.text, newest) if filters.text else page.rows())
        return Found(
            [storage.from_row(row).as_of(row.now) for row in rows[:limit]],
            rows[limit - 1].number if len(rows) > limit else None,
        )

    async def exact(self, filters: Filters, *, limit: int) -> list[Reservation]:
        """Return those that `filters.text` names in full, the surest matches first."""
        found: dict[str, Reservation] = {}
        async with self._database.snapshot() as connection:
            for match in _exact_matches(filters.text) if filters.text else ():
                query = _SELECT.where(match, *filters.conditions()).order_by(NEWEST_FIRST)
                for row in await connection.execute(query.limit(limit)):
                    found.setdefault(row.id, storage.from_row(row).as_of(row.now))
        return list(found.values())[:limit]

    async def every(self, filters: Filters) -> AsyncIterator[list[Reservation]]:
        """Yield all that match, newest first, a batch at a time and with no connection held.

        It walks the table once, in stretches of numbers, so no statement is long.
        """
        conditions = filters.conditions()
        if filters.text:
            conditions.append(or_(_has_part(filters.text), *_exact_matches(filters.text)))
        number = _column.number
        async with self._database.snapshot() as connection:
            ends = select(func.min(number), func.max(number))
            first, last = (await connection.execute(ends)).one()
        while last is not None and last >= first:
            stretch = number.between(last - EXPORT_STRETCH + 1, last)
            query = _SELECT.where(stretch, *conditions).order_by(number.desc()).limit(EXPORT_BATCH)
            async with self._database.snapshot() as connection:
                rows = (await connection.execute(query)).all()
            last = rows[-1].number - 1 if len(rows) == EXPORT_BATCH else last - EXPORT_STRETCH
            if rows:
                yield [storage.from_row(row).as_of(row.now) for row in rows]

    async def decision(self, reservation_id: str) -> dict[str, Any] | None:
        """Why it got the node that it was last placed on."""
        async with self._database.autocommit() as connection:
            decision: dict[str, Any] | None = await connection.scalar(
                select(_column.decision).where(_column.id == reservation_id)
            )
        return decision


@dataclass(frozen=True, slots=True)
class _Page:
    connection: AsyncConnection
    filters: Filters
    before: int
    size: int

    async def rows(self) -> Rows:
        filters = self.filters
        if any(
            (
                filters.external_id,
                filters.customer,
                filters.plan,
                filters.at_risk,
                filters.shortfall,
            )
        ):
            return await self._merged(self._indexed())
        reach = RECENT_PAGES * self.size
        rows = await self._merged(self._newest(reach))
        if len(rows) == self.size or reach >= self.before:
            return rows
        if filters.since or filters.until:
            return await self._merged(self._indexed())
        queries = []
        if filters.status not in (Status.FULFILLED, Status.CANCELLED):
            queries.append(self._indexed().where(IS_OPEN))
        if filters.status not in (Status.WAITING, Status.PENDING, Status.CONFIRMED):
            on_node = self._indexed().where(IS_FINISHED)
            queries.append(on_node if filters.node_id else self._finished())
        return await self._merged(*queries)

    async def with_text(self, text: str, newest: int) -> Rows:
        """No index finds a part of a text, but a whole name is found however old it is."""
        recent = self._newest(TEXT_REACH).where(_column.number > newest - TEXT_REACH)
        exact = map(self._indexed().where, _exact_matches(text))
        return await self._merged(recent.where(_has_part(text)), *exact)

    async def _merged(self, *queries: Query) -> Rows:
        found: dict[int, Row[*tuple[Any, ...]]] = {}
        for query in queries:
            found |= {row.number: row for row in await self.connection.execute(query)}
        return [found[number] for number in sorted(found, reverse=True)[: self.size]]

    def _newest(self, reach: int) -> Query:
        within = _column.number.between(self.before - reach, self.before - 1)
        query = _SELECT.where(within, *self.filters.conditions())
        return query.order_by(_column.number.desc()).limit(self.size)

    def _indexed(self) -> Query:
        """For conditions that some index answers."""
        query = _SELECT.where(-_column.number > -self.before, *self.filters.conditions())
        return query.order_by(NEWEST_FIRST).limit(self.size)

    def _finished(self) -> Query:
        """The newest of each group that matches."""
        group = _GROUPS.c
        in_group = _SELECT.where(
            IS_FINISHED,
            -_column.number > -self.before,
            *(_column[name] == group[name] for name in _GROUPED_BY),
            *([_column.shortfall.is_(None)] if self.filters.shortfall is False else []),
        )
        newest = in_group.order_by(NEWEST_FIRST).limit(self.size).lateral()
        wanted = {name: getattr(self.filters, name) for name in _GROUPED_BY}
        return (
            select(newest)
            .select_from(_GROUPS.join(newest, true()))
            .where(*(group[name] == value for name, value in wanted.items() if value is not None))
            .order_by(newest.c.number.desc())
            .limit(self.size)
        )


# The finished reservations are indexed in groups. This lists them, leaping from each to the next.
_GROUPED_BY = ("status", "client", "location_id")
_key = [_column[name] for name in _GROUPED_BY]
_first = select(*_key).where(IS_FINISHED).order_by(*_key).limit(1)
_groups = select(_first.subquery()).cte("groups", recursive=True)
_next = _first.where(tuple_(*_key) > tuple_(*_groups.c)).lateral()
_GROUPS = _groups.union_all(select(_next).select_from(_groups.join(_next, true())))

"""Saving, deleting and reading plans. None of it locks a location.

Stock is read far more often than plans change, so each process keeps all of them parsed. Every
save gives its row a random stamp, and a reader compares the sum of the stamps with that of its
copy: one small statement, which a deletion or a restored backup changes too.
"""

import secrets
from typing import Any

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.background import paced
from app.db.engine import Database, Mutex, acquire, among, now
from app.db.prepared import Prepared
from app.db.shared_reads import SharedReads
from app.db.tables import plans
from app.errors import InvalidRequest, InvalidState, LocationNotFound
from app.events.feed import Event, record
from app.inventory.locations import find_location
from app.plans.model import Catalogue, Plan, PlanDocument, not_found

# For one client. Together they bound the work of its stock.
MOST_PLANS = 500
MOST_PATTERN_PORTS = 2500

NEW = 0  # in place of a stamp: there must be no such plan yet

_column = plans.c
_STAMP = Prepared(select(func.coalesce(func.sum(_column.stamp), 0)))


class PlanStore:
    def __init__(self, database: Database, max_staleness: float) -> None:
        self._database, self._max_staleness = database, max_staleness
        self._known, self._reads = Catalogue(), SharedReads(self._read)

    async def catalogue(self) -> Catalogue:
        """Every plan as it is now. It is the same object for as long as none has changed."""
        return await self._reads.get(None)

    async def save(
        self,
        client: str,
        plan_id: str,
        document: PlanDocument,
        actor: str,
        *,
        replacing: int | None = None,
    ) -> Plan:
        """Make or replace a plan. With `replacing`, only if it still has that stamp.

        Saving what is already stored writes nothing, so a shop may publish all its plans often.
        """
        async with self._database.transaction() as connection:
            await acquire(connection, Mutex.PLANS)
            old = await _stored(connection, client, plan_id)
            location_ids = await self._location_ids(connection, document, old)
            stored = _as_json(document)
            if old and (_as_json(old.document), old.location_ids) == (stored, location_ids):
                return old
            _require_unchanged(old, replacing)
            content = {
                "document": stored,
                "location_ids": location_ids,
                "pattern_ports": _pattern_ports(document),
                "stamp": secrets.randbelow(2**63 - 1) + 1,
            }
            await _require_within_limits(connection, client, plan_id, document)
            statement = insert(plans).values(client=client, id=plan_id, **content)
            upsert = statement.on_conflict_do_update(constraint=plans.primary_key, set_=content)
            row = (await connection.execute(upsert.returning(plans))).one()
            await _record(connection, actor, client, plan_id, stored)
        return _from_row(row)

    async def delete(
        self, client: str, plan_id: str, actor: str, *, replacing: int | None = None
    ) -> None:
        async with self._database.transaction() as connection:
            await acquire(connection, Mutex.PLANS)
            if (old := await _stored(connection, client, plan_id)) is None:
                raise not_found(plan_id)
            _require_unchanged(old, replacing)
            await connection.execute(delete(plans).where(_is(client, plan_id)))
            await _record(connection, actor, client, plan_id, None)

    async def _location_ids(
        self, connection: AsyncConnection, document: PlanDocument, old: Plan | None
    ) -> tuple[str, ...]:
        """A name that no location has any more goes on meaning what it did in the old plan."""
        meant = dict(zip(old.document.locations, old.location_ids, strict=True)) if old else {}
        for index, reference in enumerate(document.locations):
            try:
                location, _ = await find_location(connection, reference, self._max_staleness)
                meant[reference] = location.id
            except LocationNotFound:
                if reference not in meant:
                    reason = f"must be a location's id or name, and none has {reference!r}"
                    raise InvalidRequest({f"locations.{index}": reason}) from None
        return tuple(meant[reference] for reference in document.locations)

    async def _read(self, _: None) -> Catalogue:
        async with self._database.autocommit() as connection:
            [row] = await _STAMP.fetch(connection)
        if row[0] != self._known.stamp:
            known = {plan.stamp: plan for plan in self._known.plans}
            async with self._database.snapshot() as connection:
                stamps = set(await connection.scalars(select(_column.stamp)))
                new = select(plans).where(among(_column.stamp, stamps - known.keys()))
                rows = await connection.execute(new)
            kept = (known[stamp] for stamp in stamps & known.keys())
            self._known = Catalogue([*kept, *[_from_row(row) async for row in paced(rows)]])
        return self._known


def _is(client: str, plan_id: str) -> ColumnElement[bool]:
    return (_column.client == client) & (_column.id == plan_id)


async def _stored(connection: AsyncConnection, client: str, plan_id: str) -> Plan | None:
    row = (await connection.execute(select(plans).where(_is(client, plan_id)))).first()
    return _from_row(row) if row else None


def _from_row(row: Any) -> Plan:
    document = PlanDocument.model_validate(row.document)
    return Plan(row.client, row.id, document, tuple(row.location_ids), row.number, row.stamp)


def _as_json(document: PlanDocument) -> dict[str, Any]:
    return document.model_dump(mode="json", include=set(PlanDocument.model_fields))


def _pattern_ports(document: PlanDocument) -> int:
    """What an egg's policy adds is left out, since only an admin can write that."""
    ports = document.ports
    return len(ports.ranges) if ports.per_range else ports.count if ports.adjacent else 0


def _require_unchanged(old: Plan | None, stamp: int | None) -> None:
    if stamp is None or stamp == (old.stamp if old else NEW):
        return
    if stamp == NEW:
        raise InvalidRequest({"id": "is already the id of one of this client's plans"})
    raise InvalidState("Somebody has changed or deleted the plan meanwhile. Nothing was done.")


async def _require_within_limits(
    connection: AsyncConnection, client: str, plan_id: str, document: PlanDocument
) -> None:
    sums = select(func.count(), func.coalesce(func.sum(_column.pattern_ports), 0))
    others = sums.where(_column.client == client, _column.id != plan_id)
    count, ports = (await connection.execute(others)).one()
    if count >= MOST_PLANS:
        raise InvalidRequest({"id": f"would be one too many: a client may have {MOST_PLANS} plans"})
    if ports + _pattern_ports(document) > MOST_PATTERN_PORTS:
        reason = f"may come to {MOST_PATTERN_PORTS} adjacent or per_range ones in a client's plans"
        raise InvalidRequest({"ports": reason})


async def _record(
    connection: AsyncConnection,
    actor: str,
    client: str,
    plan_id: str,
    document: dict[str, Any] | None,
) -> None:
    data = {"client": client, "plan_id": plan_id, "plan": document}
    await record(connection, [Event("plan.changed", await now(connection), actor, None, data)])

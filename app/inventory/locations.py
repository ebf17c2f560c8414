"""Location rows: finding them, locking them, and versioning what happens inside them.

Whatever changes a location's capacity locks its row, gives it a new version, and notes in a
journal what it touched. A process whose view is a few versions behind re-reads just those things.
"""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Grouping,
    Text,
    any_,
    bindparam,
    delete,
    exists,
    func,
    insert,
    literal_column,
    or_,
    select,
    true,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.dialects.postgresql import insert as upsert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.bulk import Inserts
from app.db.engine import require_whole_schema
from app.db.outages import Cause, Outage
from app.db.prepared import Prepared, Record, among_given
from app.db.tables import location_changes, locations, nodes, panel_state
from app.errors import LocationNotFound
from app.inventory.freshness import FRESHNESS_COLUMNS, Freshness

JOURNAL_LENGTH = 2000


class Version(NamedTuple):
    revision: int
    token: int  # random, so that a restored backup never repeats a version


@dataclass(frozen=True, slots=True)
class Location:
    id: str
    name: str
    description: str | None
    version: Version

    @classmethod
    def of(cls, row: Record) -> "Location":
        return cls(row.id, row.name, row.description, Version(row.revision, row.token))


@dataclass(slots=True)
class Touched:
    """What a change touched in one location."""

    node_ids: set[int] = field(default_factory=set)
    owners: set[str] = field(default_factory=set)  # of claims: reservations, and stored ones
    everything: bool = False


_LISTED = or_(locations.c.declared, exists().where(nodes.c.location_id == locations.c.id))
_REFERENCE = bindparam("reference", type_=locations.c.id.type)
_NAMED = or_(locations.c.id == _REFERENCE, locations.c.name_key == bindparam("folded"))
_WITH_FRESHNESS = select(locations, *FRESHNESS_COLUMNS)
_ALL = Prepared(_WITH_FRESHNESS.select_from(panel_state.outerjoin(locations, _LISTED)))
_FIND = Prepared(
    _WITH_FRESHNESS.select_from(panel_state.outerjoin(locations, _NAMED & _LISTED))
    .order_by((locations.c.id == _REFERENCE).desc(), locations.c.id)
    .limit(literal_column("1"))
)
_CHOSEN = among_given(locations.c.id, "ids")
_IDS = bindparam("ids", type_=ARRAY(Text))
_entry = location_changes.c
_SEEN = Grouping(bindparam("seen", type_=ARRAY(BigInteger)))  # a revision for each of the ids
_UNSEEN = (
    select(location_changes)
    .where(_entry.location_id == locations.c.id)
    .where(_entry.revision > _SEEN[func.array_position(_IDS, locations.c.id)])
    .order_by(_entry.revision)  # This also keeps the planner from joining the whole journal.
    .lateral("unseen")
)
_READ = Prepared(
    _WITH_FRESHNESS.add_columns(*_UNSEEN.c["previous_token", "node_ids", "reservation_ids"])
    .select_from(panel_state.outerjoin(locations, _CHOSEN).outerjoin(_UNSEEN, true()))
    .order_by(locations.c.id, _UNSEEN.c.revision)
)
# FOR NO KEY UPDATE: it excludes other writers, but not a foreign key's check.
_LOCKING = (
    select(locations.c.id, locations.c.shares_ports)
    .order_by(locations.c.id)
    .with_for_update(key_share=True)
)
_chosen, _sharing = locations.alias("chosen"), locations.alias("sharing")
_FELLOWS = select(_sharing.c.id).where(
    _sharing.c.shares_ports,
    exists().where(among_given(_chosen.c.id, "ids"), _chosen.c.shares_ports),
)
_WITH_FELLOWS = locations.c.id == any_(func.array_cat(_IDS, func.array(_FELLOWS.scalar_subquery())))
_LOCK_ALL, _LOCK = Prepared(_LOCKING), Prepared(_LOCKING.where(_WITH_FELLOWS))
_LOCK_UNSHARED = Prepared(_LOCKING.where(_CHOSEN, ~locations.c.shares_ports))


async def find_location(
    connection: AsyncConnection, reference: str, max_staleness: float
) -> tuple[Location, Freshness]:
    """By id or by name in any letter case; an id wins. One statement, as it is on every request."""
    rows = await _FIND.fetch(connection, reference=reference, folded=reference.casefold())
    found, freshness = _with_freshness(rows, max_staleness)
    if not found:
        await require_whole_schema(connection)
        if freshness.as_of is None:
            freshness.require_fresh()
        raise LocationNotFound(f"No location has the id or name {reference!r}.")
    return found[0], freshness


async def list_locations(
    connection: AsyncConnection, max_staleness: float
) -> tuple[list[Location], Freshness]:
    found, freshness = _with_freshness(await _ALL.fetch(connection), max_staleness)
    found.sort(key=lambda location: (len(location.id) * location.id.isdigit(), location.id))
    return found, freshness


async def read_locations(
    connection: AsyncConnection, seen: Mapping[str, Version | None], max_staleness: float
) -> tuple[list[tuple[Location, Touched]], Freshness]:
    """Read these locations, each with what has changed since the version that was `seen` of it."""
    revisions = [version and version.revision for version in seen.values()]
    rows = await _READ.fetch(connection, ids=list(seen), seen=revisions)
    journals = {key: list(entries) for key, entries in groupby(rows, itemgetter("id"))}
    found, freshness = _with_freshness([each[0] for each in journals.values()], max_staleness)
    changes = (_touched(seen[each.id], each.version, journals[each.id]) for each in found)
    return list(zip(found, changes, strict=True)), freshness


def _touched(seen: Version | None, now: Version, entries: list[Record]) -> Touched:
    """What changed between two versions: everything, unless the journal has every step."""
    if seen == now:
        return Touched()
    is_unbroken = (
        seen is not None
        and len(entries) == now.revision - seen.revision
        and entries[0].previous_token == seen.token
    )
    if not is_unbroken or any(entry.node_ids is None for entry in entries):
        return Touched(everything=True)
    return Touched(
        {node_id for entry in entries for node_id in entry.node_ids},
        {owner for entry in entries for owner in entry.reservation_ids},
    )


def _with_freshness(rows: list[Record], max_staleness: float) -> tuple[list[Location], Freshness]:
    if not rows:  # The panel's state has its row at all times but during a restore.
        raise Outage(Cause.RESTORING)
    found = [Location.of(row) for row in rows if row.id is not None]
    return found, Freshness.of(rows[0], max_staleness)


async def lock_locations(connection: AsyncConnection, ids: Collection[str] | None) -> list[str]:
    """Lock these locations and any that share ports with them, or all.

    Always in id order, so that two writers cannot deadlock.
    """
    if ids is None:
        return [row.id for row in await _LOCK_ALL.fetch(connection)]
    if len(ids) == 1 and await _LOCK_UNSHARED.fetch(connection, ids=list(ids)):
        return list(ids)  # as for nearly every sale, which so never looks for the others
    rows = await _LOCK.fetch(connection, ids=list(ids))
    if any(row.shares_ports for row in rows):  # Another may have joined them during the wait.
        rows = await _LOCK.fetch(connection, ids=list(ids))
    return [row.id for row in rows]


async def new_version(
    connection: AsyncConnection,
    location_id: str,
    touched: Touched,
    along_with: Inserts | None = None,
) -> Version:
    """Record a change to a locked location."""
    [row] = await (along_with or Inserts()).write(
        connection,
        as_part_of=_NEW_VERSION,
        location=location_id,
        new_token=secrets.randbits(63),
        touched_nodes=None if touched.everything else list(touched.node_ids),
        touched_reservations=list(touched.owners),
    )
    return Version(*row)


_THIS = locations.c.id == bindparam("location")
_JOURNAL_ENTRY = insert(location_changes).from_select(
    list(location_changes.c),
    select(
        locations.c.id,
        locations.c.revision + 1,
        locations.c.token,
        bindparam("touched_nodes", type_=location_changes.c.node_ids.type),
        bindparam("touched_reservations", type_=location_changes.c.reservation_ids.type),
    ).where(_THIS),
)
_NEW_VERSION = (
    update(locations)
    .where(_THIS)
    .values(revision=locations.c.revision + 1, token=bindparam("new_token"))
    .returning(locations.c.revision, locations.c.token)
    .add_cte(_JOURNAL_ENTRY.cte("journal"))
)


async def trim_journal(connection: AsyncConnection) -> None:
    await connection.execute(
        delete(location_changes).where(
            location_changes.c.location_id == locations.c.id,
            location_changes.c.revision <= locations.c.revision - JOURNAL_LENGTH,
        )
    )


class Naming(NamedTuple):
    name: str
    description: str | None = None
    declared: bool = True


async def namings(connection: AsyncConnection) -> dict[str, Naming]:
    column = locations.c
    rows = await connection.execute(select(column.id, *(column[name] for name in Naming._fields)))
    return {row.id: Naming(*row[1:]) for row in rows}


async def name_locations(connection: AsyncConnection, changed: Mapping[str, Naming]) -> None:
    if not changed:
        return
    rows = [
        {"id": key, **naming._asdict(), "name_key": naming.name.casefold()}
        for key, naming in changed.items()
    ]
    statement = upsert(locations).values(revision=0, token=secrets.randbits(63))
    renamed = {name: statement.excluded[name] for name in (*Naming._fields, "name_key")}
    await connection.execute(
        statement.on_conflict_do_update(index_elements=["id"], set_=renamed), rows
    )

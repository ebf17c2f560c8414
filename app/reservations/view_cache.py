"""This process's views, each trusted only while its version is the database's."""

import asyncio
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Table, or_
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, among
from app.db.shared_reads import SharedReads
from app.db.tables import IS_IN_LINE, IS_LIVE, claims, reservations
from app.errors import Busy
from app.inventory.freshness import Freshness
from app.inventory.locations import (
    Location,
    Touched,
    find_location,
    list_locations,
    read_locations,
)
from app.inventory.queries import read_mirrored_nodes
from app.policy.store import current_policy
from app.reservations import storage
from app.reservations.claim_storage import find_claims, read_claims
from app.reservations.location_view import LocationView
from app.reservations.model import ID_PREFIX

LONGEST_GIVING_WAY = 0.03  # seconds

_IS_IN_A_VIEW = or_(IS_LIVE, IS_IN_LINE, reservations.c.kept_ip.is_not(None))


class ViewCache:
    def __init__(self, database: Database, max_staleness: float) -> None:
        self.max_staleness = max_staleness
        self._database = database
        self._published: dict[str, LocationView] = {}
        self._writes: set[asyncio.Future[None]] = set()  # that readers wait for
        self._finds, self._refreshes = SharedReads(self._find), SharedReads(self._refresh)

    async def find(self, reference: str) -> tuple[Location, Freshness]:
        return await self._finds.get(reference)

    def recall(self, references: Collection[str]) -> dict[str, str]:
        """The ids of those that this process has seen. They may be out of date."""
        return {
            reference: location_id
            for reference in references
            for location_id, view in self._published.items()
            if view.is_surely(reference)
        }

    def guess(self, reference: str) -> str | None:
        """The id that a reference last had, in any letter case, for when nothing can be read."""
        ids = {view.location.name.casefold(): key for key, view in self._published.items()}
        return reference if reference in self._published else ids.get(reference.casefold())

    async def one(self, reference: str) -> tuple[LocationView, Freshness]:
        """A location as it is now. While nothing has changed, that costs one statement."""
        location, freshness = await self.find(reference)
        return (await self._current(location)).at(freshness.now), freshness

    async def all(self, references: Sequence[str] = ()) -> tuple[list[LocationView], Freshness]:
        """These locations, or every one."""
        async with self._database.autocommit() as connection:
            locations, freshness = await list_locations(connection, self.max_staleness)
        if references:
            named = [(await self.find(reference))[0] for reference in dict.fromkeys(references)]
            locations = list({location.id: location for location in named}.values())
        return [(await self._current(place)).at(freshness.now) for place in locations], freshness

    async def warm_up(self, location_ids: Collection[str]) -> None:
        """A first read of a large location is slow, so a writer does it before taking the lock."""
        for location_id in location_ids:
            if location_id not in self._published:
                await self._refreshes.get(location_id)

    async def drafts(
        self, connection: AsyncConnection, location_ids: Collection[str]
    ) -> tuple[list[LocationView], Freshness]:
        """Private views, as the connection sees them. It must hold their locks, or a snapshot."""
        return await self._read(connection, {key: self._published.get(key) for key in location_ids})

    def publish(self, view: LocationView) -> None:
        """Share a view, once its version has been committed."""
        self._published[view.location.id] = view

    @contextmanager
    def readers_giving_way(self) -> Iterator[None]:
        """Have readers wait while a writer has its lock, but only for the first few moments.

        A transaction is a dozen round trips. If a crowd of readers were served after each, it would
        keep its lock many times as long, and every sale in the location would queue behind it.
        """
        loop = asyncio.get_running_loop()
        self._writes.add(write := loop.create_future())
        write.add_done_callback(self._writes.discard)
        timer = loop.call_later(LONGEST_GIVING_WAY, write.cancel)
        try:
            yield
        finally:
            timer.cancel()
            write.cancel()

    async def _find(self, reference: str) -> tuple[Location, Freshness]:
        if self._writes:
            await asyncio.wait(self._writes)
        async with self._database.autocommit() as connection:
            return await find_location(connection, reference, self.max_staleness)

    async def _current(self, location: Location) -> LocationView:
        view = self._published.get(location.id)
        if view and view.location.version == location.version:
            return view
        return await self._refreshes.get(location.id)

    async def _refresh(self, location_id: str) -> LocationView:
        known = self._published.get(location_id)  # One published later would outrun the snapshot.
        async with self._database.snapshot() as connection:
            found, _ = await self._read(connection, {location_id: known})
        if not found:  # Only a restored backup loses a location's row.
            raise Busy("The database has just been restored. Try again.")
        self.publish(found[0])
        return found[0]

    async def _read(
        self, connection: AsyncConnection, known: Mapping[str, LocationView | None]
    ) -> tuple[list[LocationView], Freshness]:
        seen = {key: view.location.version if view else None for key, view in known.items()}
        found, freshness = await read_locations(connection, seen, self.max_staleness)
        views = [
            await _caught_up(connection, view, location, touched)
            if (view := known[location.id]) and not touched.everything
            else await _read_whole(connection, location, self.max_staleness)
            for location, touched in found
        ]
        return views, freshness


async def _caught_up(
    connection: AsyncConnection, known: LocationView, location: Location, touched: Touched
) -> LocationView:
    view = known.copy()
    view.location = location
    for owner in touched.owners:
        view.discard(owner)
    if reservation_ids := {owner for owner in touched.owners if owner.startswith(ID_PREFIX)}:
        for hold in await storage.read_by_id(connection, reservation_ids):
            view.add(hold)
    if others := touched.owners - reservation_ids:
        for claim in filter(view.counts, await find_claims(connection, others)):
            view.add_claim(claim)
    if touched.node_ids:
        mirrored_nodes = await read_mirrored_nodes(connection, location.id, touched.node_ids)
        view.load(mirrored_nodes, instead_of=touched.node_ids)
    return view


async def _read_whole(
    connection: AsyncConnection, location: Location, max_staleness: float
) -> LocationView:
    view = LocationView(location, (await current_policy(connection)).policy, max_staleness)
    view.load(await read_mirrored_nodes(connection, location.id, None))
    for hold in await storage.read(connection, _counted_in(view, reservations), _IS_IN_A_VIEW):
        view.add(hold)
    for claim in await read_claims(connection, _counted_in(view, claims)):
        view.add_claim(claim)
    return view


def _counted_in(view: LocationView, table: Table) -> ColumnElement[bool]:
    here = table.c.location_id == view.location.id
    return here | among(table.c.node_id, view.twins) if view.twins else here

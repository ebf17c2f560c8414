"""What the API and the dashboard call: finds a command's locations, and hands it to the writer."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace

from app.db.engine import Database
from app.errors import LocationNotFound
from app.inventory.freshness import Freshness, read_panel_state
from app.inventory.queries import LocatedServer, locate_servers
from app.keys.roles import Caller
from app.placement.sizes import Limits
from app.reservations import storage
from app.reservations.commands.base import ChangeCommand
from app.reservations.commands.create import CreateHolds
from app.reservations.commands.edit import Edit
from app.reservations.commands.upgrade import (
    ServerReference,
    Upgrade,
    is_open_to,
    largest_totals,
    location_of,
)
from app.reservations.idempotency import Attempt, read_receipts
from app.reservations.model import Reservation
from app.reservations.prefetch import Needs
from app.reservations.refusal_counts import UNKNOWN_LOCATION
from app.reservations.search import Search
from app.reservations.unit_of_work import UnitOfWork
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Command, Writer


@dataclass(frozen=True, slots=True)
class Created:
    reservations: list[Reservation]
    replayed: bool = False


@dataclass(frozen=True, slots=True)
class Idempotent:
    """Runs a command once for each `Idempotency-Key`, and replays its reservations after that."""

    command: Command[list[Reservation]]
    attempt: Attempt | None

    def declare(self, needs: Needs) -> None:
        self.command.declare(needs)
        if self.attempt:
            needs.attempts.add(self.attempt)

    def apply(self, work: UnitOfWork) -> Created:
        if self.attempt and (earlier := work.prefetched.replay(self.attempt)):
            return Created(earlier, replayed=True)
        made = self.command.apply(work)
        if self.attempt:
            work.remember(self.attempt, made)
        return Created(made)


@dataclass(frozen=True, slots=True)
class WithCachedLocations:
    """Runs a command whose location ids came from the cache, after checking them under the lock.

    Looking them up first would add a round trip to the database to every new hold.
    """

    command: Idempotent
    location_ids: Mapping[str, str]  # by what the caller calls them

    def declare(self, needs: Needs) -> None:
        self.command.declare(needs)

    def apply(self, work: UnitOfWork) -> Created:
        for reference, location_id in self.location_ids.items():
            view = work.views.get(location_id)
            if view is None or not view.is_surely(reference):
                raise LocationNotFound(f"{reference!r} has to be looked up again.")
        return self.command.apply(work)


class ReservationService:
    def __init__(self, database: Database, views: ViewCache, writer: Writer) -> None:
        self._database, self._views, self._writer = database, views, writer
        self._search = Search(database)

    async def hold(self, command: CreateHolds, attempt: Attempt | None) -> Created:
        """Hold every order, or none."""
        largest = max(command.orders, key=lambda order: order.requested.size.memory, default=None)
        sale = (largest.location, largest.requested.size.memory) if largest else (None, None)
        async with self.counting_refusal(*sale):
            return await self._hold(command, attempt)

    def counting_refusal(
        self, location: str | None, memory: int | None
    ) -> AbstractAsyncContextManager[None]:
        """Count a sale that the block refuses for anything but room."""
        return self._writer.refusals.counting(
            lambda: (self._views.guess(location or "") or UNKNOWN_LOCATION, memory or 0)
        )

    async def _hold(self, command: CreateHolds, attempt: Attempt | None) -> Created:
        references = dict.fromkeys(order.location for order in command.orders)
        ids = self._views.recall(references)
        if len(ids) == len(references):
            with suppress(LocationNotFound):
                recalled = WithCachedLocations(Idempotent(command.located(ids), attempt), ids)
                return await self._writer.submit(recalled, ids.values())
        try:
            ids = {each: (await self._views.find(each))[0].id for each in references}
        except LocationNotFound:
            if not await self.has_answered(attempt):
                raise
            # A replay needs no location, and this one may have been deleted since.
            return await self._writer.submit(Idempotent(command, attempt), ())
        await self._views.warm_up(ids.values())
        return await self._writer.submit(Idempotent(command.located(ids), attempt), ids.values())

    async def upgrade(self, upgrade: Upgrade, attempt: Attempt | None) -> Created:
        found = await self._locate(upgrade.server)
        location_ids = [found.location_id] if found and found.location_id else []
        sale = next(iter(location_ids), UNKNOWN_LOCATION), upgrade.size.memory
        async with self._writer.refusals.counting(lambda: sale):
            return await self._writer.submit(Idempotent(upgrade, attempt), location_ids)

    async def change(self, command: ChangeCommand) -> Reservation:
        hold = await self._search.one(command.reservation_id, command.caller)
        return await self._writer.submit(command, [hold.location_id])

    async def edit(self, edit: Edit) -> Reservation:
        if edit.location is not None:
            try:
                location, _ = await self._views.find(edit.location)
            except LocationNotFound as unknown:
                unknown.members["errors"] = [{"field": "location", "reason": "does not exist"}]
                raise
            edit = replace(edit, location=location.id)
        return await self.change(edit)

    async def has_answered(self, attempt: Attempt | None) -> bool:
        """Whether the key is taken, so that the answer does not depend on the panel."""
        if attempt is None:
            return False
        async with self._database.autocommit() as connection:
            return attempt.slot in await read_receipts(connection, [attempt])

    async def upgrade_limits(self, server: ServerReference, caller: Caller) -> Limits:
        found = await self._locate(server)
        async with self._database.autocommit() as connection:
            state = await read_panel_state(connection)
            known = await storage.read_for_servers(
                connection, (), [found.server.id] if found else ()
            )
        Freshness.of(state, self._views.max_staleness).require_fresh()
        if found is None or not is_open_to(caller.confined_to, known):
            raise server.not_found()
        view, _ = await self._views.one(location_of(found))
        return largest_totals(view, found)

    async def _locate(self, server: ServerReference) -> LocatedServer | None:
        async with self._database.autocommit() as connection:
            found = await locate_servers(connection, server.ids, server.external_keys)
        return found[0] if found else None

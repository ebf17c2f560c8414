"""The sales service: works out which locations a command needs, and hands it to the desk."""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from app.db.engine import Database
from app.errors import LocationNotFound
from app.inventory.freshness import Freshness, read_panel_state
from app.inventory.queries import Whereabouts, locate_servers
from app.keys.roles import Caller
from app.placement.sizes import Limits
from app.reservations import storage
from app.reservations.commands.base import Change, InDoubt
from app.reservations.commands.create import Hold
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
from app.reservations.search import Search
from app.reservations.unit_of_work import Ledger
from app.reservations.view_cache import Views
from app.reservations.writer import Books, Command, Desk, Result

# Seconds. The panel has usually committed a server by then, even if Wings keeps its reply waiting.
DOUBT_PATIENCE = 6.0
DOUBT_RECHECK = 0.2


class Sales:
    def __init__(self, database: Database, views: Views, books: Books) -> None:
        self._database, self._views = database, views
        self._search = Search(database)
        self._desk = Desk(books)

    async def hold(self, command: Hold, attempt: Attempt | None) -> Made:
        """Hold every order, or none."""
        references = dict.fromkeys(order.location for order in command.orders)
        ids = self._views.recall(references)
        if len(ids) == len(references):  # Checking them under the lock saves a round trip.
            with suppress(LocationNotFound):
                recalled = Recalled(Once(command.located(ids), attempt), ids)
                return await self._desk.submit(recalled, ids.values())
        try:
            ids = {each: (await self._views.find(each))[0].id for each in references}
        except LocationNotFound:
            if not await self.has_answered(attempt):
                raise
            # A replay needs no location, and this one may have been deleted since.
            return await self._desk.submit(Once(command, attempt), ())
        await self._views.warm_up(ids.values())
        return await self._desk.submit(Once(command.located(ids), attempt), ids.values())

    async def upgrade(self, upgrade: Upgrade, attempt: Attempt | None) -> Made:
        found = await self._locate(upgrade.server)
        location_ids = [found.location_id] if found and found.location_id else []
        return await self._desk.submit(Once(upgrade, attempt), location_ids)

    async def change(self, command: Change) -> Reservation:
        hold = await self._search.one(command.reservation_id, command.caller)
        gives_up_at = time.monotonic() + DOUBT_PATIENCE
        while time.monotonic() < gives_up_at:
            with suppress(InDoubt):
                return await self._desk.submit(command, [hold.location_id])
            await asyncio.sleep(DOUBT_RECHECK)
        return await self._desk.submit(command.insisting(), [hold.location_id])

    async def run(self, command: Command[Result], location_ids: Collection[str]) -> Result:
        """For a command whose locations the caller has worked out."""
        return await self._desk.submit(command, location_ids)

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

    async def _locate(self, server: ServerReference) -> Whereabouts | None:
        async with self._database.autocommit() as connection:
            found = await locate_servers(connection, server.ids, server.external_keys)
        return found[0] if found else None


@dataclass(frozen=True, slots=True)
class Made:
    reservations: list[Reservation]
    replayed: bool = False


@dataclass(frozen=True, slots=True)
class Once:
    command: Command[list[Reservation]]
    attempt: Attempt | None

    def declare(self, needs: Needs) -> None:
        self.command.declare(needs)
        if self.attempt:
            needs.attempts.add(self.attempt)

    def apply(self, ledger: Ledger) -> Made:
        if self.attempt and (earlier := ledger.facts.replay(self.attempt)):
            return Made(earlier, replayed=True)
        made = self.command.apply(ledger)
        if self.attempt:
            ledger.remember(self.attempt, made)
        return Made(made)


@dataclass(frozen=True, slots=True)
class Recalled:
    command: Once
    location_ids: Mapping[str, str]  # by what the caller calls them

    def declare(self, needs: Needs) -> None:
        self.command.declare(needs)

    def apply(self, ledger: Ledger) -> Made:
        for reference, location_id in self.location_ids.items():
            view = ledger.views.get(location_id)
            if view is None or not view.is_surely(reference):
                raise LocationNotFound(f"{reference!r} has to be looked up again.")
        return self.command.apply(ledger)

"""Applying panel reads to the mirror, in order, for as long as this process holds the lease."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

from sqlalchemy import or_, select, update

from app.db.engine import Database, among
from app.db.tables import IS_CONFIRMED, locations, panel_state, reservations, servers
from app.inventory.change import MirrorChange
from app.inventory.comparison import Poll, Reading, compare_poll, compare_reading
from app.inventory.freshness import read_panel_state
from app.inventory.rows import (
    NodeRow,
    Server,
    Tally,
    count_servers,
    read_nodes,
    read_servers,
    tally_servers,
)
from app.panel.records import NodeReport
from app.policy.store import current_policy
from app.reservations.books import Books, Transaction
from app.reservations.mirroring import apply_change, mirror_transaction
from app.sync.lease import Lease
from app.sync.tasks import to_the_end

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Stock:
    """What the mirror holds, as far as a poll can check it."""

    nodes: dict[int, NodeRow]
    location_ids: set[str]

    def is_of_another_panel(self, reports: list[NodeReport]) -> bool:
        known = {row.uuid for row in self.nodes.values() if row.uuid}
        seen = {report.node.uuid for report in reports if report.node and report.node.uuid}
        return bool(known and seen and not known & seen)


class Mirror:
    def __init__(self, database: Database, books: Books, lease: Lease) -> None:
        self._database, self._books, self._lease = database, books, lease
        self._turn = asyncio.Lock()
        # When each node's newest applied read began. Memory is enough, as the lease keeps out
        # every other reader, and it spares an unchanged fleet any write.
        self._read_at: dict[int, datetime] = {}
        self._listed: dict[int, str | None] = {}  # each node's UUID, by the newest list of them
        self._listed_at: datetime | None = None

    def vouch_for(self, reports: list[NodeReport], began: datetime) -> None:
        """A poll has found these to be the nodes, and the panel to be the one that is mirrored."""
        if self._listed_at is None or began > self._listed_at:
            self._listed = {r.id: r.node.uuid if r.node else None for r in reports}
            self._listed_at = began

    async def stock(self) -> Stock:
        async with self._database.autocommit() as connection:
            declared = await connection.scalars(select(locations.c.id).where(locations.c.declared))
            return Stock(await read_nodes(connection), set(declared))

    async def differing_nodes(self, poll: Poll, stock: Stock) -> set[int]:
        """The nodes that the poll shows to be new, changed or missing, or that were unreadable."""
        newest = poll.census.newest
        async with self._database.autocommit() as connection:
            tallies = await tally_servers(connection)
            known = await read_servers(connection, servers.c.id == (newest.id if newest else 0))
        differing = stock.nodes.keys() ^ {report.id for report in poll.reports}
        differing |= {
            row.id for row in stock.nodes.values() if row.problem or row.unreconciled_since
        }
        for report in poll.reports:
            if report.node is None:  # Garbled even in the list, so a read of it would be too.
                differing.discard(report.id)
            elif not report.node.sums.match(tallies.get(report.id, Tally()).sum):
                differing.add(report.id)
        # The newest server gives away one with no limits, which moves no sum.
        if newest and known.get(newest.id) != Server.of(newest, poll.began):
            differing.add(newest.node)
        return differing

    async def awaited_nodes(self) -> set[int]:
        """Where a confirmed hold is waiting for its server."""
        paid = select(reservations.c.node_id).where(IS_CONFIRMED)
        async with self._database.autocommit() as connection:
            return set(await connection.scalars(paid.distinct()))

    async def server_ids_on(self, node_ids: Collection[int]) -> set[int]:
        async with self._database.autocommit() as connection:
            return set(
                await connection.scalars(
                    select(servers.c.id).where(among(servers.c.node_id, node_ids))
                )
            )

    async def server_count(self) -> int:
        async with self._database.autocommit() as connection:
            return await count_servers(connection)

    async def apply_poll(self, poll: Poll) -> None:
        async def write(transaction: Transaction) -> None:
            connection = transaction.connection
            state = await read_panel_state(connection)
            skip = {node_id for node_id, at in self._read_at.items() if at > poll.began}
            # A time in the future comes from a clock that has since been set back.
            overtaken = state.polled_at and poll.began < state.polled_at <= state.now
            policy = (await current_policy(connection)).policy
            change = await compare_poll(connection, poll, policy, skip=skip)
            if overtaken:
                await apply_change(transaction, MirrorChange(locations=change.locations))
                return
            await apply_change(transaction, change)
            await connection.execute(
                update(panel_state).values(kind=poll.kind, polled_at=poll.began, poll_problem=None)
            )

        await self._write(write)

    async def apply_reading(self, reading: Reading) -> MirrorChange:
        """Apply the parts that no newer read has overtaken, and return what that changed."""

        async def write(transaction: Transaction) -> MirrorChange:
            connection = transaction.connection
            current = replace(
                reading,
                reports=[report for report in reading.reports if self._accepts(report, reading)],
                gone_nodes=[
                    node_id for node_id in reading.gone_nodes if node_id not in self._listed
                ],
            )
            policy = (await current_policy(connection)).policy
            polled_at = (await read_panel_state(connection)).polled_at
            change = await compare_reading(connection, current, policy, polled_at=polled_at)
            await apply_change(transaction, change)
            read = [report.id for report in current.reports if report.node]
            self._read_at.update(dict.fromkeys([*read, *current.gone_nodes], reading.began))
            return change

        return await self._write(write)

    async def forget_panel(self) -> None:
        """Let go of the old panel's servers, without reading their loss as failed installs."""

        async def write(transaction: Transaction) -> None:
            connection = transaction.connection
            change = MirrorChange()
            for row in (await read_nodes(connection)).values():
                change.edit_node(row, replace(row, uuid=None, problem="not read yet"))
            for server in (await read_servers(connection, servers.c.id.is_not(None))).values():
                change.edit_server(replace(server, status=None), None)
            await apply_change(transaction, change)

        await self._write(write)

    async def note(self, **columns: object) -> None:
        """Record how a read ended."""
        async with self._database.autocommit() as connection:
            differs = (panel_state.c[name].is_distinct_from(to) for name, to in columns.items())
            mine = select(self._lease.is_mine).scalar_subquery()
            await connection.execute(
                update(panel_state).where(mine, or_(*differs)).values(**columns)
            )

    def _accepts(self, report: NodeReport, reading: Reading) -> bool:
        if self._read_at.get(report.id, reading.began) > reading.began:
            return False
        # Only a poll sees every node, so only a poll can tell that this is still the same panel.
        vouched = self._listed.get(report.id)
        return not (vouched and report.node and report.node.uuid not in (None, vouched))

    async def _write(self, write: Callable[[Transaction], Awaitable[T]]) -> T:
        async def fenced() -> T:
            async with mirror_transaction(self._books) as transaction:
                await self._lease.verify(transaction.connection)
                return await write(transaction)

        async with self._turn:
            return await to_the_end(fenced())

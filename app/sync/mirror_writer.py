"""Applying panel reads to the mirror, for as long as this process holds the lease.

Reads overlap, and an older one must never undo a newer. Each kind of fact has its own date:

- a node's settings and sums, that of the last poll (`panel_state.polled_at`);
- a node's servers and ports, that of its last read (`MirrorWriter._read_at`);
- one server, which the gateway may learn of in any process, `servers.read_at` or `gone_servers`;
- one port, likewise, `allocations.written_at`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import Select, exists, or_, select, update

from app.background import to_the_end
from app.db.engine import Database, among, now
from app.db.tables import (
    IS_CONFIRMED,
    IS_LIVE,
    locations,
    nodes,
    panel_state,
    reservations,
    servers,
)
from app.inventory.change import MirrorChange
from app.inventory.comparison import Poll, Reading, compare_poll, compare_reading
from app.inventory.freshness import PanelState, read_panel_state
from app.inventory.locations import namings
from app.inventory.poll_check import MirrorTotals, read_totals
from app.inventory.rows import count_servers, read_nodes, read_servers
from app.panel.node_tags import NodeTags
from app.panel.records import NodeReport, PanelServer
from app.policy.store import current_policy
from app.reconcile.apply import apply_change, write_mirror
from app.reservations.writer import Transaction, Writer
from app.sync.lease import Lease

T = TypeVar("T")


class MirrorWriter:
    def __init__(self, database: Database, writer: Writer, lease: Lease) -> None:
        self._database, self._writer, self._lease = database, writer, lease
        self._turn = asyncio.Lock()
        # When each node's newest applied read began. Memory is enough, as the lease keeps out
        # every other reader, and it spares an unchanged fleet any write.
        self._read_at: dict[int, datetime] = {}
        # The nodes to read again, and when that was found: a read of another node changed them, as
        # by a transfer, or their own read came too early to free a port.
        self._found_outdated_at: dict[int, datetime] = {}
        self._listed: dict[int, str | None] = {}  # each node's UUID, by the newest list of them
        self._listed_at: datetime | None = None
        self._newest: tuple[PanelServer, datetime] | None = None  # server, and since when
        self.node_tags: dict[int, NodeTags] = {}  # as a poll last read them

    def note_node_list(self, reports: list[NodeReport], began: datetime) -> None:
        """A poll has found these to be the nodes, and the panel to be the one that is mirrored."""
        if self._listed_at is None or began > self._listed_at:
            self._listed = {r.id: r.node.uuid if r.node else None for r in reports}
            self._listed_at = began

    async def now(self) -> datetime:
        """The clock that reads are dated by."""
        return await self._database.now()

    async def state(self) -> PanelState:
        async with self._database.autocommit() as connection:
            return await read_panel_state(connection)

    async def node_ids(self) -> set[int]:
        return await self._set_of(select(nodes.c.id))

    async def node_uuids(self) -> set[str]:
        return await self._set_of(select(nodes.c.uuid).where(nodes.c.uuid != ""))

    async def declared_locations(self) -> set[str]:
        return await self._set_of(select(locations.c.id).where(locations.c.declared))

    async def awaited_nodes(self) -> set[int]:
        """Where a confirmed hold is waiting for its server."""
        return await self._set_of(select(reservations.c.node_id).where(IS_CONFIRMED))

    async def awaited_servers(self, node_ids: Collection[int]) -> tuple[bool, set[int]]:
        """Whether any hold awaits a new server, and the servers with an upgrade on these nodes."""
        hold = reservations.c
        named = exists().where(IS_LIVE, hold.kind == "create", hold.external_key.is_not(None))
        growing = select(hold.server_id).where(IS_LIVE, hold.kind == "upgrade")
        async with self._database.snapshot() as connection:
            upgrades = await connection.scalars(growing.where(among(hold.node_id, node_ids)))
            return bool(await connection.scalar(select(named))), set(upgrades)

    def unread_since(self, node_ids: Collection[int], moment: datetime) -> set[int]:
        return {key for key in node_ids if self._read_at.get(key, moment) <= moment}

    async def transfers(self) -> list[tuple[int, int]]:
        """Each server that is being transferred, and the node that it is going to."""
        moving = select(servers.c.id, servers.c.moving_to).where(servers.c.moving_to.is_not(None))
        async with self._database.autocommit() as connection:
            return [(server_id, node_id) for server_id, node_id in await connection.execute(moving)]

    async def node_problems(self) -> dict[int, str | None]:
        async with self._database.autocommit() as connection:
            unreadable = await read_nodes(connection, nodes.c.problem.is_not(None))
        return {node_id: row.problem for node_id, row in unreadable.items()}

    async def places_of(
        self, server_ids: Collection[int], *, or_on: Collection[int]
    ) -> dict[int, int]:
        """The node of each of these servers, and of each server on these nodes."""
        wanted = among(servers.c.id, server_ids) | among(servers.c.node_id, or_on)
        async with self._database.snapshot() as connection:
            rows = await connection.execute(select(servers.c.id, servers.c.node_id).where(wanted))
        return dict(rows.all())

    async def server_count(self) -> int:
        async with self._database.autocommit() as connection:
            return await count_servers(connection)

    async def apply_poll(
        self, poll: Poll, watched: Collection[int] = (), *, unless_nodes_differ: bool = False
    ) -> tuple[set[int], MirrorTotals]:
        """Write a poll. Return the nodes that need reading, and the mirror's totals before it.

        Those nodes include the `watched`. With `unless_nodes_differ`, nothing is written if there
        are any, so that they can be read first.
        """

        async def write(transaction: Transaction) -> tuple[set[int], MirrorTotals]:
            totals = await read_totals(transaction.connection, poll.census)
            if await self._has_looked_for(transaction, poll.census.newest):
                totals = replace(totals, lacks_newest_on=None)
            differing = totals.differing_nodes(
                poll.reports, also={*self._found_outdated_at, *watched}
            )
            if not (differing and unless_nodes_differ):
                await self._write_poll(transaction, poll, totals)
            return differing, totals

        return await self._write(write)

    async def _has_looked_for(self, transaction: Transaction, newest: PanelServer | None) -> bool:
        """Whether its node has been read since the panel first named this as its newest server."""
        if newest is None:
            return False
        if self._newest is None or self._newest[0] != newest:
            self._newest = newest, await now(transaction.connection)
        return newest.node in self._read_at and self._read_at[newest.node] > self._newest[1]

    async def _write_poll(self, transaction: Transaction, poll: Poll, totals: MirrorTotals) -> None:
        connection = transaction.connection
        state = await read_panel_state(connection)
        policy = (await current_policy(connection)).policy
        read_since = {node_id for node_id, at in self._read_at.items() if at > poll.began}
        change = await compare_poll(connection, poll, totals, policy, skip=read_since)
        # A time in the future comes from a clock that has since been set back.
        if state.polled_at and poll.began < state.polled_at <= state.now:
            # A later poll stands, but it may not have read the locations.
            await apply_change(transaction, MirrorChange(locations=change.locations))
            return
        await apply_change(transaction, change)
        well = {"poll_problem": None, "is_another_panel": False}
        await connection.execute(
            update(panel_state).values(kind=poll.kind, polled_at=poll.began, **well)
        )

    async def apply_reading(self, reading: Reading) -> MirrorChange:
        """Apply the parts that no newer read has overtaken, and return what that changed."""

        async def write(transaction: Transaction) -> MirrorChange:
            connection = transaction.connection
            current = replace(
                reading,
                tags=self.node_tags,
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
            self._note_outdated_nodes(reading, change)
            return change

        return await self._write(write)

    async def forget_panel(self) -> None:
        """Delete the old panel's nodes and servers: on the new one their ids mean others."""

        async def write(transaction: Transaction) -> None:
            connection = transaction.connection
            change = MirrorChange()
            for location_id, naming in (await namings(connection)).items():
                change.locations[location_id] = naming._replace(declared=False)
            for row in (await read_nodes(connection)).values():
                change.edit_node(row, None)
            for server in (await read_servers(connection, servers.c.id.is_not(None))).values():
                change.edit_server(server, None)
            await apply_change(transaction, change)

        await self._write(write)

    async def note(self, **columns: object) -> None:
        """Record how a read ended."""
        async with self._database.transaction() as connection:
            differs = (panel_state.c[name].is_distinct_from(to) for name, to in columns.items())
            mine = select(self._lease.is_mine).scalar_subquery()
            await connection.execute(
                update(panel_state).where(mine, or_(*differs)).values(**columns)
            )

    def _note_outdated_nodes(self, reading: Reading, change: MirrorChange) -> None:
        asked = {*reading.gone_nodes, *(report.id for report in reading.reports)}
        self._found_outdated_at = {
            node_id: at
            for node_id, at in self._found_outdated_at.items()
            if node_id not in asked or at > reading.began
        } | dict.fromkeys((change.node_ids - asked) | change.nodes_to_reread, reading.began)

    async def _set_of(self, query: Select[Any]) -> set[Any]:
        async with self._database.snapshot() as connection:
            return set(await connection.scalars(query))

    def _accepts(self, report: NodeReport, reading: Reading) -> bool:
        if self._read_at.get(report.id, reading.began) > reading.began:
            return False
        # Only a poll sees every node, so only a poll can tell that this is still the same panel.
        listed_uuid = self._listed.get(report.id)
        return not (listed_uuid and report.node and report.node.uuid not in (None, listed_uuid))

    async def _write(self, write: Callable[[Transaction], Awaitable[T]]) -> T:
        async def fenced(transaction: Transaction) -> T:
            await self._lease.verify(transaction.connection)
            return await write(transaction)

        async with self._turn:
            return await to_the_end(write_mirror(self._writer, fenced))

"""The leader's job of checking every node's Wings.

Runs of passes and failures are counted in its memory, so a round that changes no verdict writes
nothing. A location is locked only when one of its nodes goes down or comes back.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

import structlog
from sqlalchemy import delete

from app.db.engine import Database, among
from app.db.tables import node_checks, nodes
from app.errors import Busy
from app.inventory.check_results import (
    Check,
    CheckedNode,
    Verdict,
    read_checked_nodes,
    write_checks,
)
from app.inventory.locations import Touched, new_version
from app.panel.wings import WingsClient
from app.reconcile.apply import mirror_transaction
from app.reservations.unit_of_work import UnitOfWork
from app.reservations.writer import Transaction, Writer
from app.sync.check_verdicts import Judge
from app.sync.lease import Lease

Identity = tuple[int, str | None]  # a node's id and UUID

LOOK_AGAIN_SECONDS = 1  # while there is no node to check

log = structlog.get_logger()


class NodeChecks:
    def __init__(self, database: Database, writer: Writer, lease: Lease, interval: float) -> None:
        self._database, self._writer, self._lease = database, writer, lease
        self._interval = interval
        self._judge: Judge[Identity] = Judge()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        if not self._interval:
            await self._forget_verdicts()
            await asyncio.Event().wait()
        wings = WingsClient()
        while True:
            began, period = time.monotonic(), self._interval
            with suppress(Busy):  # The next round comes to the same verdicts.
                if not await self._round(wings):
                    period = min(period, LOOK_AGAIN_SECONDS)
            await asyncio.sleep(began + period - time.monotonic())

    async def _round(self, wings: WingsClient) -> bool:
        """Returns whether there was a node to check."""
        async with self._database.autocommit() as connection:
            known = {(node.id, node.uuid): node for node in await read_checked_nodes(connection)}
        urls = {key: node.wings_url for key, node in known.items() if node.wings_url}
        problems = await wings.check_all(urls, self._interval)
        checks, recovered = self._judge.round({key: known[key].verdict for key in urls}, problems)
        changed = {key: check for key, check in checks.items() if _is_news(check, known[key])}
        recovered = {key for key in recovered if known[key].failed_creates}
        if changed or recovered:
            await self._store(changed, recovered)
        return bool(urls)

    async def _store(
        self, checks: Mapping[Identity, Check], recovered: Collection[Identity]
    ) -> None:
        async with mirror_transaction(self._writer) as transaction:
            connection = transaction.connection
            await self._lease.verify(connection)
            concerned = among(nodes.c.id, {node_id for node_id, _ in (*checks, *recovered)})
            found = {(n.id, n.uuid): n for n in await read_checked_nodes(connection, concerned)}
            news = {node: checks[key] for key, node in found.items() if key in checks}
            mended = [n for key, n in found.items() if key in recovered]
            turned = [
                node
                for node, check in news.items()
                if (check.verdict == Verdict.DOWN) != (node.verdict == Verdict.DOWN)
            ]
            location_ids = await _lock(transaction, [*turned, *mended])
            await write_checks(connection, {node.id: check for node, check in news.items()})
            work = await _publish(transaction, location_ids, [*turned, *mended])
            for node in mended:
                work.note_working(node.id)
        for node in turned:
            if problem := news[node].problem:
                log.warning("A node is down.", node_id=node.id, problem=problem)
            else:
                log.info("A node is up again.", node_id=node.id)

    async def _forget_verdicts(self) -> None:
        """Bring back every node that is down, since with checks off nothing else would."""
        judged = node_checks.c.verdict.is_not(None)
        async with self._database.autocommit() as connection:
            if not await read_checked_nodes(connection, judged):
                return
        async with mirror_transaction(self._writer) as transaction:
            connection = transaction.connection
            down = await read_checked_nodes(connection, node_checks.c.verdict == Verdict.DOWN)
            location_ids = await _lock(transaction, down)
            await connection.execute(delete(node_checks))
            await _publish(transaction, location_ids, down)


def _is_news(check: Check, node: CheckedNode) -> bool:
    """Whether to store it. A good check of a node that stays down leaves its problem stored."""
    return check.verdict != node.verdict or check.problem not in (None, node.problem)


async def _lock(transaction: Transaction, changing: Collection[CheckedNode]) -> list[str]:
    return await transaction.lock({node.location_id for node in changing}) if changing else []


async def _publish(
    transaction: Transaction, location_ids: list[str], changed: Collection[CheckedNode]
) -> UnitOfWork:
    """Tell every view of these nodes, and bring the risks of their holds up to date."""
    touched: dict[str, Touched] = defaultdict(Touched)
    for node in changed:
        touched[node.location_id].node_ids.add(node.id)
    for location_id, inside in touched.items():
        await new_version(transaction.connection, location_id, inside)
    work = await transaction.begin_work(location_ids)
    for location_id, inside in touched.items():
        work.reassess(work.views[location_id], inside.node_ids)
    return work

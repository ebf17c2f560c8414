"""Noticing that the database's clock was stepped, and ceasing to trust the times stored before.

Every stored time is by the database's clock. Once that is set back, old figures look young, new
reads look older than those they should replace, and whatever is due is put off. The process that
reads the panel has two ways to notice: the clock falls behind its own monotonic one, or a stored
time lies further ahead than it could have been written. It then drops its reads in flight and all
that it remembers of earlier ones, calls `distrust_stored_times`, and starts with a full read.

A step forward needs no repair: it only makes the figures look old, which the next poll cures.
"""

import time
from datetime import datetime, timedelta

from sqlalchemy import (
    Column,
    ColumnElement,
    Executable,
    TextClause,
    delete,
    exists,
    or_,
    select,
    update,
)

from app.db.engine import CLOCK, Database
from app.db.tables import (
    IS_OPEN,
    IS_OPEN_PLAN,
    allocations,
    claims,
    gone_servers,
    move_plans,
    node_failures,
    node_loads,
    nodes,
    outbox,
    panel_requests,
    panel_state,
    reservations,
    servers,
    sync_lease,
)
from app.inventory.freshness import CLOCK_TOLERANCE
from app.inventory.locations import Touched, new_version
from app.panel.transport import LONGEST_PAUSE
from app.provisioning.calls import AFTER_LAST_RENEWAL
from app.reconcile.apply import mirror_transaction
from app.reservations.model import LONGEST_LIFE
from app.reservations.writer import Writer

_NOW = select(CLOCK).scalar_subquery()  # read once, so that an index can be used against it
_LONGEST_WAIT = timedelta(seconds=LONGEST_PAUSE)  # for the panel, and more than for a delivery
_READ_TIMES = [column for column in panel_state.c if column.name.endswith("_at")]
_PAST_TIMES = [
    *_READ_TIMES,
    panel_requests.c.at,
    nodes.c.unreconciled_since,
    servers.c.read_at,
    gone_servers.c.at,
    node_loads.c.reported_at,
    node_failures.c.at,
]
# How far ahead of the clock each time can be when it is written.
_LEADS = dict.fromkeys(_PAST_TIMES, timedelta(0)) | {
    sync_lease.c.paused_until: _LONGEST_WAIT,
    outbox.c.due_at: _LONGEST_WAIT,
    claims.c.settle_at: AFTER_LAST_RENEWAL,
}
_ANY_IS_TOO_FAR_AHEAD = select(
    or_(*(exists().where(at > _NOW + (lead + CLOCK_TOLERANCE)) for at, lead in _LEADS.items()))
)


class ClockSetBack(Exception):
    """The times that were stored, or remembered, before now cannot be compared with the clock."""


class ClockWatch:
    def __init__(self, database: Database) -> None:
        self._database = database
        # The least and the most that the database's clock can be ahead of the monotonic one.
        self._offset: tuple[float, float] | None = None

    async def check(self) -> None:
        """Raise `ClockSetBack` if either the clock or a stored time shows that it was."""
        async with self._database.autocommit() as connection:
            asked_at = time.monotonic()
            found = await connection.execute(_ANY_IS_TOO_FAR_AHEAD.add_columns(CLOCK))
        too_far_ahead, now = found.one()
        if too_far_ahead:
            raise ClockSetBack
        self.compare(now, asked_at)

    def compare(self, now: datetime, asked_at: float) -> bool:
        """Take a reading of the clock. Raises if it went back; True if it jumped forward.

        The reading was made at some moment since the monotonic `asked_at`, so a slow answer
        widens the bounds and is never taken for a step.
        """
        least, most = now.timestamp() - time.monotonic(), now.timestamp() - asked_at
        earlier_least, earlier_most = self._offset or (least, most)
        tolerance = CLOCK_TOLERANCE.total_seconds()
        if most < earlier_least - tolerance:
            raise ClockSetBack  # and again at every reading, until `start_afresh`
        if most - least < tolerance:
            self._offset = least, most
        return least > earlier_most + tolerance

    def start_afresh(self) -> None:
        self._offset = None


async def distrust_stored_times(writer: Writer, max_staleness: float) -> None:
    """Take what is of unknown age for too old, and bring forward what would be due too late."""
    too_old = _NOW - timedelta(seconds=max_staleness + 1)
    repairs = [
        *(_no_later_than(too_old, column) for column in (*_READ_TIMES, nodes.c.unreconciled_since)),
        *(
            _no_later_than(_NOW, column)
            for column in (
                servers.c.read_at,
                allocations.c.written_at,
                node_failures.c.at,
                sync_lease.c.paused_until,  # The panel will ask again if it still means it.
                outbox.c.due_at,
                claims.c.awaited_until,
            )
        ),
        _no_later_than(_NOW + AFTER_LAST_RENEWAL, claims.c.settle_at),
        _no_later_than(_NOW + LONGEST_LIFE, reservations.c.expires_at, IS_OPEN),
        _no_later_than(_NOW + LONGEST_LIFE, move_plans.c.expires_at, IS_OPEN_PLAN),
        delete(panel_requests).where(panel_requests.c.at > _NOW),
        delete(gone_servers).where(gone_servers.c.at > _NOW),
        delete(node_loads),
    ]
    async with mirror_transaction(writer) as transaction:
        location_ids = await transaction.lock(None)
        for repair in repairs:
            await transaction.connection.execute(repair)
        # Every process has views that have been advanced to a time which is now still to come.
        for location_id in location_ids:
            await new_version(transaction.connection, location_id, Touched(everything=True))


def _no_later_than(
    latest: ColumnElement[datetime], column: Column[datetime], *where: TextClause
) -> Executable:
    return update(column.table).where(column > latest, *where).values({column: latest})

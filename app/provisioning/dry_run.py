"""Running a gateway command without keeping its result, to learn what `enforce` would do.

A rehearsal leaves a shadow until its call ends. Only other rehearsals count it, so a rush that is
merely observed is judged as it would have been enforced.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, exists, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import gateway_shadows, servers
from app.placement.ports import Allocation, PortRequest
from app.placement.sizes import Size
from app.provisioning.in_flight import LONGEST_CALL, Forwarded
from app.reservations.model import GATEWAY, Reservation
from app.reservations.prefetch import Needs, NeedsLocation
from app.reservations.unit_of_work import UnitOfWork
from app.reservations.writer import Command, Writer

_shadow = gateway_shadows.c


@dataclass(frozen=True, slots=True)
class Rehearsed:
    forwarded: Forwarded | None
    shadow_id: int | None = None


async def rehearse(
    writer: Writer, command: Command[Forwarded | None], location_ids: Collection[str]
) -> Rehearsed:
    """Raises the refusal, if the command would have been refused."""
    needs = Needs()
    command.declare(needs)
    try:
        async with writer.transaction() as transaction:
            connection = transaction.connection
            work = await transaction.begin_work(await transaction.lock(location_ids))
            transaction.work = None  # so that nothing in it is written
            await work.prefetched.fetch(connection, needs)
            await _add_shadows(connection, work)
            forwarded = command.apply(work)
            if forwarded is None or forwarded.earlier:
                return Rehearsed(forwarded)
            return Rehearsed(forwarded, await _cast_shadow(connection, work, forwarded.hold))
    except NeedsLocation as missing:
        return await rehearse(writer, command, {*location_ids, missing.location_id})


async def lift_shadow(connection: AsyncConnection, shadow_id: int | None) -> None:
    await connection.execute(delete(gateway_shadows).where(_shadow.id == shadow_id))


async def _add_shadows(connection: AsyncConnection, work: UnitOfWork) -> None:
    here = among(_shadow.location_id, work.views)
    await connection.execute(delete(gateway_shadows).where(here, _shadow.expires_at <= work.now))
    mirrored = exists().where(servers.c.external_key == _shadow.external_key)
    for row in await connection.execute(select(gateway_shadows).where(here, ~mirrored)):
        ports = tuple(Allocation(*port) for port in row.allocations)
        work.views[row.location_id].add(
            Reservation(
                client=GATEWAY,
                location_id=row.location_id,
                ordered_location_id=row.location_id,
                node_id=row.node_id,
                size=Size(*row.size),
                ports=PortRequest(count=len(ports)),
                allocations=ports,
                expires_at=row.expires_at,
                created_at=work.now,
            )
        )


async def _cast_shadow(connection: AsyncConnection, work: UnitOfWork, hold: Reservation) -> int:
    statement = insert(gateway_shadows).values(
        location_id=hold.location_id,
        node_id=hold.node_id,
        size=list(work.view(hold.location_id).usage_of(hold).size),
        allocations=hold.allocations,
        external_key=None if hold.server_id else hold.external_key,
        expires_at=work.now + LONGEST_CALL,
    )
    shadow_id: int = (await connection.execute(statement.returning(_shadow.id))).scalar_one()
    return shadow_id

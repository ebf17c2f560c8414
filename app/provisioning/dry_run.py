"""Running a gateway command without keeping its result, to learn what `enforce` would do.

A dry run leaves a shadow: a claim that lasts until its call ends, and that only other dry runs
count. So a rush that is merely observed is judged as it would have been enforced.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, exists, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import gateway_shadows, servers
from app.placement.node import Usage
from app.placement.ports import stored_allocations
from app.placement.sizes import Size
from app.provisioning.calls import AFTER_LAST_RENEWAL, Begun
from app.reservations.claims import Claim
from app.reservations.prefetch import NeedsLocation
from app.reservations.unit_of_work import UnitOfWork
from app.reservations.writer import Command, Writer

_shadow = gateway_shadows.c


@dataclass(frozen=True, slots=True)
class DryRun:
    node_id: int | None = None  # None if the call would have needed no room
    shadow_id: int | None = None


async def dry_run(writer: Writer, command: Command[Begun], location_ids: Collection[str]) -> DryRun:
    """Return where the call would have been placed, or raise the refusal that it would have met."""
    try:
        async with writer.dry_run(command, location_ids) as (connection, work):
            await _count_shadows(connection, work)
            begun = command.apply(work)
            claim = begun.claim
            usage = claim.usage(work.policy_of(claim))
            if not (any(usage.size) or usage.servers or usage.allocations):
                return DryRun()
            shadow_id = None if begun.is_held else await _add_shadow(connection, work, claim, usage)
            return DryRun(claim.node_id, shadow_id)
    except NeedsLocation as missing:
        return await dry_run(writer, command, {*location_ids, missing.location_id})


async def remove_shadow(connection: AsyncConnection, shadow_id: int | None) -> None:
    await connection.execute(delete(gateway_shadows).where(_shadow.id == shadow_id))


async def _count_shadows(connection: AsyncConnection, work: UnitOfWork) -> None:
    here = among(_shadow.location_id, work.views)
    await connection.execute(delete(gateway_shadows).where(here, _shadow.expires_at <= work.now))
    mirrored = exists().where(servers.c.external_key == _shadow.external_key)
    for row in await connection.execute(select(gateway_shadows).where(here, ~mirrored)):
        ports = stored_allocations(row.allocations)
        claim = Claim(f"shadow_{row.id}", row.location_id, row.node_id, Size(*row.size), ports)
        work.views[row.location_id].add_claim(claim)


async def _add_shadow(
    connection: AsyncConnection, work: UnitOfWork, claim: Claim, usage: Usage
) -> int:
    statement = insert(gateway_shadows).values(
        location_id=claim.location_id,
        node_id=claim.node_id,
        size=list(usage.size),
        allocations=claim.allocations,
        external_key=claim.call and claim.call.external_key,
        expires_at=work.now + AFTER_LAST_RENEWAL,
    )
    shadow_id: int = (await connection.execute(statement.returning(_shadow.id))).scalar_one()
    return shadow_id

"""Changing what a live hold is for, or where it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from app.errors import InvalidRequest, InvalidState, NoCapacity
from app.placement.port_options import Ports
from app.placement.ports import Allocation, PortRequest
from app.placement.request import RequestedServer
from app.reservations.commands.base import ChangeCommand, breaks_a_rule, placed_again, renames
from app.reservations.commands.checks import (
    require_live,
    require_no_hoarding,
    require_own_external_id,
)
from app.reservations.commands.upgrade import require_room_to_grow
from app.reservations.handover import fulfil, fulfil_if_grown
from app.reservations.matching import match
from app.reservations.model import Kind, Reservation, Risk, Shortfall
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork
from app.values import external_key


@dataclass(frozen=True)
class Edit(ChangeCommand):
    """A field that is None, or an amount that is left out, stays as it is."""

    amounts: Mapping[str, int] = field(default_factory=dict)
    ports: Ports | None = None
    external_id: str | None = None
    metadata: dict[str, Any] | None = None

    def declare(self, needs: Needs) -> None:
        super().declare(needs)
        if self.external_id:
            needs.external_keys.add(external_key(self.external_id))

    def conflicts_with_call(self, hold: Reservation) -> bool:
        return bool(self.amounts or self.ports or renames(hold, self.external_id))

    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        require_live(hold)
        named = replace(
            hold,
            external_id=self.external_id or hold.external_id,
            metadata=hold.metadata if self.metadata is None else self.metadata,
        )
        resized = replace(named, size=hold.size._replace(**self.amounts))
        if hold.kind is Kind.UPGRADE:
            return self._edit_upgrade(work, hold, resized)

        # The server may have come before the id did.
        found, mismatched = match(work.prefetched, resized, has_room=True)
        if found:
            return fulfil(work, resized, found, self.caller.client, after="changed")
        if self.external_id:
            require_own_external_id(work, hold, named)
            if hold.shortfall is Shortfall.EXTERNAL_ID_IN_USE:
                resized = resized.without_shortfall()

        ports, decision = self._ports_for(work, hold), None
        edited = replace(resized, ports=ports, mismatched_server_id=mismatched)
        kept = self._ports_to_keep(hold, edited.ports)
        stays = _takes_no_more(work, hold, edited) and not breaks_a_rule(work, hold, edited)
        if stays and kept is not None:
            edited = replace(edited, allocations=kept)
        else:
            edited, decision = placed_again(work, edited)
            require_no_hoarding(work.view(edited.location_id), [edited])
        return self._save(work, hold, edited, decision)

    def _ports_for(self, work: UnitOfWork, hold: Reservation) -> PortRequest:
        if self.ports is None:
            return hold.ports
        requested = RequestedServer(hold.size, self.ports, egg=hold.egg)
        return requested.under(work.view(hold.location_id).policy).ports

    def _ports_to_keep(
        self, hold: Reservation, wanted: PortRequest
    ) -> tuple[Allocation, ...] | None:
        """None if the ports that it holds will not do."""
        if self.ports is None:
            return hold.allocations
        if wanted == hold.ports and hold.at_risk is Risk.PORTS_LOST:
            return None  # Asking again is how lost ports are replaced.
        if wanted.dedicated_ip and not hold.ports.dedicated_ip:
            return None
        return wanted.among(hold.allocations)

    def _edit_upgrade(
        self, work: UnitOfWork, hold: Reservation, edited: Reservation
    ) -> Reservation:
        if self.ports is not None:
            raise InvalidRequest({"ports": "an upgrade holds no ports"})
        if not _takes_no_more(work, hold, edited):
            require_room_to_grow(work, edited)
            require_no_hoarding(work.view(edited.location_id), [edited])
        return fulfil_if_grown(work, self._save(work, hold, edited, None))

    def _save(
        self,
        work: UnitOfWork,
        hold: Reservation,
        edited: Reservation,
        decision: dict[str, Any] | None,
    ) -> Reservation:
        if edited == hold:
            return hold
        moved = {"from_node_id": hold.node_id} if edited.node_id != hold.node_id else {}
        return work.save(edited, "changed", self.caller.client, decision=decision, **moved)


def _takes_no_more(work: UnitOfWork, hold: Reservation, edited: Reservation) -> bool:
    policy = work.view(hold.location_id).policy_for(hold.node_id)
    return edited.charge(policy).within(hold.charge(policy))


@dataclass(frozen=True)
class Move(ChangeCommand):
    failed: bool = False

    def conflicts_with_call(self, hold: Reservation) -> bool:
        return True

    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        require_live(hold)
        if hold.kind is Kind.UPGRADE:
            raise InvalidState("An upgrade stays on its server's node.")
        if self.failed and not hold.node_is_gone:
            hold = replace(hold, failed_node_ids=hold.failed_node_ids | {hold.node_id})
        try:
            moved, decision = placed_again(work, hold, elsewhere=True)
        except NoCapacity:
            if self._count_failure(work, hold):  # It failed, whether or not another has room.
                work.save(hold, None, self.caller.client)
            raise
        self._count_failure(work, hold)
        return work.save(
            moved,
            "moved",
            self.caller.client,
            decision=decision,
            from_node_id=hold.node_id,
            failed=self.failed,
        )

    def _count_failure(self, work: UnitOfWork, hold: Reservation) -> bool:
        if counts := self.failed and not hold.node_is_gone:
            work.count_failure(hold)
        return counts

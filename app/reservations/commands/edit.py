"""Changing what a live or waiting hold is for."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from app.db.bulk import as_json
from app.errors import InvalidRequest, NoCapacity, PanelUnavailable, TooManyHolds
from app.placement.port_options import Ports
from app.placement.ports import Allocation, PortRequest
from app.placement.request import RequestedServer
from app.reservations.commands.base import ChangeCommand, breaks_a_rule, placed_again, server_for
from app.reservations.commands.checks import (
    require_live,
    require_no_hoarding,
    require_own_external_id,
)
from app.reservations.commands.line_turn import at_the_back, take_turn
from app.reservations.commands.upgrade import require_room_to_grow
from app.reservations.handover import fulfil, fulfil_if_grown
from app.reservations.model import Asked, Kind, Reservation, Risk, Shortfall, Status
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
    location: str | None = None  # an id or a name; the service hands commands only ids
    egg: int | None = None
    labels: tuple[str, ...] | None = None
    prefer_labels: tuple[str, ...] | None = None
    customer: str | None = None

    def declare(self, needs: Needs) -> None:
        super().declare(needs)
        if self.external_id:
            needs.external_keys.add(external_key(self.external_id))

    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        if hold.status is not Status.WAITING:
            require_live(hold)
        edited = self._edited(work, hold)
        if hold.kind is Kind.UPGRADE:
            return self._edit_upgrade(work, hold, edited)

        found, mismatched = server_for(work, hold, edited, has_room=True)
        if found:
            return fulfil(work, edited, found, self.caller.client, after="changed")
        edited, decision = replace(edited, mismatched_server_id=mismatched), None
        if self.external_id:
            require_own_external_id(work, hold, edited)
            if hold.shortfall is Shortfall.EXTERNAL_ID_IN_USE:
                edited = edited.without_shortfall()
        if hold.status is Status.WAITING:
            return self._edit_waiting(work, hold, edited)

        kept = self._ports_to_keep(hold, edited.ports)
        if kept is not None and self._may_stay(work, hold, edited):
            edited = replace(edited, allocations=kept)
        else:
            edited, decision = placed_again(work, edited)
        require_no_hoarding(work.view(edited.location_id), [edited])
        return self._save(work, hold, edited, decision)

    def _edited(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        """The reservation with its new fields, still where it was."""
        for_new_servers = {
            "ports": self.ports,
            "location": self.location,
            "egg": self.egg,
            "labels": self.labels,
            "prefer_labels": self.prefer_labels,
        }
        given = [name for name, value in for_new_servers.items() if value is not None]
        if given and hold.kind is Kind.UPGRADE:
            raise InvalidRequest(dict.fromkeys(given, "an upgrade has none of its own to change"))
        edited = replace(
            hold,
            size=hold.size._replace(**self.amounts),
            ordered_location_id=self.location or hold.ordered_location_id,
            external_id=self.external_id or hold.external_id,
            customer=self.customer or hold.customer,
            metadata_json=hold.metadata_json if self.metadata is None else as_json(self.metadata),
        )
        return self._with_ports_and_labels(work, edited) if given else edited

    def _with_ports_and_labels(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        """Work out again each of ports and labels that was given, or all of them for a new egg."""
        before = hold.asked or _taken_as_asked(hold)
        given = {name: new for name in Asked._fields if (new := getattr(self, name)) is not None}
        asked, egg = before._replace(**given), self.egg or hold.egg
        request = RequestedServer(hold.size, *asked, egg).under(work.view(hold.location_id).policy)
        renewed = given if egg == hold.egg else Asked._fields
        return replace(
            hold, egg=egg, asked=asked, **{name: getattr(request, name) for name in renewed}
        )

    def _may_stay(self, work: UnitOfWork, hold: Reservation, edited: Reservation) -> bool:
        """Whether the room that it has will do, so that it needs no check against the panel."""
        if self.location not in (None, hold.location_id):
            return False
        if (edited.labels, edited.egg) != (hold.labels, hold.egg):
            fleet = work.view(hold.location_id).fleet_without(hold.id)
            node = None if hold.node_is_gone else fleet.get(hold.node_id)
            if not (node and node.suits(edited.labels) and node.tags_allow(edited.request)):
                return False
            if fleet.strategy.excludes(node, edited.request):
                return False
        return _takes_no_more(work, hold, edited) and not breaks_a_rule(work, hold, edited)

    def _ports_to_keep(
        self, hold: Reservation, wanted: PortRequest
    ) -> tuple[Allocation, ...] | None:
        """None if the ports that it holds will not do."""
        if self.ports is None and wanted == hold.ports:
            return hold.allocations
        if wanted == hold.ports and hold.at_risk is Risk.PORTS_LOST:
            return None  # Asking again is how lost ports are replaced.
        if wanted.dedicated_ip and not hold.ports.dedicated_ip:
            return None
        return wanted.among(hold.allocations)

    def _edit_waiting(
        self, work: UnitOfWork, hold: Reservation, edited: Reservation
    ) -> Reservation:
        if _asks_for_more(work, hold, edited):
            edited = at_the_back(work, edited)
        require_no_hoarding(work.view(edited.location_id), [edited])
        edited = self._save(work, hold, edited, None)
        if not work.view(hold.location_id).has_call(hold):
            with suppress(NoCapacity, PanelUnavailable, TooManyHolds):
                return take_turn(work, edited)  # Whoever else fits has been served already.
        return edited

    def _edit_upgrade(
        self, work: UnitOfWork, hold: Reservation, edited: Reservation
    ) -> Reservation:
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


def _taken_as_asked(hold: Reservation) -> Asked:
    """Where it was not recorded what the egg added, nothing is taken to have been."""
    ports = {**asdict(hold.ports), "ranges": [str(each) for each in hold.ports.ranges]}
    special = Ports.model_validate(ports).model_dump(mode="json", exclude_defaults=True)
    return Asked(Ports.model_validate(special), tuple(hold.labels), tuple(hold.prefer_labels))


def _asks_for_more(work: UnitOfWork, hold: Reservation, edited: Reservation) -> bool:
    """Whether some room that would have done for a waiting hold would no longer do."""
    return not (
        edited.ordered_location_id == hold.ordered_location_id
        and _takes_no_more(work, hold, edited)
        and edited.labels <= hold.labels
        and _needs_no_more_ports(hold.ports, edited.ports)
    )


def _needs_no_more_ports(before: PortRequest, after: PortRequest) -> bool:
    if after.per_range:
        return after == before
    return after.count == 0 or (
        after.count <= before.count
        and after.adjacent <= before.adjacent
        and after.dedicated_ip <= before.dedicated_ip
        and not before.acceptable & ~after.acceptable
    )


def _takes_no_more(work: UnitOfWork, hold: Reservation, edited: Reservation) -> bool:
    policy = work.policy_of(hold)
    return edited.charge(policy).within(hold.charge(policy))

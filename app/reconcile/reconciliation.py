"""A change that has been written to the mirror, and what the steps need to know of it."""

from dataclasses import dataclass, field
from functools import cached_property

from app.inventory.change import MirrorChange
from app.inventory.rows import Server
from app.moves.following import OpenPlans
from app.reservations.claims import Claim
from app.reservations.model import Reservation
from app.reservations.unit_of_work import UnitOfWork


@dataclass
class Reconciliation:
    change: MirrorChange
    node_ids: set[int] | None  # whose figures may have changed; None for all
    awaited_keys: set[str]  # of changed servers: the external ids that a reservation may wait for
    moving_server_ids: set[int]  # whose transfer may have begun, changed or ended
    uninstalled: list[Reservation] = field(default_factory=list)  # whose servers are gone
    move_plans: OpenPlans = field(default_factory=OpenPlans)  # that the change bears on

    @cached_property
    def gone_nodes(self) -> dict[int, str]:
        """The UUID of each, by id."""
        return {node.id: node.uuid or "" for edit in self.change.nodes if (node := edit.departed)}

    @cached_property
    def gone_server_ids(self) -> set[int]:
        return {edit.departed.id for edit in self.change.servers if edit.departed}

    def server_of(self, claim: Claim) -> Server | None:
        """The server of a gateway call, if this change brings it or changes it.

        An order may have no external id. Its server is then known by its node and primary port.
        """
        assert claim.call is not None
        if not claim.call.creates:
            is_gone = claim.server_id in self.gone_server_ids
            return None if is_gone else self._changed.get(claim.server_id)
        primary_id = claim.allocations[0].id if claim.allocations else None
        by_port = self._arrived.get((claim.node_id, primary_id)) if primary_id else None
        new = self._arrived.get(claim.call.external_key) if claim.call.external_key else by_port
        if new or claim.server_id in self.gone_server_ids:
            return new
        return self._changed.get(claim.server_id)

    def server_ids_to_follow(self, work: UnitOfWork) -> set[int]:
        """The servers that the steps will look up, beyond those that could be declared at first."""
        return {server.id for claim in work.prefetched.calls() if (server := self.server_of(claim))}

    @cached_property
    def _changed(self) -> dict[int | None, Server]:
        return {edit.after.id: edit.after for edit in self.change.servers if edit.after}

    @cached_property
    def _arrived(self) -> dict[object, Server]:
        """The new servers, by external key and by (node, primary port)."""
        arrivals = [edit.arrived for edit in self.change.servers if edit.arrived]
        by_port: dict[object, Server] = {(s.node_id, s.allocation_id): s for s in arrivals}
        return by_port | {server.external_key: server for server in arrivals}

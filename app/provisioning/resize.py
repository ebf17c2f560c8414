"""Claiming room for a change to a server's build: its limits, and any ports that it adds."""

from dataclasses import dataclass

from app.inventory.queries import LocatedServer
from app.keys.roles import GATEWAY
from app.placement.ports import Allocation
from app.placement.sizes import NOTHING, Size
from app.provisioning.calls import Begun, CallUnderWay, new_call, new_owner
from app.provisioning.held_room import fits_before_other_holds
from app.provisioning.named_ports import PortsTaken
from app.provisioning.orders import ResizeOrder
from app.reservations.claims import Claim, subject_of_server
from app.reservations.commands.base import ForPaidOrder
from app.reservations.commands.upgrade import ServerReference, Upgrade, make_room_for
from app.reservations.model import Reservation
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork


@dataclass(frozen=True, slots=True)
class Resize(ForPaidOrder):
    """Begin a build call. It claims the new totals, and is charged what the server lacks of them.

    So even a decrease has a claim: if the server is made smaller still before the panel carries
    the call out, the difference is not sold.
    """

    server_id: int
    order: ResizeOrder
    added_ports: tuple[Allocation, ...] = ()  # those that are on its node

    def declare(self, needs: Needs) -> None:
        needs.claims = True
        needs.server_ids.add(self.server_id)

    def apply(self, work: UnitOfWork) -> Begun:
        upgrade = Upgrade(GATEWAY, ServerReference(self.server_id), self.order.size).draft(work)
        found = work.prefetched.server(self.server_id)
        assert found is not None, "`draft` has found it"
        awaited = work.prefetched.calls(lambda call: not call.creates and call.is_awaited(work.now))
        if any(claim.server_id == self.server_id for claim in awaited):
            raise CallUnderWay("Another resize of this server is under way.")

        held = work.prefetched.upgrade_of(self.server_id)
        claim = upgrade.claim._replace(
            owner=new_owner(),
            allocations=self._free_ports(work, found, upgrade.location_id),
            expires_at=None,
            server_id=self.server_id,
            overhead_memory=self.order.overhead_memory,
        )
        is_held = held is not None and _is_covered(work, claim, held)
        if not is_held and _charge(work, claim) != NOTHING:
            with work.counting_refusal(claim.location_id, self.order.size.memory):
                make_room_for(work, claim)

        in_line = (
            each for each in work.prefetched.reservations_of(self.server_id) if each.in_line_since
        )
        held = held or next(in_line, None)
        if held is None and _charge(work, upgrade.claim) != NOTHING:
            held = work.create(upgrade.paid(work.now))
        claim = claim._replace(
            call=new_call(work.now, held.id if held else None, None, creates=False)
        )
        work.put_claim(claim)
        return Begun(claim, is_held)

    def _free_ports(
        self, work: UnitOfWork, found: LocatedServer, location_id: str
    ) -> tuple[Allocation, ...]:
        """The panel skips a port that is assigned, but would take one that is only held."""
        if not self.added_ports:
            return ()
        view, server = work.view(location_id), found.server
        node = view.fleet_without(subject_of_server(server.id)).get(server.node_id)
        own_ips = {hold.kept_ip for hold in work.prefetched.reservations_of(server.id)}
        ports = [port for port in self.added_ports if port.ip not in own_ips]
        if node and any(map(node.ports.is_promised, ports)):
            refusal = PortsTaken("A port is held for another order.")
            refusal.field = "add_allocations"
            raise refusal
        return tuple(port for port in ports if node and node.ports.offers([port]))


def _is_covered(work: UnitOfWork, claim: Claim, upgrade: Reservation) -> bool:
    """Whether the upgrade holds all of the increase, and its node still has that room to give."""
    view, increase = work.view(claim.location_id), _charge(work, claim)
    if not increase.within(_charge(work, upgrade.claim)):
        return False
    node = view.node(claim.node_id)
    if node is None or work.freshness.stale or not node.overfull_in(increase):
        return True
    return fits_before_other_holds(view, upgrade.claim, increase)


def _charge(work: UnitOfWork, claim: Claim) -> Size:
    return claim.charge(work.policy_of(claim))

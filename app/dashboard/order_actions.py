"""What an admin can do to a reservation. Each goes through the same command as its API call."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from fastapi import Response

from app.api.queries import ReservationPath
from app.api.requests import DEFAULT_TTL_SECONDS, Ttl
from app.dashboard.context import Admin, Visit, page_router
from app.dashboard.formatting import stamp
from app.dashboard.forms import Fields, Form, ShortText, require_shown
from app.dashboard.names import Names
from app.reservations.commands.base import ChangeCommand
from app.reservations.commands.confirm import Confirm
from app.reservations.commands.edit import Edit
from app.reservations.commands.extend_cancel import Cancel, Extend
from app.reservations.commands.move import Move
from app.reservations.commands.new_ports import ReplaceLostPorts
from app.reservations.model import Reservation, Risk, Status
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork
from app.values import Id, Name

REPEAT = timedelta(minutes=1)  # within which the same extension is taken for a second click

router = page_router()


class Cancellation(Form):
    reason: ShortText | None = None


class Extension(Form):
    ttl_seconds: Ttl = DEFAULT_TTL_SECONDS


class Relocation(Form):
    from_node_id: Id


class Renaming(Form):
    external_id: Name


@dataclass(frozen=True)
class _IfAsShown(ChangeCommand):
    """Runs a command only on the reservation as the page showed it, checking that under the lock.

    If what the command is for has already come about, as after a double click, it does nothing.
    """

    command: ChangeCommand
    fields: Fields
    is_done: Callable[[Reservation], bool]

    def declare(self, needs: Needs) -> None:
        self.command.declare(needs)

    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        if self.is_done(hold):
            return hold
        require_shown(self.fields, "It has been paid for since.", paid=hold.paid_at is not None)
        require_shown(self.fields, f"It is now {hold.status}.", status=hold.status)
        return self.command.apply(work)


async def _run(
    visit: Visit, command: ChangeCommand, is_done: Callable[[Reservation], bool]
) -> Reservation:
    guarded = _IfAsShown(command.reservation_id, visit.caller, command, visit.fields, is_done)
    return await visit.services.reservations.change(guarded)


def _name(hold: Reservation) -> str:
    return f"Order {hold.external_id}" if hold.external_id else "The reservation"


async def _whereabouts(visit: Visit, hold: Reservation) -> str:
    if not hold.is_live:
        return f"is {hold.status}"
    return f"is held on {(await Names.of(visit)).node_of(hold)}"


@router.post("/reservations/{id}/cancel")
async def cancel_hold(held: ReservationPath, visit: Admin) -> Response:
    command = Cancel(held, visit.caller, Cancellation.read(visit.fields).reason)
    hold = await _run(
        visit, command, lambda hold: hold.status is Status.CANCELLED and not hold.shortfall
    )
    if hold.status is Status.FULFILLED:
        return visit.done(f"{_name(hold)} stays fulfilled, since its server is installed.")
    server = f" Server {hold.server_id} is still in the panel." if hold.present_server_id else ""
    return visit.done(f"{_name(hold)} is cancelled, and holds no room.{server}")


@router.post("/reservations/{id}/extend")
async def extend_hold(held: ReservationPath, visit: Admin) -> Response:
    ttl = timedelta(seconds=Extension.read(visit.fields).ttl_seconds)
    nearly = await visit.services.database.now() + ttl - REPEAT

    def is_done(hold: Reservation) -> bool:
        return hold.is_live and hold.expires_at is not None and hold.expires_at > nearly

    hold = await _run(visit, Extend(held, visit.caller, ttl), is_done)
    until = f"until {stamp(hold.expires_at)}" if hold.expires_at else "with no deadline"
    return visit.done(f"{_name(hold)} is held {until}.")


@router.post("/reservations/{id}/move")
async def move_hold(held: ReservationPath, visit: Admin) -> Response:
    source = Relocation.read(visit.fields).from_node_id
    command = Move(held, visit.caller, from_node_id=source)
    hold = await _run(visit, command, lambda hold: hold.is_live and hold.node_id != source)
    names = await Names.of(visit)
    return visit.done(
        f"{_name(hold)} has moved from {names.node(source)} to {names.node_of(hold)}."
    )


@router.post("/reservations/{id}/ports")
async def replace_ports(held: ReservationPath, visit: Admin) -> Response:
    command = ReplaceLostPorts(held, visit.caller)
    hold = await _run(visit, command, lambda h: h.is_live and h.at_risk is not Risk.PORTS_LOST)
    ports = ", ".join(each.address for each in hold.allocations)
    return visit.done(f"{_name(hold)} {await _whereabouts(visit, hold)}, with {ports}.")


@router.post("/reservations/{id}/confirm")
async def confirm_again(held: ReservationPath, visit: Admin) -> Response:
    """Try a refused payment again. It never marks an order as paid that its shop has not."""
    hold = await _run(visit, Confirm(held, visit.caller), lambda hold: not hold.shortfall)
    return visit.done(f"{_name(hold)} {await _whereabouts(visit, hold)}.")


@router.post("/reservations/{id}/rename")
async def rename_hold(held: ReservationPath, visit: Admin) -> Response:
    external_id = Renaming.read(visit.fields).external_id
    before = await visit.services.search.one(held, visit.caller)
    # A shortfall that holds no room cannot be edited, but a `confirm` may bring another id.
    kind = Confirm if before.shortfall and not before.is_live else Edit
    command = kind(held, visit.caller, external_id=external_id)
    hold = await _run(visit, command, lambda h: h.external_id == external_id and not h.shortfall)
    return visit.done(f"It is now order {hold.external_id}, and {await _whereabouts(visit, hold)}.")

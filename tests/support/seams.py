"""The one place where race tests and their controls reach into Roost's internals.

A control takes a protection out, to show that its test fails without it. A hook makes a race come
out the same way every time. Each function takes pytest's `monkeypatch`, or a context of it.
"""

from urllib.parse import urlsplit

from app.admin import rules
from app.inventory import locations
from app.panel.wings import WingsClient
from app.placement.addresses import kind_of
from app.placement.ports import PortPool
from app.reconcile import apply
from app.reservations import prefetch, writer
from app.reservations.claims import Claim
from app.reservations.unit_of_work import UnitOfWork
from app.sync.lease import Lease

# Controls


def remove_location_locks(patch):
    async def lock_nothing(connection, ids):
        return list(await locations.namings(connection) if ids is None else ids)

    replace_location_locks(patch, lock_nothing)


def replace_location_locks(patch, lock):
    for module in (writer, rules):
        patch.setattr(module, "lock_locations", lock)


def remove_rule_lock(patch):
    patch.setattr(prefetch, "acquire", _acquire_nothing)


def remove_mirror_lock(patch):
    patch.setattr(apply, "acquire", _acquire_nothing)


async def _acquire_nothing(connection, mutex):
    pass


def forget_held_ports(patch):
    patch.setattr(PortPool, "holding", lambda pool, *held: pool)


def remove_line_before_commands(patch):
    """Leave the line to be served at the end of a transaction."""
    serve = writer.serve_lines

    async def only_at_the_end(connection, work, **for_a_command):
        if not for_a_command:
            await serve(connection, work)

    patch.setattr(writer, "serve_lines", only_at_the_end)


def remove_hand_over(patch):
    patch.setattr("app.reservations.handover.fulfil", lambda *arguments: None)


def remove_in_flight_charge(patch):
    """A gateway call is stored and settled as ever, but keeps only its ports."""
    usage = Claim.usage

    def uncharged(claim, policy):
        return usage(claim._replace(size=None) if claim.call else claim, policy)

    patch.setattr(Claim, "usage", uncharged)


def remove_external_id_locks(patch):
    async def lock_nothing(connection, keys, *, shared):
        pass

    for module in (apply, prefetch):
        patch.setattr(module, "lock_external_ids", lock_nothing)


def remove_check_of_moves(patch):
    """Moves that were planned on a snapshot are taken to fit still."""
    patch.setattr("app.moves.proposals.rehearse", lambda layout, steps, goal, host_id: steps)


def remove_room_of_moves(patch):
    """A move plan claims its ports, and no memory, CPU or disk."""
    usage = Claim.usage

    def uncharged(claim, policy):
        return usage(claim._replace(size=None) if claim.owner.startswith("mp_") else claim, policy)

    patch.setattr(Claim, "usage", uncharged)


# What keeps paid orders from being lost: each entry is what to patch, and with what.
PAID_ORDER_PROTECTIONS = {
    "failed installs": ("app.reservations.handover.FAILED_INSTALL", ()),
    "refused payments": ("app.reservations.commands.confirm.Confirm._is_news", lambda *_: False),
    "the line": ("app.reservations.line.Line.note_freed", lambda *_: None),
    "older servers": ("app.reservations.matching._is_another_orders", lambda *_: False),
    "reused ids": ("app.inventory.change.Edit.reuses_id", False),
}


def keep_checks_on_loopback(patch):
    """Stop any check of a Wings that is not on loopback. Returns the list of those stopped."""
    check, stopped = WingsClient.check, []

    async def check_only_loopback(client, http, url, seconds):
        address = kind_of(urlsplit(url).hostname).parsed
        if address is not None and address.is_loopback:
            return await check(client, http, url, seconds)
        stopped.append(url)
        return "it is not on loopback"

    patch.setattr(WingsClient, "check", check_only_loopback)
    return stopped


# Hooks

PREFETCH = prefetch.Prefetched, "fetch"


def before_write(patch, hook):
    """Await `hook(work)` when a transaction has decided, and has not yet written."""
    write = UnitOfWork.write

    async def hook_then_write(work, connection):
        await hook(work)
        await write(work, connection)

    patch.setattr(UnitOfWork, "write", hook_then_write)


def count_calls(patch, owner, name):
    """Return a list that grows by one at each call of a method."""
    calls, method = [], getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: calls.append(name) or method(*arguments))
    return calls


def after_step(patch, owner, name, hook):
    """Await `hook()` after each run of an async step, such as `PREFETCH`."""
    step = getattr(owner, name)

    async def step_then_hook(*arguments, **options):
        result = await step(*arguments, **options)
        await hook()
        return result

    patch.setattr(owner, name, step_then_hook)


def around_lease_check(patch, hook):
    """Call `hook()` before a mirror write checks its lease. If it returns False, skip the check."""
    verify = Lease.verify

    async def hook_then_verify(lease, connection):
        if hook():
            await verify(lease, connection)

    patch.setattr(Lease, "verify", hook_then_verify)

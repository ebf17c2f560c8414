"""What a transaction reads before it decides: reservations, servers, rules and idempotency keys.

Commands do no I/O while they decide. Each declares its `Needs` first, and they are fetched for the
whole batch with a few statements. Asking for something that nobody declared is a bug, and raises:
answering "there is none" could hand one external id to two holds.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from sqlalchemy import or_
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Mutex, acquire, among
from app.db.tables import IS_LIVE, reservations
from app.inventory.queries import LocatedServer, locate_servers
from app.inventory.rows import Server
from app.placement.rules import Constraints, MemberNodes, Rule, RuleBook, RuleContext, with_stand_in
from app.policy.rules import rules_reaching
from app.reservations import storage
from app.reservations.claim_storage import find_claims
from app.reservations.claims import Claim, OpenCall
from app.reservations.external_id_locks import lock_external_ids
from app.reservations.idempotency import Attempt, Receipt, read_receipts
from app.reservations.model import Kind, Reservation, Status

_column = reservations.c
_NO_RULES = RuleContext()


class NeedsLocation(Exception):
    """A command reached into a location that is not locked. It is run again with that one too."""

    def __init__(self, location_id: str) -> None:
        self.location_id = location_id


class Declaring(Protocol):
    def declare(self, needs: "Needs") -> None:
        """Say what will be looked up."""


@dataclass(slots=True)
class Needs:
    """What commands will look up, so that it can be fetched for all of them at once."""

    attempts: set[Attempt] = field(default_factory=set)
    reservation_ids: set[str] = field(default_factory=set)
    external_keys: set[str] = field(default_factory=set)
    server_ids: set[int] = field(default_factory=set)
    # Whether to fetch the stored claims for those external ids and servers, and these others.
    claims: bool = False
    claim_owners: set[str] = field(default_factory=set)
    claim_node_ids: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, commands: Iterable[Declaring]) -> "Needs":
        needs = cls()
        for command in commands:
            command.declare(needs)
        return needs


class Prefetched:
    def __init__(self, now: datetime) -> None:
        self._now = now
        self.reservations: dict[str, Reservation] = {}
        self.saved: dict[str, Reservation] = {}  # those that this transaction has changed
        self.receipts: dict[tuple[str, str], Receipt] = {}
        self.claims: dict[str, Claim] = {}  # the stored ones, by owner
        self.locked_keys: set[str] = set()  # the external ids that it has locked already
        self._changed_claims: set[str] = set()
        self._servers: dict[int | None, LocatedServer] = {}
        self._rules: dict[str, Rule] = {}
        self._ever_named: dict[str | None, dict[str, None]] = defaultdict(dict)  # ids, by key
        self._fetched: set[str | int | None] = {None}  # external keys and server ids
        self._numbers: dict[str, int | None] = {}  # A view's holds may not know theirs.

    async def fetch(
        self, connection: AsyncConnection, needs: Needs, *, lock_ids: bool = True
    ) -> None:
        """Fetch what was asked for, and the servers, rules and rival holds that it points to.

        A later call adds to the first. It must lock no ids, since they would come out of order.
        """
        receipts = await read_receipts(connection, needs.attempts)
        self.receipts |= receipts
        ids, keys, server_ids = (
            {*needs.reservation_ids},
            {*needs.external_keys},
            {*needs.server_ids},
        )
        if needs.claims:
            wanted = needs.claim_owners, keys, server_ids, needs.claim_node_ids
            self._learn_claims(await find_claims(connection, *wanted))
            for claim in self.calls():
                assert claim.call is not None
                ids.update(filter(None, [claim.call.reservation_id]))
                keys.update(filter(None, [claim.call.external_key]))
                server_ids.update(filter(None, [claim.server_id]))
        replayed = {held for receipt in receipts.values() for held in receipt.reservation_ids}
        if ids or replayed or server_ids:
            self._learn(await storage.read_by_id(connection, ids | replayed, server_ids))

        involved = [
            hold
            for hold in self.reservations.values()
            if hold.id in ids or hold.server_id in server_ids
        ]
        keys |= _keys_of(involved)
        if lock_ids:
            await lock_external_ids(connection, keys - self.locked_keys, shared=True)
        await self._fetch_rules(connection, keys)
        server_ids |= _server_ids_of(involved)
        if not self._rules and not any(hold.colocation for hold in involved):
            await self.fetch_servers(connection, server_ids, keys)
            # That has also read the holds that are known only by external id, as to the gateway.
            named = (self.reservations[held] for key in keys for held in self._ever_named[key])
            if not any(hold.colocation for hold in named):
                return

        involved += await self._fetch_rule_members(connection, keys, involved)
        keys |= _keys_of(involved).union(*(rule.members for rule in self._rules.values()))
        await self.fetch_servers(connection, server_ids | _server_ids_of(involved), keys)
        # Members may be on their way to a node: in a call, or in a move plan.
        found = await find_claims(connection, (), keys, list(filter(None, self._servers)))
        self._learn_claims(c for c in found if not c.call or c.call.external_key in keys)

    async def fetch_servers(
        self, connection: AsyncConnection, server_ids: set[int], keys: Collection[str] = ()
    ) -> None:
        """Fetch these servers, and the reservations that have them or wait for them."""
        found = await locate_servers(connection, server_ids - self._fetched, keys)
        found_ids = [each.server.id for each in found]
        self._servers |= zip(found_ids, found, strict=True)
        self._fetched.update(keys, server_ids, found_ids)
        if moving := [each.server.id for each in found if each.server.moving_to]:
            self._learn_claims(await find_claims(connection, server_ids=moving))
        if keys or found_ids:
            self._learn(await storage.read_for_servers(connection, keys, found_ids))

    async def _fetch_rule_members(
        self, connection: AsyncConnection, keys: set[str], holds: list[Reservation]
    ) -> list[Reservation]:
        """Everything that rules and carts tie to these, however indirectly."""
        # Members may be arriving in other locations, whose locks this transaction lacks.
        await acquire(connection, Mutex.RULES)
        while True:
            keys = keys.union(*(rule.members for rule in self._rules.values()))
            carts = {hold.colocation.cart_id for hold in holds if hold.colocation}
            named = among(_column.external_key, keys) & or_(IS_LIVE, _column.cart_id.is_not(None))
            holds = await storage.read(connection, or_(named, among(_column.cart_id, carts)))
            self._learn(holds)
            found_carts = {hold.colocation.cart_id for hold in holds if hold.colocation}
            if _keys_of(holds) <= keys and found_carts <= carts:
                return holds
            keys |= _keys_of(holds)
            await self._fetch_rules(connection, keys)

    async def _fetch_rules(self, connection: AsyncConnection, keys: set[str]) -> None:
        self._rules |= {rule.id: rule for rule in await rules_reaching(connection, keys)}

    def _learn(self, found: Iterable[Reservation]) -> None:
        for hold in found:
            self.reservations[hold.id] = self.saved.get(hold.id, hold)
            self._ever_named[hold.external_key][hold.id] = None
            self._numbers[hold.id] = hold.number

    def note(self, hold: Reservation) -> None:
        self.reservations[hold.id] = self.saved[hold.id] = hold
        self._ever_named[hold.external_key][hold.id] = None

    def _learn_claims(self, found: Iterable[Claim]) -> None:
        self.claims |= {
            each.owner: each for each in found if each.owner not in self._changed_claims
        }

    def note_claim(self, owner: str, claim: Claim | None) -> None:
        self._changed_claims.add(owner)
        if claim:
            self.claims[owner] = claim
        else:
            self.claims.pop(owner, None)

    def calls(self, matching: Callable[[OpenCall], bool] = lambda call: True) -> list[Claim]:
        """The claims of the gateway's unsettled calls, of those that were fetched."""
        return [claim for claim in self.claims.values() if claim.call and matching(claim.call)]

    def calls_for(self, hold: Reservation) -> list[Claim]:
        return self.calls(lambda call: call.reservation_id == hold.id)

    def awaiting(self, external_key: str | None) -> list[Reservation]:
        """The open holds and shortfalls that wait for a server with this external id."""
        self._require_fetched(external_key)
        named = map(
            self.reservations.__getitem__, self._ever_named[external_key] if external_key else ()
        )
        return self._checked(h for h in named if h.awaits_server and h.external_key == external_key)

    def holders_of(self, external_key: str | None) -> list[Reservation]:
        """The open holds with this external id: one, unless a payment brought an id in use."""
        return [hold for hold in self.awaiting(external_key) if hold.is_open]

    def upgrade_of(self, server_id: int | None) -> Reservation | None:
        live = self._checked(hold for hold in self.reservations_of(server_id) if hold.is_live)
        return live[0] if live else None

    def reservations_of(self, server_id: int | None) -> list[Reservation]:
        self._require_fetched(server_id)
        return [hold for hold in self.reservations.values() if hold.present_server_id == server_id]

    def server(self, server_id: int | None) -> LocatedServer | None:
        self._require_fetched(server_id)
        return self._servers.get(server_id)

    def servers_named(self, external_key: str | None) -> list[LocatedServer]:
        """Usually one at most. Pelican tells ids apart by letter case, and Roost does not."""
        self._require_fetched(external_key)
        named = (
            found for found in self._servers.values() if found.server.external_key == external_key
        )
        return list(named) if external_key else []

    def server_named(self, external_key: str | None) -> LocatedServer | None:
        return next(iter(self.servers_named(external_key)), None)

    def was_named_before(self, server: Server, hold: Reservation) -> bool:
        """Whether Roost had seen the server with its external id before the hold was made."""
        number = self._numbers.get(hold.id)
        return number is None or number > server.named_after

    def replay(self, attempt: Attempt) -> list[Reservation] | None:
        if (receipt := self.receipts.get(attempt.slot)) is None:
            return None
        return [self.reservations[held].as_of(self._now) for held in receipt.replay(attempt)]

    def constraints_for(self, hold: Reservation) -> Constraints:
        """Which nodes the rules leave open to this hold."""
        return self.rule_context([hold]).constraints(0, {})

    def rule_context(self, items: Sequence[Reservation]) -> RuleContext:
        """The rules on these holds, which are about to be placed and so are on no node yet."""
        for item in items:
            self._require_fetched(item.external_key)
        if not self._rules and not any(item.colocation for item in items):
            return _NO_RULES
        placing = {item.id for item in items}
        others = [hold for hold in self.reservations.values() if hold.id not in placing]
        calls = [claim for claim in self.calls() if claim.subject not in placing]
        ordered = {claim.subject for claim in calls}  # These may get a server without having room.
        seated = (
            hold
            for hold in others
            if hold.is_live
            or hold.present_server_id
            or (hold.id in ordered and hold.status is not Status.CANCELLED)
        )
        rules = [*self._rules.values(), *cart_rules([*seated, *items])]
        member_nodes = dict(member_nodes_of(others, self._servers.values()))
        # Mates join a moving server on its next node, and rivals keep off both of its nodes.
        for member, claim in self._moves_of_members(others):
            member_nodes[stand_in := f"\0{claim.owner}\0{member}"] = member_nodes[member]
            member_nodes[member] = claim.node_id
            rules = with_stand_in(rules, member, stand_in)
        rules = seat_new_servers(rules, member_nodes, calls)
        book = RuleBook(rules)
        for hold in others:
            if book.binds(hold.member):
                self._require_locked_if_lapsed(hold)
        return RuleContext(book, member_nodes, [item.member for item in items])

    def _moves_of_members(self, holds: Iterable[Reservation]) -> Iterator[tuple[str, Claim]]:
        """The claims that servers have on other nodes: planned moves, and then transfers."""
        in_carts = {hold.present_server_id: hold.member for hold in holds if hold.colocation}
        moves = (claim for claim in self.claims.values() if claim.server_id and not claim.call)
        for claim in sorted(moves, key=lambda each: each.expires_at is None):
            found = self._servers.get(claim.server_id)
            has_lapsed = claim.expires_at is not None and claim.expires_at <= self._now
            if found and found.server.node_id != claim.node_id and not has_lapsed:
                names = {in_carts.get(claim.server_id), found.server.external_key}
                yield from ((name, claim) for name in names if name)

    def _require_fetched(self, key: str | int | None) -> None:
        if key not in self._fetched:
            raise LookupError(f"{key!r} was not prefetched: declare it in the command's Needs.")

    def _checked(self, holds: Iterable[Reservation]) -> list[Reservation]:
        holds = list(holds)
        for hold in holds:
            self._require_locked_if_lapsed(hold)
        return holds

    def _require_locked_if_lapsed(self, hold: Reservation) -> None:
        """A hold that looks lapsed is in an unlocked location, where it may be being confirmed."""
        if hold.has_lapsed(self._now):
            raise NeedsLocation(hold.location_id)


def _keys_of(holds: Collection[Reservation]) -> set[str]:
    return {hold.external_key for hold in holds if hold.external_key}


def _server_ids_of(holds: Collection[Reservation]) -> set[int]:
    return {server_id for hold in holds if (server_id := hold.present_server_id)}


def cart_rules(holds: Iterable[Reservation]) -> list[Rule]:
    """A cart's `colocation` is a rule like any other, on those of its items that are given."""
    carts = defaultdict(set)
    for hold in holds:
        if hold.colocation:
            carts[hold.colocation].add(hold.member)
    return [
        Rule(cart.cart_id, cart.kind, frozenset(names), strict=cart.strict, of_cart=True)
        for cart, names in carts.items()
    ]


def seat_new_servers(
    rules: list[Rule], member_nodes: dict[str, int], claims: Iterable[Claim]
) -> list[Rule]:
    """Seat each member on the node that the gateway is ordering it on, and return the new rules.

    The panel may yet refuse, so the member's rivals keep off its hold's node too.
    """
    for claim in claims:
        if claim.call and (key := claim.call.external_key):
            if (held_on := member_nodes.get(key, claim.node_id)) != claim.node_id:
                member_nodes[stand_in := f"\0{claim.owner}"] = held_on
                rules = with_stand_in(rules, key, stand_in)
            member_nodes[key] = claim.node_id
    return rules


def member_nodes_of(
    holds: Collection[Reservation], servers: Iterable[LocatedServer]
) -> MemberNodes:
    """A member sits where its server is, or else its live hold."""
    homes = {found.server.id: found.server for found in servers}
    member_nodes = {
        hold.member: hold.node_id
        for hold in holds
        if hold.is_live and hold.kind is Kind.CREATE and not hold.node_is_gone
    }
    # An item stays bound to its cart even if the panel has since changed its server's id.
    member_nodes |= {
        hold.member: homes[server_id].node_id
        for hold in holds
        if hold.colocation and (server_id := hold.present_server_id) in homes
    }
    return member_nodes | {s.external_key: s.node_id for s in homes.values() if s.external_key}

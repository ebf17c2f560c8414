"""Saving and showing rules: the parts that depend on the fleet and its holds."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, among, now
from app.db.tables import IS_LIVE, nodes, reservations, rules
from app.errors import NodeNotFound, RuleConflict, RuleNotFound
from app.events.feed import Event, record
from app.inventory.locations import lock_locations
from app.inventory.queries import locate_servers
from app.placement.conflicts import conflicts
from app.placement.rules import UNBOUND, Bounds, Rule, RuleBook, Seats
from app.policy.rules import RuleDocument, delete_rule, read_rules, rules_reaching, save_rule
from app.reconcile.apply import mirror_transaction
from app.reservations import storage
from app.reservations.prefetch import Facts, Needs, seats_of
from app.reservations.writer import Books
from app.values import external_key


@dataclass(frozen=True, slots=True)
class Standing:
    id: str
    rule: RuleDocument
    violations: list[str]


class RuleKeeper:
    def __init__(self, database: Database, books: Books) -> None:
        self._database, self._books = database, books

    async def save(self, rule_id: str, rule: RuleDocument, actor: str) -> Standing:
        async with mirror_transaction(self._books) as transaction:
            connection = transaction.connection
            # So that every hold comes wholly before the rule, or sees it.
            await lock_locations(connection, None)
            await save_rule(connection, rule_id, rule)
            await _require_satisfiable(connection, rule_id, rule)
            await _record(connection, actor, rule_id, rule)
            [standing] = await _standings(connection, {rule_id: rule})
        return standing

    async def delete(self, rule_id: str, actor: str) -> None:
        async with self._database.transaction() as connection:
            if not await delete_rule(connection, rule_id):
                raise _not_found(rule_id)
            await _record(connection, actor, rule_id, None)

    async def one(self, rule_id: str) -> Standing:
        async with self._database.snapshot() as connection:
            if not (found := await read_rules(connection, rules.c.id == rule_id)):
                raise _not_found(rule_id)
            return (await _standings(connection, found))[0]

    async def all(self) -> list[Standing]:
        async with self._database.snapshot() as connection:
            return await _standings(connection, await read_rules(connection))

    async def bounds(self, external_id: str | None) -> Bounds:
        """What the rules would leave open to a hold with this id."""
        if external_id is None:
            return UNBOUND
        member = external_key(external_id)
        # The facts that a hold is decided on, since a rule can lead to a cart and its own rule.
        async with self._database.transaction() as connection:
            at = await now(connection)
            facts = Facts(at)
            await facts.fetch(connection, Needs(external_keys={member}))
        for hold in list(facts.reservations.values()):
            facts.note(hold.as_of(at))  # A reader cannot record expiry, and must not count on it.
        ties = facts.ties([])
        return ties.book.bounds(member, ties.seats)


async def _require_satisfiable(
    connection: AsyncConnection, rule_id: str, rule: RuleDocument
) -> None:
    if not rule.enabled:
        return
    node_ids = set(await connection.scalars(select(nodes.c.id)))
    if unknown := [node.id for node in rule.nodes if node.id not in node_ids]:
        raise NodeNotFound(f"The panel had no node {unknown[0]} when it was last read.")
    # Others may already conflict, since a node can be deleted. That is no fault of this rule.
    found = [
        conflict
        for conflict in conflicts(await rules_reaching(connection, rule.member_keys), node_ids)
        if rule_id in conflict.rule_ids
    ]
    if found:
        rule_ids = sorted({key for conflict in found for key in conflict.rule_ids})
        raise RuleConflict(found[0].detail, conflicts=rule_ids)


async def _standings(
    connection: AsyncConnection, stored: dict[str, RuleDocument]
) -> list[Standing]:
    members = {key for rule in stored.values() for key in rule.member_keys}
    reaching = await rules_reaching(connection, members)
    book, seats = RuleBook(reaching), await _seats(connection, reaching)
    enabled = {rule.id: rule for rule in reaching}
    standings = []
    for rule_id, rule in stored.items():
        against = book.violations(enabled[rule_id], seats) if rule.enabled else set()
        violations = [member for member in rule.members if external_key(member) in against]
        standings.append(Standing(rule_id, rule, violations))
    return standings


async def _seats(connection: AsyncConnection, reaching: list[Rule]) -> Seats:
    if not (keys := {member for rule in reaching for member in rule.members}):
        return {}
    at = await now(connection)
    holds = await storage.read(connection, IS_LIVE, among(reservations.c.external_key, keys))
    return seats_of([hold.as_of(at) for hold in holds], await locate_servers(connection, (), keys))


async def _record(
    connection: AsyncConnection, actor: str, rule_id: str, rule: RuleDocument | None
) -> None:
    stored = rule and rule.model_dump(mode="json", include=set(RuleDocument.model_fields))
    data = {"rule_id": rule_id, "rule": stored}
    await record(connection, [Event("rule.changed", await now(connection), actor, None, data)])


def _not_found(rule_id: str) -> RuleNotFound:
    return RuleNotFound(f"There is no rule {rule_id!r}.")

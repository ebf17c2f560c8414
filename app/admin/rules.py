"""Saving and showing rules: the parts that depend on the fleet and its holds."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Self

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.background import paced
from app.db.engine import Database, among, now
from app.db.tables import IS_LIVE, nodes, reservations, rules
from app.errors import NodeNotFound, RuleConflict, RuleNotFound
from app.events.feed import Event, record
from app.inventory.locations import lock_locations
from app.inventory.queries import locate_servers
from app.placement.conflicts import conflicts
from app.placement.rules import UNCONSTRAINED, Constraints, MemberNodes, Rule, RuleBook, Seating
from app.policy.rules import (
    RuleDocument,
    delete_rule,
    enabled_rules,
    read_rules,
    require_within_limits,
    rules_reaching,
    save_rule,
)
from app.reconcile.apply import mirror_transaction
from app.reservations import storage
from app.reservations.line_watch import reconsider_lines
from app.reservations.prefetch import Needs, Prefetched, member_nodes_of
from app.reservations.writer import Writer
from app.values import external_key


@dataclass(frozen=True, slots=True)
class RuleStatus:
    id: str
    rule: RuleDocument
    violations: list[str]


class RuleService:
    def __init__(self, database: Database, writer: Writer) -> None:
        self._database, self._writer = database, writer

    async def save(self, rule_id: str, rule: RuleDocument, actor: str) -> RuleStatus:
        async with mirror_transaction(self._writer) as transaction:
            connection = transaction.connection
            # So that every hold comes wholly before the rule, or sees it.
            await lock_locations(connection, None)
            await save_rule(connection, rule_id, rule)
            linked = await rules_reaching(connection, rule.member_keys)
            await _require_satisfiable(connection, rule_id, rule, linked)
            await _record(connection, actor, rule_id, rule)
            await reconsider_lines(connection)
            standing = await _Standing.of(connection, linked)
        return standing.status(rule_id, rule)

    async def delete(self, rule_id: str, actor: str) -> None:
        async with self._database.transaction() as connection:
            await reconsider_lines(connection)
            if not await delete_rule(connection, rule_id):
                raise _not_found(rule_id)
            await _record(connection, actor, rule_id, None)

    async def one(self, rule_id: str) -> RuleStatus:
        async with self._database.snapshot() as connection:
            if not (found := await read_rules(connection, rules.c.id == rule_id)):
                raise _not_found(rule_id)
            rule = _parsed(found[rule_id])
            standing = await _Standing.of(
                connection, await rules_reaching(connection, rule.member_keys)
            )
        return standing.status(rule_id, rule)

    async def all(self) -> AsyncIterator[RuleStatus]:
        """Yield them one by one, with no connection held, since there is no limit to how many."""
        async with self._database.snapshot() as connection:
            stored = await read_rules(connection)
            standing = await _Standing.of(connection, await enabled_rules(connection))
        async for rule_id, document in paced(stored.items()):
            yield standing.status(rule_id, _parsed(document))

    async def constraints(self, external_id: str | None) -> Constraints:
        """What the rules would leave open to a hold with this id."""
        if external_id is None:
            return UNCONSTRAINED
        member = external_key(external_id)
        # All that is fetched for a hold, since a rule can lead to a cart and its own rule.
        async with self._database.transaction() as connection:
            at = await now(connection)
            prefetched = Prefetched(at)
            await prefetched.fetch(connection, Needs(external_keys={member}))
        for hold in list(prefetched.reservations.values()):
            prefetched.note(
                hold.as_of(at)
            )  # A reader cannot record expiry, and must not count on it.
        rule_context = prefetched.rule_context([])
        return rule_context.book.constraints(member, rule_context.member_nodes)


async def _require_satisfiable(
    connection: AsyncConnection, rule_id: str, rule: RuleDocument, linked: list[Rule]
) -> None:
    if not rule.enabled:
        return
    require_within_limits(linked)
    node_ids = set(await connection.scalars(select(nodes.c.id)))
    if unknown := [node.id for node in rule.nodes if node.id not in node_ids]:
        raise NodeNotFound(f"The panel had no node {unknown[0]} when it was last read.")
    # Others may already conflict, since a node can be deleted. That is no fault of this rule.
    found = [each for each in conflicts(linked, node_ids) if rule_id in each.rule_ids]
    if found:
        rule_ids = sorted({key for conflict in found for key in conflict.rule_ids})
        raise RuleConflict(found[0].detail, conflicts=rule_ids)


@dataclass(frozen=True, slots=True)
class _Standing:
    """Some enabled rules with all that are linked to them, and where their members sit."""

    rules: dict[str, Rule]
    book: RuleBook
    seating: Seating

    @classmethod
    async def of(cls, connection: AsyncConnection, linked: list[Rule]) -> Self:
        seating = Seating(await _member_nodes(connection, linked))
        return cls({rule.id: rule for rule in linked}, RuleBook(linked), seating)

    def status(self, rule_id: str, rule: RuleDocument) -> RuleStatus:
        against = self.book.violations(self.rules[rule_id], self.seating) if rule.enabled else ()
        violations = [member for member in rule.members if external_key(member) in against]
        return RuleStatus(rule_id, rule, violations)


def _parsed(document: str) -> RuleDocument:
    return RuleDocument.model_validate(json.loads(document))


async def _member_nodes(connection: AsyncConnection, reaching: list[Rule]) -> MemberNodes:
    if not (keys := {member for rule in reaching for member in rule.members}):
        return {}
    at = await now(connection)
    holds = await storage.read(connection, IS_LIVE, among(reservations.c.external_key, keys))
    return member_nodes_of(
        [hold.as_of(at) for hold in holds], await locate_servers(connection, (), keys)
    )


async def _record(
    connection: AsyncConnection, actor: str, rule_id: str, rule: RuleDocument | None
) -> None:
    stored = rule and rule.model_dump(mode="json", include=set(RuleDocument.model_fields))
    data = {"rule_id": rule_id, "rule": stored}
    await record(connection, [Event("rule.changed", await now(connection), actor, None, data)])


def _not_found(rule_id: str) -> RuleNotFound:
    return RuleNotFound(f"There is no rule {rule_id!r}.")

"""The stored colocation rules."""

import json
from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, model_validator
from sqlalchemy import Text, cast, delete, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.background import paced
from app.db.prepared import Prepared
from app.db.tables import rules
from app.documents import Document
from app.errors import FieldConflict, InvalidRequest
from app.inventory.change import Edit
from app.inventory.rows import NodeRow
from app.placement.rules import Rule, RuleKind
from app.policy.bindings import NodeBindings, follow_nodes, replaced_nodes
from app.values import Id, Name, Whole, external_key

MOST_MEMBERS = 500
MOST_LINKED_MEMBERS = 5000
MOST_LINKED_NODES = 50_000

_BINDINGS = TypeAdapter(NodeBindings)


class RuleNode(Document):
    id: Id
    priority: Annotated[int, Field(ge=-(10**6), le=10**6), Whole] = 0


class RuleDocument(Document):
    kind: RuleKind
    members: tuple[Name, ...] = Field(
        min_length=1, max_length=MOST_MEMBERS, description="`external_id`s, present or future."
    )
    nodes: tuple[RuleNode, ...] = Field((), max_length=10_000, description="For a `node` rule.")
    strict: bool = True
    enabled: bool = True

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if self.kind is RuleKind.NODE:
            if not self.nodes:
                raise FieldConflict("nodes", "is required for a node rule")
            if len({node.id for node in self.nodes}) < len(self.nodes):
                raise FieldConflict("nodes", "lists a node twice")
        elif self.nodes:
            raise FieldConflict("nodes", "belongs only in a node rule")
        elif len(self.member_keys) < 2:
            raise FieldConflict("members", f"must be two or more different ids for {self.kind}")
        return self

    @property
    def member_keys(self) -> frozenset[str]:
        return frozenset(map(external_key, self.members))


async def read_rules(connection: AsyncConnection, *where: Any) -> dict[str, str]:
    """Each rule's document by its id, as JSON. Parsed, one can take twenty times the memory."""
    query = select(rules.c.id, cast(rules.c.document, Text)).where(*where).order_by(rules.c.id)
    return {row[0]: row[1] for row in await connection.execute(query)}


async def enabled_rules(connection: AsyncConnection) -> list[Rule]:
    return [_rule(*row) async for row in paced(await _ENABLED.fetch(connection))]


_COLUMNS = """
    id, document ->> 'kind', member_keys, document -> 'strict' = 'true',
    CAST(NULLIF(document -> 'nodes', '[]') AS text), NULLIF(bindings, '{}')
"""
_ENABLED = Prepared(text(f"SELECT {_COLUMNS} FROM rules WHERE document -> 'enabled' = 'true'"))
# Each row of `reached` is a member or a rule, and leads on to the rules of that member or the
# members of that rule. UNION drops repeats, so each is visited once however they are linked.
_REACHING = Prepared(
    text(f"""
        WITH RECURSIVE reached (member, rule_id) AS (
            SELECT unnest(CAST(:members AS text[])), CAST(NULL AS text)
            UNION
            SELECT further.* FROM reached, LATERAL (
                SELECT NULL, id FROM rules
                WHERE reached.member IS NOT NULL AND member_keys @> ARRAY[reached.member]
                    AND document -> 'enabled' = 'true'
                UNION ALL
                SELECT unnest(member_keys), NULL FROM rules WHERE id = reached.rule_id
            ) AS further
        )
        SELECT {_COLUMNS}
        FROM rules WHERE id = ANY(ARRAY(SELECT rule_id FROM reached WHERE rule_id IS NOT NULL))
    """)
)


async def rules_reaching(connection: AsyncConnection, member_keys: Collection[str]) -> list[Rule]:
    """The enabled rules on these members, and on the members of those rules, and so on."""
    rows = await _REACHING.fetch(connection, members=list(member_keys)) if member_keys else []
    return [_rule(*row) for row in rows]


def _rule(
    rule_id: str, kind: str, members: list[str], strict: bool, nodes: str | None, bindings: object
) -> Rule:
    priorities = _priorities(json.loads(nodes), bindings) if nodes else {}
    return Rule(rule_id, RuleKind(kind), frozenset(members), priorities, strict)


def _priorities(nodes: list[dict[str, int]], bindings: object) -> dict[int, int]:
    """A node that another has replaced is left out, like one that has been deleted."""
    replaced = replaced_nodes(_BINDINGS.validate_python(bindings)) if bindings else ()
    return {node["id"]: node["priority"] for node in nodes if node["id"] not in replaced}


def require_within_limits(linked: Collection[Rule]) -> None:
    """A hold of any member is placed under all the rules that are linked to it."""
    for field, total, most in (
        ("members", sum(len(rule.members) for rule in linked), MOST_LINKED_MEMBERS),
        ("nodes", sum(len(rule.nodes) for rule in linked), MOST_LINKED_NODES),
    ):
        if total > most:
            reason = (
                f"would link rules that list {total} {field} in all, and the limit is {most}. "
                "Rules are linked when they share a member"
            )
            raise InvalidRequest({field: reason})


async def save_rule(connection: AsyncConnection, rule_id: str, rule: RuleDocument) -> None:
    values = {
        "document": rule.model_dump(mode="json", include=set(RuleDocument.model_fields)),
        "member_keys": sorted(rule.member_keys),
        "bindings": {},  # It is meant for the nodes that have its ids now.
    }
    statement = insert(rules).values(id=rule_id, **values)
    await connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=values))


async def rebind_rules(connection: AsyncConnection, edits: Collection[Edit[NodeRow]]) -> None:
    """Note which nodes the node rules were written for, as nodes come and go."""
    if not edits:
        return
    listed = rules.c.document["nodes"].astext.label("nodes")
    is_node_rule = rules.c.document["kind"].astext == RuleKind.NODE
    node_rules = select(rules.c.id, rules.c.bindings, listed).where(is_node_rule)
    async for row in paced(await connection.execute(node_rules)):
        named = {node["id"] for node in json.loads(row.nodes)}
        before = _BINDINGS.validate_python(row.bindings)
        if (after := follow_nodes(before, named, edits)) != before:
            stored = _BINDINGS.dump_python(after, mode="json")
            await connection.execute(
                update(rules).where(rules.c.id == row.id).values(bindings=stored)
            )


async def delete_rule(connection: AsyncConnection, rule_id: str) -> bool:
    return (await connection.execute(delete(rules).where(rules.c.id == rule_id))).rowcount == 1

"""Strict colocation rules, and where each lets a member be."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

Kind = Literal["together", "separate", "node"]


@dataclass(eq=False)
class Rule:
    """The host's or a cart's. No two share a member."""

    kind: Kind
    node_ids: Collection[int] = ()  # that a node rule lists
    binds_until: float = math.inf

    def excuse(self, at: float) -> None:
        """From now on its members may be out of place, through no fault of Roost's."""
        self.binds_until = min(self.binds_until, at)

    def allows(self, node_id: int, others: Collection[int]) -> bool:
        """`others` are the nodes of the other members."""
        match self.kind:
            case "together":
                return all(other == node_id for other in others)
            case "separate":
                return node_id not in others
            case "node":
                return node_id in self.node_ids


class Member(NamedTuple):
    rule: Rule
    name: str

    def is_bound_to(self, other: "Member | None") -> bool:
        return other is not None and other.rule is self.rule and other != self

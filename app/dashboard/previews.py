"""What a change to the policy would do, arranged for a page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from app.admin.policy import Preview
from app.dashboard.names import node_names
from app.placement.fleet import Fleet
from app.placement.for_sale import ForSale, for_sale
from app.policy.differences import Difference
from app.reservations.model import Reservation


class Effect(NamedTuple):
    """What is for sale in one location."""

    name: str
    before: ForSale
    after: ForSale

    @property
    def stop_selling(self) -> list[str]:
        still = {offer.node.id for offer in self.after.selling}
        return [
            offer.node.mirrored.name for offer in self.before.selling if offer.node.id not in still
        ]


@dataclass(frozen=True, slots=True)
class Outlook:
    version: int  # of the policy that it was tried on
    changes: list[str]
    nodes: list[str]  # the names of those whose settings would differ
    effects: list[Effect]
    at_risk: list[Reservation]

    @classmethod
    def of(cls, preview: Preview) -> "Outlook":
        before = {node.id: node for view in preview.before.values() for node in view.fleet}
        nodes, effects = [], []
        for key, view in preview.after.items():
            earlier = preview.before[key].fleet if key in preview.before else Fleet()
            changed = [n for n in view.fleet if n.id in before and n.policy != before[n.id].policy]
            nodes += [node.mirrored.name for node in changed]
            if changed or len(earlier) != len(view.fleet):
                effects.append(Effect(view.location.name, for_sale(earlier), for_sale(view.fleet)))
        names = node_names(list(preview.before.values()))
        changes = [describe(change, names) for change in preview.replacement.changes]
        return cls(preview.replacement.old.version, changes, nodes, effects, preview.put_at_risk)


def describe(change: Difference, names: Mapping[int, str]) -> str:
    """Word one key's change, with the name of the node that it is for."""
    section, key, *_ = (*change.path, "")
    name = names.get(int(key)) if section == "nodes" and key.isdecimal() else None
    return str(change).replace(" -> ", " → ", 1) + (f" ({name})" if name else "")

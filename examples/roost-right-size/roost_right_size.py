"""Two Roost plug-ins that match a server's size and shape to its node."""

from typing import ClassVar, Literal

from pydantic import Field

from app.plugins import Demote, Exclude, Filter, Node, Request, Scorer, Settings


class MaxShareSettings(Settings):
    percent: int = Field(50, ge=1, le=100)  # of a node's memory limit
    strict: bool = True  # false only demotes the node


class MaxShare(Filter):
    """Keeps a large server off a small node, where it would crowd its neighbours."""

    titles: ClassVar = {
        "en": "No server dominates its node",
        "de": "Kein Server beherrscht seinen Knoten",
    }
    settings_model = MaxShareSettings
    settings: MaxShareSettings

    def check(self, node: Node, request: Request) -> Exclude | Demote | None:
        if node.limit.memory is None:
            return None
        most = node.limit.memory * self.settings.percent // 100
        if request.size.memory <= most:
            return None
        reason = f"one server may have {most} MiB of this node"
        return Exclude(reason) if self.settings.strict else Demote(reason)


class BalanceSettings(Settings):
    resources: frozenset[Literal["memory", "cpu", "disk"]] = Field(
        frozenset({"memory", "cpu", "disk"}), min_length=2
    )


class Balance(Scorer):
    """Prefers the node that is left evenly used: memory cannot be sold once the disk is full."""

    titles: ClassVar = {
        "en": "Resources run out together",
        "de": "Ressourcen gleichmäßig auslasten",
    }
    settings_model = BalanceSettings
    settings: BalanceSettings

    def score(self, node: Node, request: Request) -> float:
        shares_left: list[float] = [
            (getattr(node.available, name) - getattr(request.size, name)) / limit
            for name in self.settings.resources
            if (limit := getattr(node.limit, name))
        ]
        return 1 - (max(shares_left) - min(shares_left)) if shares_left else 1

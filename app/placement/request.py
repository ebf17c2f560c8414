"""What a buyer asks for, before and after the policy has had its say."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from app.errors import FieldConflict, InvalidRequest
from app.placement.policy import EggPolicy, Policy
from app.placement.port_options import Ports
from app.placement.ports import PortRequest
from app.placement.sizes import Size

_ANY_EGG, _ANY_PORT = EggPolicy(), Ports()


def label_set(*labels: Iterable[str]) -> frozenset[str]:
    """Labels are compared without letter case."""
    return frozenset([_folded(label) for each in labels for label in each])


@lru_cache(maxsize=8192)
def _folded(label: str) -> str:
    """Nodes and requests get one copy of a label, which saves memory and is compared at once."""
    return label.strip().casefold()


@dataclass(frozen=True, slots=True)
class PlacementRequest:
    """One server to be. An amount of 0 means unlimited, and is charged as the policy says."""

    size: Size
    ports: PortRequest = field(default_factory=PortRequest)
    labels: frozenset[str] = frozenset()
    prefer_labels: frozenset[str] = frozenset()
    egg: int | None = None


@dataclass(frozen=True, slots=True)
class RequestedServer:
    """A request as it was sent, without what the policy adds for its egg."""

    size: Size
    ports: Ports = _ANY_PORT
    labels: Collection[str] = ()
    prefer_labels: Collection[str] = ()
    egg: int | None = None

    def under(self, policy: Policy) -> PlacementRequest:
        egg = policy.eggs.get(self.egg or 0, _ANY_EGG)
        try:
            ports = (self.ports if egg is _ANY_EGG else self.ports.over(egg.ports)).to_request()
        except FieldConflict as conflict:
            raise InvalidRequest({conflict.field: str(conflict)}) from None
        labels = label_set(self.labels, egg.labels)
        preferred = label_set(self.prefer_labels, egg.prefer_labels)
        return PlacementRequest(self.size, ports, labels, preferred, self.egg)

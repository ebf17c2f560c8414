"""What a billing system asks the panel for, as far as room is concerned."""

from dataclasses import dataclass

from app.placement.port_options import Ports
from app.placement.sizes import Size


@dataclass(frozen=True, slots=True)
class Deployment:
    locations: list[str]  # none means all
    tags: list[str]  # Pelican's places, or Pterodactyl 2's reservations
    ports: Ports
    additional: tuple[int, ...] = ()  # allocation ids that the order names beside it
    on_pelican: bool = False


@dataclass(frozen=True, slots=True)
class CreateOrder:
    size: Size
    egg: int | None
    external_id: str | None
    where: Deployment | list[int]  # or the allocation ids, primary first
    overhead_memory: int  # which Pyrodactyl gives the server on top of its memory


@dataclass(frozen=True, slots=True)
class ResizeOrder:
    size: Size  # the new totals
    overhead_memory: int | None  # None if it stays as it is
    add_ports: tuple[int, ...] = ()  # allocation ids
    remove_ports: tuple[int, ...] = ()

    @property
    def changes_ports(self) -> bool:
        return bool(self.add_ports or self.remove_ports)

    def only_shrinks(self, present: Size, overhead_memory: int) -> bool:
        """A limit of 0 is unlimited, and what that is charged is for the policy to say."""
        smaller = (new == old or 0 < new < old for old, new in zip(present, self.size, strict=True))
        return all(smaller) and (self.overhead_memory or 0) <= overhead_memory

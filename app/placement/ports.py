"""Which ports a node can give.

A set of ports is an integer with one bit for each port number, so a range is an AND, a run of
adjacent ports is a few shifts, and a node with thousands of ports costs no more than one with ten.

Nodes on one machine may list the same address. They are twins: each has its own allocations, but a
port that is assigned or held on one is taken on all.

Ports are chosen from the highest down. Some billing modules name a node's first free port without
asking Roost, and every one of their orders would be refused while a cart held that port.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from app.placement.addresses import kind_of

HIGHEST_PORT = 65535
# A port that a server gave up stays bound until that server restarts, which the panel does not
# show. So a choice avoids an IP's 64 last freed ports if it can, else the last 8, else the last.
FREED_TIERS = (64, 8, 1)
_FREE = ord("1")
_RANGE = re.compile(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?")


class Allocation(NamedTuple):
    id: int
    ip: str
    port: int

    @property
    def address(self) -> str:
        """The IP and port. IPv6 gets brackets, or the port would read as part of the IP."""
        return f"[{self.ip}]:{self.port}" if ":" in self.ip else f"{self.ip}:{self.port}"


def stored_allocations(stored: Iterable[Sequence[Any]]) -> tuple[Allocation, ...]:
    """Read allocations back from JSON, where each is a list of its fields."""
    return tuple(Allocation(*fields) for fields in stored)


class PortRange(NamedTuple):
    first: int
    last: int

    @classmethod
    def parse(cls, text: str) -> "PortRange":
        match = _RANGE.fullmatch(text)
        if not match:
            raise ValueError('must be a port or a range, like "27015" or "25565-25600"')
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise ValueError(f'is reversed: write "{last}-{first}"')
        if first < 1 or last > HIGHEST_PORT:
            raise ValueError(f"must lie between 1 and {HIGHEST_PORT}")
        return cls(first, last)

    @property
    def bits(self) -> int:
        return covered_by((self,))

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


ANY_PORT = PortRange(1, HIGHEST_PORT)


@dataclass(frozen=True, slots=True)
class PortRequest:
    """With `per_range`, `count` equals the number of ranges."""

    count: int = 1
    ranges: tuple[PortRange, ...] = ()
    adjacent: bool = False
    per_range: bool = False
    dedicated_ip: bool = False

    @property
    def acceptable(self) -> int:
        return covered_by(self.ranges or (ANY_PORT,))

    @property
    def takes_any(self) -> bool:
        """Whether counting a node's free ports is enough to tell that it can serve this."""
        return self.count == 0 or (self.count == 1 and not self.ranges and not self.dedicated_ip)

    def is_met_by(self, free: int) -> bool:
        """Whether these acceptable ports of one IP would do."""
        return bool(_choose(self, free, ()))

    def dedicated_ip_of(self, granted: Sequence[Allocation]) -> str | None:
        return granted[0].ip if self.dedicated_ip and granted else None

    def among(self, held: Sequence[Allocation]) -> tuple[Allocation, ...] | None:
        """Those of the ports already held that would satisfy this, if any do."""
        if self.count == 0:
            return ()
        by_port = {
            allocation.port: allocation for allocation in held if allocation.ip == held[0].ip
        }
        chosen = _choose(self, bits_of(by_port) & self.acceptable, list(by_port))
        return tuple(by_port[port] for port in chosen) if chosen else None


class Terms(NamedTuple):
    """What limits the choice among one IP's unassigned ports. `port_limits.py` works it out."""

    barred: int = 0  # never chosen, though a caller may name one and a hold keeps one
    unbindable: int = 0  # those of them that Docker could not bind
    overlaps: tuple[str, ...] = ()  # the node's other IPs on which a port here is bound too
    spans_others: bool = False  # It is a wildcard beside other IPs, and so nobody's alone.
    freed: tuple[int, ...] = ()  # the ports to avoid, by `FREED_TIERS`


NO_TERMS = Terms()


@dataclass(frozen=True, slots=True)
class Address:
    """One IP of a node."""

    ip: str
    allocation_ids: Mapping[int, int]  # by port
    assigned: int
    unassigned: int
    held: int = 0
    dedications: int = 0  # how many reservations have it to themselves, those on twins included
    twins: Mapping[int, int] | None = None  # the ports that are held on each twin, by its id
    held_on_twins: int = 0
    terms: Terms = NO_TERMS
    held_on_overlaps: int = 0

    @classmethod
    def of(
        cls, ip: str, ports: Iterable[tuple[int, int, bool]], freed: Sequence[int] = ()
    ) -> "Address":
        """Build from (allocation id, port, assigned) triples, and freed ports, the last first."""
        ports = list(ports)
        assigned = bits_of(port for _, port, taken in ports if taken)
        ids = {port: allocation_id for allocation_id, port, _ in ports}
        tiers = dict.fromkeys(bits_of(freed[:count]) for count in FREED_TIERS if freed)
        terms = Terms(freed=tuple(tiers))
        return cls(ip, ids, assigned, _without(bits_of(ids), assigned), terms=terms)

    def shared_with(self, twin_ids: Iterable[int], assigned_there: Iterable[int]) -> "Address":
        assigned = self.assigned | bits_of(assigned_there)
        unassigned = _without(self.unassigned, assigned)
        twins = dict.fromkeys(twin_ids, 0)
        return replace(self, assigned=assigned, unassigned=unassigned, twins=twins)

    @property
    def vacant(self) -> int:
        """The ports that nobody has or holds, barred ones included."""
        held = self.held
        if self.twins or self.held_on_overlaps:
            held |= self.held_on_twins | self.held_on_overlaps
        return 0 if self.dedications else _without(self.unassigned, held)

    @property
    def free(self) -> int:
        """The ports that are for sale."""
        barred = self.terms.barred
        return _without(self.vacant, barred) if barred else self.vacant

    @property
    def sellable(self) -> int:
        """The ports that are in use, or that could be sold."""
        return self.assigned | self.held | _without(self.unassigned, self.terms.barred)

    @property
    def in_use(self) -> bool:
        return bool(self.assigned or self.held or self.held_on_twins or self.terms.spans_others)

    def taken(self, held: int, dedications: int) -> "Address":
        stock = self.ip, self.allocation_ids, self.assigned, self.unassigned
        return Address(*stock, held, dedications, self.twins, self.held_on_twins, self.terms)

    def choose(self, request: PortRequest, kept: Sequence[int]) -> tuple[int, Sequence[int]] | None:
        """The best ports here, and first how many tiers of freed ports they could not avoid."""
        free, own = self.free & request.acceptable, bits_of(kept) if kept else 0
        if not (ports := _choose(request, free, kept)):
            return None
        for tier, freed in enumerate(self.terms.freed):
            avoided = _without(freed, own)
            if not any(avoided >> port & 1 for port in ports):
                return tier, ports
            if others := _choose(request, _without(free, avoided), kept):
                return tier, others
        return len(FREED_TIERS) if self.terms.freed else 0, ports

    def held_on(self, twin_id: int, ports: int, alone: bool, step: int) -> "Address":
        """With a twin's hold counted (`step` 1) or let go (-1).

        Each twin is counted apart, since two may have held one port before they were twins.
        """
        if not self.twins or twin_id not in self.twins:
            return self
        held = self.twins[twin_id]
        twins = {**self.twins, twin_id: held | ports if step > 0 else _without(held, ports)}
        dedications, on_twins = self.dedications + step * alone, union(twins.values())
        return replace(self, dedications=dedications, twins=twins, held_on_twins=on_twins)

    def can_give(self, ports: int, alone: bool) -> bool:
        """Whether a hold that has these ports, or the whole address, has them to itself."""
        taken = self.assigned | self.held_on_twins if self.twins else self.assigned
        if (self.terms.unbindable | self.held_on_overlaps) & ports:
            return False
        return self.dedications <= alone and not (taken if alone else taken & ports)

    def allocations(self, ports: Iterable[int]) -> tuple[Allocation, ...]:
        return tuple(Allocation(self.allocation_ids[port], self.ip, port) for port in ports)


class PortPool:
    """A node's ports, by IP. Immutable: holding and releasing return a new pool."""

    __slots__ = ("__weakref__", "_addresses", "_sellable_count", "free_count")

    def __init__(self, addresses: Iterable[Address] = ()) -> None:
        self._addresses = {address.ip: address for address in addresses}
        for address in self._addresses.values():
            if address.terms.overlaps:
                others = (self._addresses[ip] for ip in address.terms.overlaps)
                held = union(other.held | other.held_on_twins for other in others)
                if held != address.held_on_overlaps:
                    self._addresses[address.ip] = replace(address, held_on_overlaps=held)
        self.free_count = sum(address.free.bit_count() for address in self._addresses.values())
        self._sellable_count: int | None = None

    @property
    def sellable_count(self) -> int:
        if self._sellable_count is None:  # Not at once, since each hold makes a new pool.
            self._sellable_count = sum(each.sellable.bit_count() for each in self.addresses)
        return self._sellable_count

    @property
    def addresses(self) -> Iterable[Address]:
        return self._addresses.values()

    @property
    def twin_ids(self) -> set[int]:
        return {twin for address in self._addresses.values() for twin in address.twins or ()}

    def pick(
        self, request: PortRequest, keep: Sequence[Allocation] = ()
    ) -> tuple[Allocation, ...] | None:
        """The best ports for the request, or None. Those in `keep` are taken first if they suit."""
        if request.count == 0:
            return ()
        kept_ip = keep[0].ip if keep else None
        best: tuple[int, Address, Sequence[int]] | None = None
        for address in self.by_preference(kept_ip):
            if best and _rank(address, kept_ip) != _rank(best[1], kept_ip):
                break
            if request.dedicated_ip and address.in_use:
                continue
            kept = [allocation.port for allocation in keep if allocation.ip == address.ip]
            if (found := address.choose(request, kept)) and (not best or found[0] < best[0]):
                best = found[0], address, found[1]
                if not found[0]:
                    break
        return best[1].allocations(best[2]) if best else None

    def by_preference(self, first: str | None = None) -> list[Address]:
        return sorted(self._addresses.values(), key=lambda address: _rank(address, first))

    def holding(self, ports: Sequence[Allocation], dedicated_ip: str | None) -> "PortPool":
        return self._with(
            address.taken(address.held | bits, address.dedications + alone)
            for address, bits, alone in self._by_address(ports, dedicated_ip)
        )

    def releasing(self, ports: Sequence[Allocation], dedicated_ip: str | None) -> "PortPool":
        return self._with(
            address.taken(_without(address.held, bits), address.dedications - alone)
            for address, bits, alone in self._by_address(ports, dedicated_ip)
        )

    def unassigning(self, ports: Sequence[Allocation]) -> "PortPool":
        """As it will be once the server that has these ports has left the node."""
        return self._with(
            replace(
                address,
                assigned=_without(address.assigned, bits),
                unassigned=address.unassigned | bits,
            )
            for address, bits, _ in self._by_address(ports, None)
        )

    def held_on(
        self, twin_id: int, ports: Sequence[Allocation], dedicated_ip: str | None, step: int
    ) -> "PortPool":
        """With a hold on a twin counted (`step` 1) or let go (-1)."""
        return self._with(
            address.held_on(twin_id, bits, alone, step)
            for address, bits, alone in self._by_address(ports, dedicated_ip)
        )

    def with_holds_of(self, earlier: "PortPool") -> "PortPool | None":
        """This pool, with all that is held in an earlier one; None if that must be recounted."""
        before = earlier._addresses
        if self._addresses.keys() != before.keys() or self.twin_ids or earlier.twin_ids:
            return None
        return PortPool(
            address.taken(before[ip].held, before[ip].dedications)
            for ip, address in self._addresses.items()
        )

    @property
    def has_conflicts(self) -> bool:
        """Whether a port that is held, or an IP that is to be dedicated, may also be another's."""
        return any(
            address.dedications or not address.can_give(address.held, alone=False)
            for address in self._addresses.values()
        )

    def is_promised(self, port: Allocation) -> bool:
        """Whether a port that the panel shows as free is held, or is on a dedicated IP."""
        address = self._addresses.get(port.ip)
        if address is None or address.assigned >> port.port & 1:
            return False
        held = address.held | address.held_on_twins | address.held_on_overlaps
        return bool(address.dedications or held >> port.port & 1)

    def offers(self, ports: Sequence[Allocation]) -> bool:
        """Whether these very ports are free."""
        shares = self._by_address(ports, None)
        return self._has(ports) and all(each.vacant & bits == bits for each, bits, _ in shares)

    def admitting(self, ports: Sequence[Allocation]) -> "PortPool":
        """This pool as it is to a hold that has these ports, and may keep any that are barred."""
        return self._with(
            replace(
                address, terms=address.terms._replace(barred=_without(address.terms.barred, own))
            )
            for address, bits, _ in self._by_address(ports, None)
            if (own := _without(bits & address.terms.barred, address.terms.unbindable))
        )

    def is_barred(self, port: Allocation) -> bool:
        address = self._addresses.get(port.ip)
        return bool(address and address.terms.barred >> port.port & 1)

    def intact(self, ports: Sequence[Allocation], dedicated_ip: str | None) -> bool:
        """Whether these held ports can still be given to a new server, on the terms promised."""
        return self._has(ports) and all(
            address.can_give(bits, alone)
            for address, bits, alone in self._by_address(ports, dedicated_ip)
        )

    def is_unused(self, ip: str) -> bool:
        return ip in self._addresses and not self._addresses[ip].in_use

    def is_held(self, ip: str) -> bool:
        address = self._addresses.get(ip)
        return bool(address and (address.held or address.held_on_twins))

    def shape(self) -> tuple[tuple[int, bool], ...]:
        """Equal for two pools that can serve exactly the same requests."""
        return tuple(sorted((address.free, address.in_use) for address in self._addresses.values()))

    def _has(self, ports: Sequence[Allocation]) -> bool:
        return all(
            ip in self._addresses and self._addresses[ip].allocation_ids.get(port) == allocation_id
            for allocation_id, ip, port in ports
        )

    def _by_address(
        self, ports: Sequence[Allocation], dedicated_ip: str | None
    ) -> Iterator[tuple[Address, int, bool]]:
        """Each IP that a claim touches, its ports there, and whether it has that IP to itself.

        Roost picks ports on one IP, but a caller of the gateway may name them on several.
        """
        by_ip = {dedicated_ip: 0} if dedicated_ip else {}
        for _, ip, port in ports:
            by_ip[ip] = by_ip.get(ip, 0) | 1 << port
        for ip, bits in by_ip.items():
            if address := self._addresses.get(ip):
                yield address, bits, ip == dedicated_ip

    def _with(self, changed: Iterable[Address]) -> "PortPool":
        return PortPool((self._addresses | {address.ip: address for address in changed}).values())


def _rank(address: Address, first: str | None) -> tuple[bool, ...]:
    """Many players have no IPv6. IPs in use come early, which leaves whole ones to dedicate."""
    kind = kind_of(address.ip)
    return address.ip != first, kind.is_ipv6, not address.in_use, kind.is_private


def _choose(request: PortRequest, free: int, kept: Sequence[int]) -> Sequence[int] | None:
    if not free or (request.count > 1 and free.bit_count() < request.count):
        return None
    if request.adjacent:
        return _run(request, free, kept)
    if request.per_range:
        return _one_from_each(request, free, kept)
    chosen = [port for port in dict.fromkeys(kept) if free >> port & 1][: request.count]
    left = _without(free, bits_of(chosen)) if chosen else free
    for span in request.ranges or (ANY_PORT,):
        if len(chosen) == request.count:
            break
        within = left & span.bits
        chosen += sorted(islice(_in_turn(request, within), request.count - len(chosen)))
        left ^= within  # The next range is reached only if all of these were taken.
    return chosen


def _in_turn(request: PortRequest, ports: int) -> Iterator[int]:
    """A server with an IP to itself is in nobody's way, and wants the game's usual port."""
    return ports_in(ports) if request.dedicated_ip else _highest_first(ports)


def run_starts(request: PortRequest, free: int) -> int:
    """The ports at which a run of adjacent ones could begin."""
    starts, length = free & request.acceptable, 1
    while length < request.count:  # Two runs that touch or overlap make a longer one.
        step = min(length, request.count - length)
        starts &= starts >> step
        length += step
    if starts and request.per_range:
        first = max(span.first - offset for offset, span in enumerate(request.ranges))
        last = min(span.last - offset for offset, span in enumerate(request.ranges))
        starts &= PortRange(first, last).bits if first <= last else 0
    return starts


def _run(request: PortRequest, free: int, kept: Sequence[int]) -> range | None:
    if not (starts := run_starts(request, free)):
        return None
    around = starts & PortRange(max(1, kept[0] - request.count + 1), kept[0]).bits if kept else 0
    first = next(_highest_first(around) if around else _in_turn(request, starts))
    return range(first, first + request.count)


def _one_from_each(request: PortRequest, free: int, kept: Sequence[int]) -> list[int] | None:
    """A kept port stays with its range, unless that leaves another range with none."""
    if not kept:
        return _serve_ranges(request, free, {})
    staying = {
        index: port
        for index, (port, span) in enumerate(zip(kept, request.ranges, strict=False))
        if span.first <= port <= span.last and free >> port & 1
    }
    return (
        _serve_ranges(request, free & bits_of(kept), staying)
        or _serve_ranges(request, free, staying)
        or _serve_ranges(request, free, {})
    )


def _serve_ranges(request: PortRequest, free: int, given: dict[int, int]) -> list[int] | None:
    """Ranges may overlap. Serving first the one that runs out first finds any answer there is.

    The free ports are spelt out as one digit each, from the highest down, where finding and taking
    one cost next to nothing. On the integer, each would copy the whole of it.
    """
    chosen = [0] * request.count
    if given:
        chosen = [given.get(index, 0) for index in range(request.count)]
        free = _without(free, bits_of(given.values()))
    top = free.bit_length() - 1
    digits = bytearray(f"{free >> next(ports_in(free), 0):b}", "ascii")
    find = digits.rfind if request.dedicated_ip else digits.find
    for index, first, last in _soonest_out(request.ranges, lowest_first=request.dedicated_ip):
        if not chosen[index]:
            if (
                first > top
                or (at := find(_FREE, top - last if top > last else 0, top - first + 1)) < 0
            ):
                return None
            chosen[index], digits[at] = top - at, 0
    return chosen


@lru_cache(maxsize=128)
def _soonest_out(
    ranges: tuple[PortRange, ...], *, lowest_first: bool
) -> Sequence[tuple[int, int, int]]:
    """Each range's index, first port and last port, in the order in which they would run out."""
    numbered = ((index, *span) for index, span in enumerate(ranges))
    return sorted(numbered, key=lambda each: each[2] if lowest_first else -each[1])


@lru_cache(maxsize=512)  # Not kept with each request: a set takes up to 8 KB.
def covered_by(ranges: tuple[PortRange, ...]) -> int:
    return union((1 << last + 1) - (1 << first) for first, last in ranges)


def bits_of(ports: Iterable[int]) -> int:
    """Set in bytes, since each shift and OR would copy the whole of a long number."""
    flags = bytearray(HIGHEST_PORT // 8 + 1)
    for port in ports:
        flags[port >> 3] |= 1 << (port & 7)
    return int.from_bytes(flags, "little")


def _without(bits: int, others: int) -> int:
    return bits ^ (bits & others)  # Negative numbers this long are slow.


def union(sets: Iterable[int]) -> int:
    union = 0
    for bits in sets:
        union |= bits
    return union


def ports_in(bits: int) -> Iterator[int]:
    """The ports in a set, lowest first."""
    while bits:
        rest = bits & bits - 1
        yield (bits ^ rest).bit_length() - 1
        bits = rest


def _highest_first(bits: int) -> Iterator[int]:
    while bits:
        yield (port := bits.bit_length() - 1)
        bits ^= 1 << port

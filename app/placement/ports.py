"""Which ports a node can give.

A set of ports is an integer with one bit for each port number, so a range is an AND, a run of
adjacent ports is a few shifts, and a node with thousands of ports costs no more than one with ten.

Nodes on one machine may list the same address. They are twins: each has its own allocations, but a
port that is assigned or held on one is taken on all.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

HIGHEST_PORT = 65535
_RANGE = re.compile(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?")


class Allocation(NamedTuple):
    id: int
    ip: str
    port: int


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
        return _covered_by((self,))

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
        return _covered_by(self.ranges or (ANY_PORT,))

    @property
    def takes_any(self) -> bool:
        """Whether counting a node's free ports is enough to tell that it can serve this."""
        return self.count == 0 or (self.count == 1 and not self.ranges and not self.dedicated_ip)

    def dedicated_ip_of(self, granted: Sequence[Allocation]) -> str | None:
        return granted[0].ip if self.dedicated_ip and granted else None

    def among(self, held: Sequence[Allocation]) -> tuple[Allocation, ...] | None:
        """Those of the ports already held that would satisfy this, if any do."""
        if self.count == 0:
            return ()
        by_port = {
            allocation.port: allocation for allocation in held if allocation.ip == held[0].ip
        }
        chosen = _choose(self, _bits(by_port) & self.acceptable, list(by_port))
        return tuple(by_port[port] for port in chosen) if chosen else None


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

    @classmethod
    def of(cls, ip: str, ports: Iterable[tuple[int, int, bool]]) -> "Address":
        """Build from (allocation id, port, assigned) triples."""
        ports = list(ports)
        assigned = _bits(port for _, port, taken in ports if taken)
        ids = {port: allocation_id for allocation_id, port, _ in ports}
        return cls(ip, ids, assigned, _without(_bits(ids), assigned))

    def shared_with(self, twin_ids: Iterable[int], assigned_there: Iterable[int]) -> "Address":
        assigned = self.assigned | _bits(assigned_there)
        unassigned = _without(self.unassigned, assigned)
        twins = dict.fromkeys(twin_ids, 0)
        return replace(self, assigned=assigned, unassigned=unassigned, twins=twins)

    @property
    def free(self) -> int:
        held = self.held | self.held_on_twins if self.twins else self.held
        return 0 if self.dedications else _without(self.unassigned, held)

    @property
    def in_use(self) -> bool:
        return bool(self.assigned or self.held or self.held_on_twins)

    def taken(self, held: int, dedications: int) -> "Address":
        stock = self.ip, self.allocation_ids, self.assigned, self.unassigned
        return Address(*stock, held, dedications, self.twins, self.held_on_twins)

    def held_on(self, twin_id: int, ports: int, alone: bool, step: int) -> "Address":
        """With a twin's hold counted (`step` 1) or let go (-1).

        Each twin is counted apart, since two may have held one port before they were twins.
        """
        if not self.twins or twin_id not in self.twins:
            return self
        held = self.twins[twin_id]
        twins = {**self.twins, twin_id: held | ports if step > 0 else _without(held, ports)}
        dedications, on_twins = self.dedications + step * alone, _union(twins.values())
        return replace(self, dedications=dedications, twins=twins, held_on_twins=on_twins)

    def can_give(self, ports: int, alone: bool) -> bool:
        """Whether a hold that has these ports, or the whole address, has them to itself."""
        taken = self.assigned | self.held_on_twins if self.twins else self.assigned
        return self.dedications <= alone and not (taken if alone else taken & ports)

    def allocations(self, ports: Iterable[int]) -> tuple[Allocation, ...]:
        return tuple(Allocation(self.allocation_ids[port], self.ip, port) for port in ports)


class PortPool:
    """A node's ports, by IP. Immutable: holding and releasing return a new pool."""

    __slots__ = ("_addresses", "free_count")

    def __init__(self, addresses: Iterable[Address] = ()) -> None:
        self._addresses = {address.ip: address for address in addresses}
        self.free_count = sum(address.free.bit_count() for address in self._addresses.values())

    @property
    def count(self) -> int:
        return sum(len(address.allocation_ids) for address in self._addresses.values())

    @property
    def twin_ids(self) -> set[int]:
        return {twin for address in self._addresses.values() for twin in address.twins or ()}

    def pick(
        self, request: PortRequest, keep: Sequence[Allocation] = ()
    ) -> tuple[Allocation, ...] | None:
        """The best ports for the request, or None. Those in `keep` are taken first if they suit."""
        if request.count == 0:
            return ()
        for address in self.by_preference(keep[0].ip if keep else None):
            if request.dedicated_ip and address.in_use:
                continue
            kept = [allocation.port for allocation in keep if allocation.ip == address.ip]
            if ports := _choose(request, address.free & request.acceptable, kept):
                return address.allocations(ports)
        return None

    def by_preference(self, first: str | None = None) -> list[Address]:
        """IPs in use come early, which leaves whole ones for those who want one to themselves."""
        return sorted(
            self._addresses.values(), key=lambda each: (each.ip != first, not each.in_use)
        )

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

    def held_on(
        self, twin_id: int, ports: Sequence[Allocation], dedicated_ip: str | None, step: int
    ) -> "PortPool":
        """With a hold on a twin counted (`step` 1) or let go (-1)."""
        return self._with(
            address.held_on(twin_id, bits, alone, step)
            for address, bits, alone in self._by_address(ports, dedicated_ip)
        )

    def offers(self, ports: Sequence[Allocation]) -> bool:
        """Whether these very ports are free."""
        shares = self._by_address(ports, None)
        return self._has(ports) and all(address.free & bits == bits for address, bits, _ in shares)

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


def count_free(pools: Mapping[int, PortPool]) -> int:
    """The free ports of these nodes, by id. One that twins share counts once."""
    free: dict[tuple[str, int], int] = {}
    for node_id, pool in pools.items():
        for address in pool.by_preference():
            key = address.ip, min([node_id, *(address.twins or ())])
            free[key] = free.get(key, 0) | address.free
    return sum(ports.bit_count() for ports in free.values())


def _choose(request: PortRequest, free: int, kept: Sequence[int]) -> Sequence[int] | None:
    if not free or (request.count > 1 and free.bit_count() < request.count):
        return None
    if request.adjacent:
        return _run(request, free, kept)
    if request.per_range:
        return _one_from_each(request, free & _bits(kept)) or _one_from_each(request, free)
    still_free = (port for port in kept if free >> port & 1)
    spans = request.ranges or (ANY_PORT,)
    in_listed_order = (port for span in spans for port in ports_in(free & span.bits))
    return list(islice(_distinct(chain(still_free, in_listed_order)), request.count))


def run_starts(request: PortRequest, free: int) -> int:
    """The ports at which a run of adjacent ones could begin."""
    starts = free
    for offset in range(request.count):
        allowed = request.ranges[offset].bits if request.per_range else request.acceptable
        starts &= (free & allowed) >> offset
    return starts


def _run(request: PortRequest, free: int, kept: Sequence[int]) -> range | None:
    if not (starts := run_starts(request, free)):
        return None
    first = kept[0] if kept and starts >> kept[0] & 1 else next(ports_in(starts))
    return range(first, first + request.count)


def _one_from_each(request: PortRequest, free: int) -> list[int] | None:
    """Ranges may overlap. Serving the one that ends first finds an answer whenever there is one."""
    chosen = {}
    for index in sorted(range(request.count), key=lambda index: request.ranges[index].last):
        port = next(ports_in(free & request.ranges[index].bits), None)
        if port is None:
            return None
        chosen[index] = port
        free ^= 1 << port
    return [chosen[index] for index in range(request.count)]


def _distinct(ports: Iterable[int]) -> Iterator[int]:
    seen = set()
    for port in ports:
        if port not in seen:
            seen.add(port)
            yield port


@lru_cache(maxsize=512)  # Not kept with each request: a set takes up to 8 KB.
def _covered_by(ranges: tuple[PortRange, ...]) -> int:
    return _union((1 << last + 1) - (1 << first) for first, last in ranges)


def _bits(ports: Iterable[int]) -> int:
    """Set in bytes, since each shift and OR would copy the whole of a long number."""
    flags = bytearray(HIGHEST_PORT // 8 + 1)
    for port in ports:
        flags[port >> 3] |= 1 << (port & 7)
    return int.from_bytes(flags, "little")


def _without(bits: int, others: int) -> int:
    return bits ^ (bits & others)  # Negative numbers this long are slow.


def _union(sets: Iterable[int]) -> int:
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

"""Serving several requests from one node's ports, where taking them in turn would strand one."""

from collections.abc import Callable, Sequence

from app.placement.ports import Address, Allocation, PortPool, PortRequest, ports_in, run_starts

Spend = Callable[[int], None]  # counts work, and raises once there has been too much
Share = dict[int, Sequence[int]]  # each request's port numbers, by its index


def share_ports(
    pool: PortPool, requests: Sequence[PortRequest], spend: Spend
) -> list[tuple[Allocation, ...]] | None:
    """Ports for every request, whenever there is a way."""
    wanting = [index for index, request in enumerate(requests) if request.count]
    addresses = pool.by_preference()
    shares: dict[str, Share] = {address.ip: {} for address in addresses}

    def assign(depth: int) -> bool:
        if depth == len(wanting):
            return True
        tried = set()
        for address in addresses:
            spend(1)
            before = shares[address.ip]
            likeness = address.free, address.in_use, tuple(before)
            if likeness in tried:
                continue
            tried.add(likeness)
            sharing = {index: requests[index] for index in (*before, wanting[depth])}
            if share := _share_address(address, sharing, spend):
                shares[address.ip] = share
                if assign(depth + 1):
                    return True
                shares[address.ip] = before
        return False

    if sum(request.count for request in requests) > pool.free_count or not assign(0):
        return None
    granted = {
        index: address.allocations(ports)
        for address in addresses
        for index, ports in shares[address.ip].items()
    }
    return [granted.get(index, ()) for index in range(len(requests))]


def _share_address(
    address: Address, requests: dict[int, PortRequest], spend: Spend
) -> Share | None:
    if any(request.dedicated_ip for request in requests.values()) and (
        address.in_use or len(requests) > 1
    ):
        return None
    if sum(request.count for request in requests.values()) > address.free.bit_count():
        return None
    runs = [index for index, request in requests.items() if request.adjacent and request.count > 1]
    loose = {index: request for index, request in requests.items() if index not in runs}

    def lay(depth: int, free: int) -> Share | None:
        """Try each start for each run of adjacent ports, then match the rest."""
        if depth == len(runs):
            return _match(free, loose, spend)
        request = requests[runs[depth]]
        for first in ports_in(run_starts(request, free)):
            spend(request.count)
            run = (1 << first + request.count) - (1 << first)
            if (share := lay(depth + 1, free & ~run)) is not None:
                return {**share, runs[depth]: range(first, first + request.count)}
        return None

    return lay(0, address.free)


def _match(free: int, requests: dict[int, PortRequest], spend: Spend) -> Share | None:
    """Bipartite matching of wanted ports to free ones, by shortest augmenting paths."""
    slots: list[tuple[int, int]] = []
    for index, request in requests.items():
        if request.per_range:
            slots += [(index, free & span.bits) for span in request.ranges]
        else:
            slots += [(index, free & request.acceptable)] * request.count
    port_of: dict[int, int] = {}
    slot_of: dict[int, int] = {}
    for newcomer in range(len(slots)):
        displaced_by, queue, unseen = {}, [newcomer], ~free
        for slot in queue:
            spend(1)
            if (port := next(ports_in(slots[slot][1] & free), None)) is not None:
                break
            for taken in ports_in(slots[slot][1] & unseen):
                unseen ^= 1 << taken
                displaced_by[slot_of[taken]] = slot
                queue.append(slot_of[taken])
        else:
            return None
        free ^= 1 << port
        while slot != newcomer:  # Each slot on the path hands its port to the one before it.
            slot_of[port], port_of[slot], port = slot, port, port_of[slot]
            slot = displaced_by[slot]
        slot_of[port], port_of[slot] = slot, port
    share: dict[int, list[int]] = {index: [] for index in requests}
    for slot, (index, _) in enumerate(slots):
        share[index].append(port_of[slot])
    return dict(share)

"""The room that a move plan holds, worked out from its moves alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.soak.ledger.room import NEVER, NOTHING, Amounts, Room, Span, Stay, total
from benchmarks.soak.ledger.rules import Member


class Move(NamedTuple):
    server_id: int
    size: Amounts  # with no ports
    from_node_id: int
    from_port_ids: frozenset[int]
    to_node_id: int
    to_port_ids: Sequence[int]
    member: Member | None = None


class HeldRoom:
    """On each node, the most that the rest of a plan ever adds to it.

    Once its moves are made, the plan's goal wants `wanted` on the node `host_id`.
    """

    def __init__(
        self, room: Room, plan_id: str, moves: Sequence[Move], host_id: int, wanted: Amounts
    ) -> None:
        self.moves = list(moves)  # that are still to be made
        self._room, self._plan_id, self._host_id, self._wanted = room, plan_id, host_id, wanted
        self._stays: list[Stay] = []

    def begin(self, span: Span) -> None:
        self._stays = [self._room.add(stay) for stay in self._needed(span)]
        bound = {move.member: move.to_node_id for move in self.moves if move.member}
        self._room.planned(bound, self._plan_id, span)

    def pass_first_move(self, at: float) -> list[Stay]:
        """The room that its server left is the plan's at once, if a later step needs it.

        Returns the stays that may last until Roost has seen the move.
        """
        ended = self._stays
        self.end(Span(at, NEVER))
        del self.moves[0]
        self._stays = [self._room.add(stay) for stay in self._needed(Span(at, at))]
        if not self.moves:  # Roost lets the goal's room go when it sees this.
            self.end(Span(at, NEVER))
        return ended

    def forget_ports(self) -> None:
        """A move whose transfer has failed keeps its room, but may be given other ports."""
        for stay in self._stays:
            stay.port_ids -= frozenset(self.moves[0].to_port_ids)

    def end(self, during: Span) -> None:
        for stay in self._stays:
            stay.end(during)

    def _needed(self, since: Span) -> Iterator[Stay]:
        added: dict[int, Amounts] = defaultdict(Amounts)
        peaks: dict[int, Amounts] = defaultdict(Amounts)
        port_ids: dict[int, set[int]] = defaultdict(set)

        def add(node_id: int, amounts: Amounts) -> None:
            added[node_id] = total([added[node_id], amounts])
            peaks[node_id] = Amounts(*map(max, peaks[node_id], added[node_id]))

        for move in self.moves:
            add(move.to_node_id, move.size)
            add(move.from_node_id, Amounts(*(-amount for amount in move.size)))
            port_ids[move.to_node_id].update(move.to_port_ids)
        add(self._host_id, self._wanted)
        for node_id, peak in peaks.items():
            ports = frozenset(port_ids[node_id]).difference(*(m.from_port_ids for m in self.moves))
            if (amounts := peak._replace(ports=len(ports))) != NOTHING:
                stay = Stay(node_id, amounts, since.start, sure_from=since.end, port_ids=ports)
                stay.owner = self._plan_id
                yield stay

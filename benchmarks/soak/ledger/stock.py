"""The shop's plans, and whether their stock is what the room allows."""

from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.messages import Document, Reply
from benchmarks.soak.ledger.room import Amounts, Room, Span, taken_by

PLANS = {
    "wood": Amounts(memory=512, cpu=25, disk=4096, ports=1),
    "stone": Amounts(memory=1024, cpu=50, disk=10240, ports=2),
    "iron": Amounts(memory=2048, cpu=100, disk=20480, ports=1),
    "gold": Amounts(memory=4096, cpu=200, disk=40960, ports=3),
}
MOST_REMAINING = 100


def terms_of(plan: str) -> Document:
    """What a plan supplies to a hold."""
    amounts = PLANS[plan]
    return amounts._asdict() | {"ports": {"count": amounts.ports}}


class Stock:
    def __init__(self, room: Room, findings: Findings) -> None:
        self._room, self._findings = room, findings

    def shown(self, location: str, reply: Reply) -> None:
        items, span = reply.document["items"], reply.span
        listed = sorted((item["plan"], item["location_id"]) for item in items)
        is_whole = listed == sorted((plan, location) for plan in PLANS)
        if self._findings.check(Promise.STOCK, is_whole, f"the stock of {location} had {listed}"):
            self._room.file(span, lambda: self._judge(location, items, span))

    def _judge(self, location: str, items: list[Document], span: Span) -> None:
        """No more is offered than fits beside the sure stays, nor less than beside them all."""
        room, node_ids = self._room, self._room.nodes_in(location)
        most_free = [room.nodes[n].limit.beyond(taken_by(room.sure(n, span))) for n in node_ids]
        least_free = [room.surely_left(node_id, span) for node_id in node_ids]
        for item in items:
            plan, remaining = item["plan"], item["remaining"]
            least, most = _how_many(PLANS[plan], least_free), _how_many(PLANS[plan], most_free)
            self._findings.check(
                Promise.STOCK,
                least <= remaining <= most and item["fits"] == (remaining > 0),
                f"{location} offered {item}, with room for {least} to {most}",
            )


def _how_many(wanted: Amounts, free: list[Amounts]) -> int:
    on_each = (min(has // needs for has, needs in zip(node, wanted, strict=True)) for node in free)
    return min(sum(on_each), MOST_REMAINING)

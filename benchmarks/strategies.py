"""Replay seeded orders and cancellations under each strategy, and print a Markdown table.

    python -m benchmarks.strategies [--seeds N] [--orders N] [--demand PERCENT ...]

It needs no panel and no database. docs/strategies.md has the method and the figures.
"""

import argparse
import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean

from app.placement.choice import place
from app.placement.filtering import FilterResult
from app.placement.fleet import Fleet
from app.placement.node import MirroredNode, Node, Usage
from app.placement.policy import Policy
from app.placement.ports import Address, PortPool
from app.placement.request import PlacementRequest
from app.placement.sizes import NOTHING, Limits, Size
from app.policy.plugins import strategy_for

GIB = 1024
NODE_GIB = (64,) * 8 + (128,) * 4
PORTS_PER_NODE = 100
NODE_DISK_PER_MEMORY = 12
PLAN_DISK_PER_MEMORY = (5, 10, 15)
PLAN_SHARES = {2: 30, 4: 30, 8: 22, 16: 12, 32: 6}  # GiB of memory: percent of the orders
LARGE_GIB = 16
WARM_UP = 3.0  # mean lifetimes, in which the empty fleet fills and nothing is counted

STRATEGIES = ("headroom", "pack", "panel")
DEMANDS = (50, 70, 85, 100)
SEEDS = 10
ORDERS = 1000
HEADINGS = (
    "Demand",
    "Strategy",
    "Servers sold",
    "Large plans refused",
    "Memory sold",
    "Fullest node",
    "Empty nodes",
)


@dataclass(frozen=True)
class Order:
    placed_at: float
    cancelled_at: float
    size: Size

    @property
    def counts(self) -> bool:
        return self.placed_at >= WARM_UP


@dataclass(frozen=True)
class Outcome:
    sold: int
    large_refused: int
    memory_sold: float  # percent of what was ordered
    fullest: float  # percent of its memory, averaged over the orders
    empty: float


def stream(seed: int, demand: int, count: int) -> Iterator[Order]:
    """Orders that would keep `demand` percent of the memory in use if none were refused."""
    random = Random(seed)
    plans, shares = list(PLAN_SHARES), list(PLAN_SHARES.values())
    rate = sum(NODE_GIB) * demand / 100 / fmean(plans, shares)
    now = 0.0
    while count:
        now += random.expovariate(rate)
        memory = random.choices(plans, shares)[0] * GIB
        size = Size(memory=memory, disk=memory * random.choice(PLAN_DISK_PER_MEMORY))
        order = Order(now, now + random.expovariate(1), size)
        count -= order.counts
        yield order


def empty_fleet(strategy: str) -> Fleet:
    scorer = "headroom" if strategy == "panel" else strategy
    policy = Policy.model_validate({"placement": {"scorers": {scorer: 1}}})
    nodes = []
    for node_id, gib in enumerate(NODE_GIB, 1):
        ports = ((node_id * 1000 + n, 25565 + n, False) for n in range(PORTS_PER_NODE))
        machine = MirroredNode(
            id=node_id,
            name=f"node-{node_id}",
            fqdn=f"node{node_id}.example.com",
            public=True,
            maintenance_mode=False,
            size=Limits(memory=gib * GIB, disk=gib * GIB * NODE_DISK_PER_MEMORY),
            overallocate=NOTHING,
            ports=PortPool([Address.of(f"192.0.2.{node_id}", ports)]),
        )
        nodes.append(Node.of(machine, policy.defaults))
    return Fleet(nodes, strategy_for(policy, "1", "eu"))


def as_the_panel_would(survey: FilterResult, random: Random) -> int:
    """It draws one free allocation, so a node's chance follows its number of free ports."""
    free_ports = survey.fleet.free_ports * survey.eligible
    return random.choices(survey.fleet.nodes, free_ports.tolist())[0].id


def replay(strategy: str, orders: Sequence[Order], random: Random) -> Outcome:
    fleet = empty_fleet(strategy)
    nodes = {node.id: node for node in fleet}
    running: list[tuple[float, int, Usage]] = []
    sold: list[Size] = []
    refused: list[Size] = []
    fullest, empty = [], []
    for order in orders:
        while running and running[0][0] <= order.placed_at:
            _, node_id, claim = heapq.heappop(running)
            nodes[node_id] = nodes[node_id].releasing(claim)
            fleet = fleet.replacing(nodes[node_id])
        survey = FilterResult(fleet, PlacementRequest(order.size))
        if survey.fits:
            drawn = as_the_panel_would(survey, random) if strategy == "panel" else None
            placement = place(survey, prefer=drawn)
            node = nodes[placement.node_id]
            claim = node.usage(survey.request, placement.allocations)
            nodes[node.id] = node.holding(claim)
            fleet = fleet.replacing(nodes[node.id])
            heapq.heappush(running, (order.cancelled_at, node.id, claim))
        if order.counts:
            (sold if survey.fits else refused).append(order.size)
            used = [node.reserved.memory / (node.limit.memory or 1) for node in fleet]
            fullest.append(100 * max(used))
            empty.append(used.count(0))
    return Outcome(
        sold=len(sold),
        large_refused=sum(size.memory >= LARGE_GIB * GIB for size in refused),
        memory_sold=100 * sum(s.memory for s in sold) / sum(s.memory for s in sold + refused),
        fullest=fmean(fullest),
        empty=fmean(empty),
    )


def row(demand: int, strategy: str, seeds: int = SEEDS, orders: int = ORDERS) -> str:
    """Means over the seeds, with the lowest and the highest in brackets."""
    runs = [
        replay(strategy, list(stream(seed, demand, orders)), Random(f"panel {seed}"))
        for seed in range(seeds)
    ]

    def spread(counts: list[int]) -> str:
        return f"{fmean(counts):.1f} ({min(counts)} to {max(counts)})"

    return line(
        f"{demand}%",
        strategy,
        spread([run.sold for run in runs]),
        spread([run.large_refused for run in runs]),
        f"{fmean(run.memory_sold for run in runs):.1f}%",
        f"{fmean(run.fullest for run in runs):.0f}%",
        f"{fmean(run.empty for run in runs):.1f}",
    )


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Compare placement strategies.")
    parser.add_argument("--seeds", type=positive, default=SEEDS)
    parser.add_argument("--orders", type=positive, default=ORDERS, help="counted, for each seed")
    parser.add_argument("--demand", type=positive, nargs="+", default=DEMANDS, metavar="PERCENT")
    options = parser.parse_args(arguments)
    print(line(*HEADINGS))
    print("|---" * len(HEADINGS) + "|")
    for demand in options.demand:
        for strategy in STRATEGIES:
            print(row(demand, strategy, options.seeds, options.orders), flush=True)


if __name__ == "__main__":
    main()

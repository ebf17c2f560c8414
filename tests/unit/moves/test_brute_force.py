"""On small fleets the planner agrees with a search of every order of every move.

The search shares no code with the planner. It knows sizes, `max_servers`, room kept for upgrades,
labels, strict rules, and ports that must lie on one IP or have one to themselves.
"""

import os
from collections import Counter
from itertools import product
from random import Random

import pytest

from app.errors import NoCapacity
from app.placement.rules import Rule, RuleKind
from tests.support.layouts import Box, Scene, Server

FLEETS = int(os.environ.get("SMALL_FLEETS", "100"))  # Set it higher for a longer sweep.
BATCHES = 2


def draw(random):
    boxes, servers = [], []
    for node in range(1, random.choice([3, 3, 4]) + 1):
        ports, here = {}, []
        for _ in range(random.choice([1, 2, 2, 3])):
            dedicated = random.random() < 0.08
            ip = f"10.{node}.0.{len(servers) + len(here) + 2 if dedicated else 1}"
            first = len(ports.setdefault(ip, []))
            own = [(ip, 100 + first + n) for n in range(random.choice([1, 1, 1, 2]))]
            ports[ip] += [port for _, port in own]
            labels = frozenset(["ssd"] if random.random() < 0.1 else [])
            sizes = random.randint(1, 6), random.randint(1, 3), random.randint(1, 9)
            here.append(Server(node, *sizes, tuple(own), labels, dedicated))
        shared = ports.setdefault(f"10.{node}.0.1", [])
        shared += range(200, 200 + random.choice([0, 1, 2, 4, 6, 6]))
        if random.random() < 0.4:
            ports[f"10.{node}.1.1"] = [100, 101][: random.randint(1, 2)]
        policy = {"labels": ["ssd"]} if random.random() < 0.7 else {}
        if random.random() < 0.15:
            policy["max_servers"] = len(here) + random.randint(0, 1)
        if random.random() < 0.15:
            policy["keep_for_upgrades"] = {"memory": random.randint(1, 3)}
        memory = max(1, sum(s.memory for s in here) + random.choice([-1, 1, 2, 3, 4, 5, 6, 7]))
        cpu = sum(s.cpu for s in here) + random.randint(1, 8)
        boxes.append(Box(memory, cpu, None, {ip: p for ip, p in ports.items() if p}, policy))
        servers += here
    return boxes, servers, draw_rules(random, len(boxes), servers)


def draw_rules(random, nodes, servers):
    numbers, rules = range(1, len(servers) + 1), []
    one, other = random.sample(numbers, 2)
    together = servers[one - 1].node == servers[other - 1].node
    if together:
        rules.append(Rule("with", RuleKind.TOGETHER, frozenset([f"s{one}", f"s{other}"])))
    rest = [f"s{n}" for n in numbers if not together or n not in (one, other)]
    if len(rest) > 2 and random.random() < 0.4:
        members = frozenset(random.sample(rest, random.randint(2, 3)))
        rules.append(Rule("apart", RuleKind.SEPARATE, members))
    if rest and random.random() < 0.3:
        allowed = dict.fromkeys(random.sample(range(1, nodes + 1), 2), 0)
        rules.append(Rule("on", RuleKind.NODE, frozenset([random.choice(rest)]), allowed))
    return rules


class World:
    """A state is each server's (node, ip)."""

    def __init__(self, boxes, servers, rules):
        self.boxes, self.servers, self.rules = dict(enumerate(boxes, 1)), servers, rules
        self.start = tuple((server.node, server.ports[0][0]) for server in servers)

    def on(self, state, node, ip=None):
        places = zip(self.servers, state, strict=True)
        return [server for server, at in places if at[0] == node and ip in (None, at[1])]

    def has_room(self, state, node, memory, cpu, *, for_upgrade=False):
        box, there = self.boxes[node], self.on(state, node)
        kept = 0 if for_upgrade else box.policy.get("keep_for_upgrades", {}).get("memory", 0)
        fits = not memory or memory + kept + sum(s.memory for s in there) <= box.memory
        return fits and (not cpu or cpu + sum(s.cpu for s in there) <= box.cpu)

    def takes(self, state, server, node, ip, name=None):
        box, sharing = self.boxes[node], self.on(state, node, ip)
        neighbours = {f"s{n}" for n, (at, _) in enumerate(state, 1) if at == node}
        mine = [rule for rule in self.rules if name in rule.members]
        return (
            self.has_room(state, node, server.memory, server.cpu)
            and len(neighbours) < box.policy.get("max_servers", 99)
            and server.labels <= set(box.policy.get("labels", ()))
            and sum(len(s.ports) for s in (server, *sharing)) <= len(box.ports[ip])
            and not (sharing and any(s.dedicated for s in (server, *sharing)))
            and not any(r.kind == "separate" and r.members & neighbours for r in mine)
            and not any(r.kind == "node" and node not in r.nodes for r in mine)
        )

    def places(self, closed=None):
        return [(n, ip) for n, box in self.boxes.items() if n != closed for ip in box.ports]

    def is_whole(self, state):
        groups = (rule.members for rule in self.rules if rule.kind == "together")
        return all(len({state[int(name[1:]) - 1][0] for name in each}) == 1 for each in groups)

    def moved(self, state, index, place):
        server = self.servers[index]
        assert state[index] == self.start[index]
        if place[0] != server.node and self.takes(state, server, *place, f"s{index + 1}"):
            return (*state[:index], place, *state[index + 1 :])
        return None

    def best(self, is_met, closed):
        """The fewest moves and the least disk, or None."""
        states, count = {self.start}, 0
        while states:
            if met := [state for state in states if is_met(state) and self.is_whole(state)]:
                return count, min(map(self.disk, met))
            states = {
                self.moved(state, index, place)
                for state, place in product(states, self.places(closed))
                for index in range(len(state))
                if state[index] == self.start[index]
            } - {None}
            count += 1
        return None

    def disk(self, state):
        places = zip(self.servers, state, self.start, strict=True)
        return sum(server.disk for server, now, then in places if now != then)


def pose(random, world, scene):
    """A goal, as a call of the planner, a test of a state, and the node that it closes."""
    kind = random.choice(["empty", "room", "upgrade"])
    if kind == "empty":
        node = random.choice(list(world.boxes))
        return lambda: scene.empty(node), lambda state: not world.on(state, node), node
    if kind == "room":
        order = Server(0, random.randint(5, 11), random.randint(1, 3), ports=(None,))
        return (
            lambda: scene.make_room(order.memory, order.cpu),
            lambda state: any(world.takes(state, order, *place) for place in world.places()),
            None,
        )
    index, more = random.randrange(len(world.servers)), random.randint(3, 8)
    server = world.servers[index]
    return (
        lambda: scene.upgrade(index + 1, server.memory + more, server.cpu, server.disk),
        lambda state: world.has_room(state, state[index][0], more, 0, for_upgrade=True),
        None,
    )


@pytest.mark.parametrize("batch", range(BATCHES))
def test_the_planner_finds_the_fewest_moves_and_the_least_disk(batch):
    seen = Counter()
    for seed in range(batch, FLEETS, BATCHES):
        random = Random(seed)
        drawn = draw(random)
        world, scene = World(*drawn), Scene(*drawn)
        solve, is_met, closed = pose(random, world, scene)
        expected = world.best(is_met, closed)
        seen[expected and min(expected[0], 2)] += 1
        try:
            solution = solve()
        except NoCapacity:
            assert expected is None, seed
            continue
        state, taken = world.start, {port for mover in scene.movers for port in mover.allocations}
        for mover, node_id, ports in solution.steps:
            assert len(set(ports)) == len(mover.allocations), seed
            assert taken.isdisjoint(ports), seed
            taken = taken.union(ports).difference(mover.allocations)
            [ip] = {port.ip for port in ports}
            state = world.moved(state, mover.id - 1, (node_id, ip))
            assert state, seed
        assert is_met(state), seed
        assert world.is_whole(state), seed
        assert (len(solution.steps), world.disk(state)) == expected, seed
    assert {None, 1, 2} <= seen.keys()

"""Plans beside sales, the line, transfers and deletions, in a random order.

After each step, what Roost reports is compared with what the panel and the buyers know. Staff here
make only the moves that a plan calls ready, in any order, and their transfers may fail or take
other ports. So no node may ever pass its limit, and no plan may ever be stuck.
"""

from collections import Counter
from random import Random

import pytest

from tests.support import seams
from tests.support.client import ok
from tests.support.moves import PLANS, begin, cancel, room, try_plan

GIB = 1024
LIMIT = 10 * GIB
STEPS = 45


class Story:
    def __init__(self, panel, start, seed):
        self.panel, self.random, self.seen = panel, Random(seed), Counter()
        self.nodes = [panel.add_node(memory=LIMIT, ports=12) for _ in range(4)]
        for node in self.nodes:
            for _ in range(3):
                panel.add_server(node, memory=self.random.choice([1, 2, 3]) * GIB)
        self.api = start()
        self.holds, self.plans = [], []

    def run(self):
        actions = [self.plan] * 3 + [self.begin, self.end] * 4 + [self.sell] * 3
        actions += [self.join_the_line, self.build, self.refund, self.delete, self.give_up]
        for _ in range(STEPS):
            self.random.choice(actions)()
            self.check()

    def pick(self, choices):
        return self.random.sample(list(choices), min(1, len(choices)))

    def plan(self):
        server = self.random.choice(list(self.panel.servers.values()))
        largest = max(node["available"]["memory"] for node in self.api.nodes())
        goals = [
            {"empty_node": server.node_id},
            {"make_room": room(largest + self.random.choice([1, 2]) * GIB)},
            {"upgrade": {"server_id": server.id, "memory": server.memory + largest + GIB}},
        ]
        answer = try_plan(self.api, **self.random.choice(goals))
        assert answer.status_code in (201, 409), answer.text

    def begin(self):
        moves = [move for plan in self.plans for move in plan["moves"]]
        for move in self.pick([move for move in moves if move["status"] == "ready"]):
            assert all(
                self.panel.allocations[p["id"]].server_id is None for p in move["allocations"]
            )
            held = {port["id"] for each in self.holds + moves for port in each["allocations"]}
            ports = self.panel.allocations_on(self.panel.nodes[move["to_node_id"]])
            others = [port for port in ports if port.server_id is None and port.id not in held]
            if len(others) > 2 and self.random.random() < 0.3:
                move = move | {"allocations": [{"id": others[1].id}]}
            begin(self.panel, move)
            self.api.sync()

    def end(self):
        for server in self.pick([each for each in self.panel.servers.values() if each.transfer]):
            fails = self.random.random() < 0.25
            (self.panel.fail_transfer if fails else self.panel.finish_transfer)(server)
            self.seen["transfers"] += 1
            self.api.sync()

    def sell(self):
        """Promise 2: what is shown as available is sold, and no more."""
        largest = max(
            (n["available"]["memory"] for n in self.api.nodes() if n["sellable"]), default=0
        )
        assert self.api.reserve(memory=largest + 1).status_code == 409
        if largest:
            self.api.paid_hold(str(self.random.random()), memory=min(largest, 2 * GIB))

    def join_the_line(self):
        self.api.reserve(memory=3 * GIB, wait_seconds=600, external_id=str(self.random.random()))

    def build(self):
        for hold in self.pick(self.holds):
            node, ports = self.panel.nodes[hold["node_id"]], [hold["allocations"][0]["id"]]
            self.panel.add_server(
                node, hold["memory"], external_id=hold["external_id"], allocations=ports
            )
            self.api.sync()

    def refund(self):
        for hold in self.pick(self.holds):
            ok(self.api.cancel(hold))

    def delete(self):
        self.panel.delete_server(self.random.choice(list(self.panel.servers.values())))
        self.api.sync()

    def give_up(self):
        for plan in self.pick(self.plans):
            cancel(self.api, plan)

    def check(self):
        panel = self.panel
        self.holds = [h for h in self.api.reservations() if h["status"] in ("pending", "confirmed")]
        self.plans = ok(self.api.admin.get(PLANS, params={"status": "open"}))["items"]
        self.seen["open plans"] += len(self.plans)
        assert not any(plan["stuck"] for plan in self.plans), "a plan's room was taken"
        assert not any(hold["at_risk"] for hold in self.holds)
        moves = [m for p in self.plans for m in p["moves"] if m["status"] in ("waiting", "ready")]
        ports = [port["id"] for each in self.holds + moves for port in each["allocations"]]
        assert len(ports) == len(set(ports))
        for shown in self.api.nodes():
            node_id, reserved = shown["node_id"], shown["reserved"]["memory"]
            there = sum(server.memory for server in panel.servers_on(panel.nodes[node_id]))
            moving = (
                s for s in panel.servers.values() if s.transfer and s.transfer.node_id == node_id
            )
            sure = sum(s.memory for s in moving) + sum(
                h["memory"] for h in self.holds if h["node_id"] == node_id
            )
            planned = sum(move["memory"] for move in moves if move["to_node_id"] == node_id)
            made = sum(room_of(plan) for plan in self.plans if plan["node_id"] == node_id)
            assert there + reserved <= LIMIT, "promise 1"
            assert shown["allocated"]["memory"] == there, "promise 3"
            assert sure <= reserved, "promise 3: something is not counted"
            assert reserved <= sure + planned + made, "promises 2 and 3: something counts twice"


def room_of(plan):
    goal = plan["goal"]
    return (goal.get("make_room") or goal.get("upgrade") or {"memory": 0})["memory"]


@pytest.mark.parametrize("seed", range(2))
def test_the_promises_hold_beside_move_plans(panel, start, seed):
    story = Story(panel, start, seed)
    story.run()
    assert story.seen["transfers"] > 0 < story.seen["open plans"]


def test_the_story_catches_a_plan_that_holds_nothing(panel, start, monkeypatch):
    seams.remove_room_of_moves(monkeypatch)
    with pytest.raises(AssertionError, match=r"room was taken|promise 1"):
        Story(panel, start, seed=0).run()

"""Seeded fleets, policies, rules and orders, judged by what is promised of any of them."""

from collections import Counter
from contextlib import suppress
from itertools import combinations
from random import Random

import pytest

from app.errors import NoCapacity
from app.placement.cart import RuleContext, place_cart
from app.placement.conflicts import conflicts
from app.placement.explanation import Explanation, explain_nodes
from app.placement.filtering import FilterResult
from app.placement.rules import RuleBook
from app.placement.scorers import BUILT_IN
from app.placement.sizes import RESOURCES
from tests.integration.policy.calls import choice, report_load
from tests.support.fleets import chosen, fleet, health, machine, rule_from, want

NODES = (1, 2, 3, 4)
MEMBERS = "abcdefghij"


def some_policy(random):
    def node_keys():
        keys = {
            "priority": random.randint(0, 1),
            "weight": random.randint(-100, 100),
            "cost": random.randint(0, 3),
            "labels": ["fast"],
            "max_servers": random.randint(1, 4),
            "reserve": {"memory": 2000},
            "cpu_threads": 4,
        }
        return dict(random.sample(sorted(keys.items()), 4))

    scorers = {name: random.randint(1, 3) for name in random.sample(sorted(BUILT_IN), 2)}
    return {"nodes": {n: node_keys() for n in NODES}, "placement": {"scorers": scorers}}


def some_rule(random, rule_id):
    kind = random.choice(["together", "separate", "separate", "node"])
    members = random.sample(MEMBERS, random.randint(2, 3))
    rule = {"id": rule_id, "kind": kind, "members": members, "strict": random.random() < 0.7}
    if kind == "node":
        rule["nodes"] = [
            {"id": n, "priority": random.randint(0, 1)} for n in random.sample(NODES, 2)
        ]
    return rule


def some_order(random):
    return {
        "memory": random.choice([500, 2000, 4000]),
        "cpu": random.choice([0, 100, 200]),
        "disk": random.choice([500, 3000]),
        "labels": ["fast"] * (random.random() < 0.15),
        "prefer_labels": ["fast"] * (random.random() < 0.3),
    }


def broken(rules, seats):
    """The strict rules that these seats break, read as plainly as can be."""
    for rule in (rule for rule in rules if rule["strict"]):
        nodes = [seats[member] for member in rule["members"] if member in seats]
        kept = {
            "together": all(one == other for one, other in combinations(nodes, 2)),
            "separate": all(one != other for one, other in combinations(nodes, 2)),
            "node": set(nodes) <= {node["id"] for node in rule.get("nodes", ())},
        }
        if not kept[rule["kind"]]:
            yield rule


def test_the_pipeline_keeps_every_limit_and_strict_rule_and_explains_itself():
    outcomes = Counter()
    for seed in range(100):
        random = Random(seed)
        policy = some_policy(random)
        machines = [
            machine(n, ports=random.randint(1, 5), health=health(random.randint(0, 3)))
            for n in NODES
        ]
        nodes, rules, seats, sold = fleet(*machines, **policy), [], {}, {n: [] for n in NODES}
        for number in range(5):
            rule = some_rule(random, f"r{number}")
            if not any(conflicts([rule_from(each) for each in (*rules, rule)], NODES)):
                rules.append(rule)

        waiting = random.sample(MEMBERS, len(MEMBERS))
        while waiting:
            cart = [waiting.pop() for _ in range(min(len(waiting), random.randint(1, 3)))]
            wants = [want(**some_order(random)) for _ in cart]
            kind = random.choice(["together", "separate", None])
            own = [{"id": f"cart-{cart}", "kind": kind, "members": cart, "strict": True}] * bool(
                kind
            )
            ties = RuleContext(RuleBook(map(rule_from, rules + own)), seats, cart)
            bounds = ties.constraints(0, {})
            explained = Explanation.of(list(explain_nodes(FilterResult(nodes, wants[0], bounds))))
            assert explained.node_id == chosen(nodes, wants[0], bounds), seed
            outcomes["carts"] += 1
            with suppress(NoCapacity):
                for member, asked, placed in zip(
                    cart, wants, place_cart(nodes, wants, ties), strict=True
                ):
                    node = nodes.get(placed.node_id)
                    nodes = nodes.replacing(node.holding(node.usage(asked, placed.allocations)))
                    seats[member] = node.id
                    sold[node.id].append((asked, placed.allocations))
                rules += own
                outcomes["held"] += 1
            assert not list(broken(rules, seats)), seed

        for node_id, sales in sold.items():
            keys = policy["nodes"][node_id]
            memory, cpu, disk = (sum(asked.size[n] for asked, _ in sales) for n in range(3))
            assert memory <= (8000 if "reserve" in keys else 10_000), seed
            assert cpu <= 400 or "cpu_threads" not in keys, seed
            assert disk <= 10_000, seed
            assert len({ports for _, ports in sales}) == len(sales) <= keys.get("max_servers", 5)
            assert all(asked.labels <= set(keys.get("labels", ())) for asked, _ in sales), seed
    assert 0.3 < outcomes["held"] / outcomes["carts"] < 0.9, "both outcomes must be common"


@pytest.mark.parametrize("seed", [1, 2])
def test_so_does_the_service_through_holds_edits_moves_and_late_confirms(
    seed, panel, start, database
):
    random = Random(seed)
    for _ in NODES:
        panel.add_node(memory=10_000, disk=10_000)
    api = start()
    policy = api.policy(**some_policy(random))
    report_load(api, random.choice(NODES), cpu=95)
    rules = [some_rule(random, f"r{number}") for number in range(6)]
    rules = [r for r in rules if api.admin.put(f"/v1/admin/rules/{r['id']}", json=r).is_success]

    holds, outcomes = {}, Counter()
    for _ in range(40):
        member, order = random.choice(MEMBERS), some_order(random)
        if member not in holds:
            named = choice(api, external_id=member, **order)
            answer = api.reserve(external_id=member, ttl_seconds=random.choice([60, 9000]), **order)
            assert answer.json().get("node_id") == named
            if named:
                holds[member] = answer.json()
        elif (action := random.choice(["edit", "move", "confirm", "cancel"])) == "edit":
            answer = api.edit(holds[member], memory=order["memory"] * 2)
        elif action == "move":
            answer = api.move(holds[member], failed=True)
        elif action == "confirm":
            database.pass_time(61)
            answer = api.confirm(holds[member])
        else:
            answer = api.cancel(holds.pop(member))
        outcomes[answer.status_code] += 1

        live = [hold for hold in api.reservations() if hold["status"] in ("pending", "confirmed")]
        assert not list(broken(rules, {hold["external_id"]: hold["node_id"] for hold in live}))
        for node in api.nodes():
            here = [hold for hold in live if hold["node_id"] == node["node_id"]]
            assert len(here) <= policy["nodes"][str(node["node_id"])].get("max_servers", 20)
            for name in RESOURCES:
                limit = node["total"][name]
                assert limit is None or sum(hold[name] for hold in here) <= limit
    assert outcomes.keys() == {200, 201, 409}

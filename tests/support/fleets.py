"""Fleets made of plain values, for the pipeline without a panel or a database."""

from datetime import UTC, datetime

from app.errors import NoCapacity
from app.placement.choice import place
from app.placement.filtering import FilterResult
from app.placement.fleet import Fleet
from app.placement.health import Health
from app.placement.node import MirroredNode, Node
from app.placement.policy import Policy
from app.placement.ports import Address, PortPool
from app.placement.request import PlacementRequest, label_set
from app.placement.rules import UNCONSTRAINED, Rule, RuleKind
from app.placement.sizes import NOTHING, Limits, Size
from app.policy.plugins import strategy_for

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def machine(node_id, memory=10_000, cpu=None, disk=10_000, *, used=NOTHING, ports=10, **more):
    allocations = [(node_id * 1000 + n, 25565 + n, False) for n in range(ports)]
    fields = {
        "name": f"node-{node_id}",
        "fqdn": f"node{node_id}.example.com",
        "public": True,
        "maintenance_mode": False,
        "size": Limits(memory, cpu, disk),
        "overallocate": NOTHING,
        "ports": PortPool([Address.of("192.0.2.1", allocations)]),
        "server_sum": used,
    }
    return MirroredNode(id=node_id, **fields | more)


def health(failures=0, **load):
    return Health(load, NOW if load else None, (NOW,) * failures)


def fleet(*machines, **document):
    policy = Policy.model_validate(document)
    nodes = (Node.of(each, policy.for_node(each.id, "1", "eu")) for each in machines)
    return Fleet(nodes, strategy_for(policy, "1", "eu"))


def want(memory=1000, cpu=0, disk=1000, labels=(), prefer_labels=(), egg=None):
    size = Size(memory, cpu, disk)
    return PlacementRequest(
        size, labels=label_set(labels), prefer_labels=label_set(prefer_labels), egg=egg
    )


def rule_from(document):
    nodes = {node["id"]: node.get("priority", 0) for node in document.get("nodes", ())}
    kind, members = RuleKind(document["kind"]), frozenset(document["members"])
    strict, of_cart = document.get("strict", True), document["id"].startswith("cart")
    return Rule(document["id"], kind, members, nodes, strict, of_cart)


def chosen(fleet, want, bounds=UNCONSTRAINED, random=None):
    try:
        return place(FilterResult(fleet, want, bounds), random).node_id
    except NoCapacity:
        return None

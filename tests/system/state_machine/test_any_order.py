"""One order's calls, each sent twice, in every order, while other buyers do the same."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from random import Random

from tests.support.client import ok, refusal
from tests.support.orders import build, order_alerts

CALLS = ("edit", "release", "confirm", "move", "cancel")
MEMORY = 2048  # after the edit, or half of that without it
REFUSALS = {
    "edit": {"no_capacity", "reservation_expired", "invalid_state"},
    "move": {"no_capacity", "reservation_expired", "invalid_state"},
    "confirm": {"no_capacity", "invalid_state"},
}


def stories():
    """Every order of the calls with a refund, and without. Each comes again at some later point."""
    random = Random(1)
    orders = [*permutations(CALLS), *list(permutations(CALLS[:-1])) * 2]
    for order in random.sample(orders, len(orders)):
        story = ["hold", *order]
        for call in list(story):
            story.insert(random.randint(story.index(call) + 1, len(story)), call)
        yield story


def play(replicas, name, story):
    """Send the calls to the replicas in turn, remembering nothing but the first reply."""
    hold = None
    for step, call in enumerate(story):
        api = replicas[step % 2]
        if call == "hold":
            reply = api.reserve(key=name, external_id=name, memory=MEMORY // 2, wait_seconds=600)
            hold = hold or reply.json()
        else:
            bodies = {"edit": {"memory": MEMORY}, "move": {"from_node_id": hold["node_id"]}}
            reply = getattr(api, call)(hold, **bodies.get(call, {}))
        if reply.is_success:
            assert reply.json()["id"] == hold["id"]
        else:
            assert refusal(reply)[1] in REFUSALS.get(call, ()), (story, reply.text)
        if call == "confirm" and "cancel" in story[:step]:  # The guide says to cancel once more.
            ok(api.cancel(hold))
    return hold


def test_an_order_ends_with_one_server_one_place_in_line_or_its_refund(
    panel, database, start, monkeypatch
):
    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 3600)
    panel.add_location("eu")
    for _ in range(3):
        panel.add_node(memory=6 * MEMORY)
    api, _ = replicas = start(), start()
    told = {f"order-{number}": story for number, story in enumerate(stories())}
    paid = {name for name, story in told.items() if "cancel" not in story}

    with ThreadPoolExecutor(8) as buyers:
        list(buyers.map(lambda name: play(replicas, name, told[name]), told))

    def create_servers():
        for hold in api.reservations(status="confirmed"):
            build(panel, panel.nodes[hold["node_id"]], hold)
        api.sync()
        assert all(panel.allocated(node)["memory"] <= node.memory for node in panel.nodes.values())
        return Counter(server.external_id for server in panel.servers.values())

    served = create_servers()
    ends = api.reservations()
    in_line = [hold for hold in ends if hold["in_line_since"]]
    assert sorted(hold["external_id"] for hold in ends) == sorted(told)
    assert served + Counter(hold["external_id"] for hold in in_line) == Counter(paid)
    assert min(len(served), len(in_line)) >= 10
    assert {hold["status"] for hold in ends if hold["external_id"] not in paid} == {"cancelled"}
    alerted = {alert["reservation_id"] for alert in order_alerts(api)}
    assert alerted == {hold["id"] for hold in in_line}
    assert api.availability()["max_memory"] < min(hold["memory"] for hold in in_line)

    panel.add_node(memory=len(paid) * MEMORY, ports=len(paid))
    api.sync()
    assert create_servers() == Counter(paid)
    assert {node["reserved"]["memory"] for node in api.nodes()} == {0}

"""The bounds on what a quote, a cart and a client's plans may ask of the ports."""

import asyncio

from app import background
from app.placement.port_counting import MOST_PATTERN_WORK
from app.plans.store import MOST_PATTERN_PORTS, MOST_PLANS
from app.stock.quotes import MOST_ANSWERS
from tests.support.client import invalid_fields, ok
from tests.support.manual import page

RANGES = {"ranges": [f"{25565 + nth}-26000" for nth in range(100)], "per_range": True}


def test_ports_times_nodes_are_bounded_in_a_quote_and_a_cart(panel, start, monkeypatch):
    for _ in range(2):
        panel.add_node(ports=250)
    api = start()
    monkeypatch.setattr("app.placement.port_counting.MOST_PATTERN_WORK", 100 * 100 * 3)
    server = {"memory": 1, "disk": 1, "ports": RANGES}

    def quote(count):
        return api.store.post("/v1/quotes", json={"plans": [{"name": "a", **server}] * count})

    assert [item["remaining"] for item in ok(quote(3))["items"]] == [4] * 3
    assert invalid_fields(quote(4)) == ["plans"]
    assert invalid_fields(api.cart(*[server] * 4)) == ["items"]
    monkeypatch.setattr("app.stock.quotes.MOST_ANSWERS", 2)
    assert invalid_fields(quote(3)) == ["plans"]
    ok(quote(2))
    ok(api.cart(*[server] * 3), 201)


def test_the_manual_states_these_bounds():
    for bound in (MOST_ANSWERS, MOST_PATTERN_WORK, MOST_PLANS, MOST_PATTERN_PORTS):
        assert f"| {bound:,}" in page("docs/api.md")


def test_a_long_calculation_lets_other_tasks_run(monkeypatch):
    async def others_ran_meanwhile():
        other = asyncio.create_task(asyncio.sleep(0))
        return any([other.done() async for _ in background.paced(range(5))])

    monkeypatch.setattr(background, "LONGEST_TURN", 3600)
    assert not asyncio.run(others_ran_meanwhile())
    monkeypatch.setattr(background, "LONGEST_TURN", -1)
    assert asyncio.run(others_ran_meanwhile())

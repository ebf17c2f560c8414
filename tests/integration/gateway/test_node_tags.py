"""Pterodactyl 2's node tags limit orders and holds as they limit the panel's own `deploy`."""

import pytest

from app.demo.panel import Reply
from tests.support.billing import Billing, deploy, panel_error
from tests.support.client import limited_by

NO_NODE = (400, "NoViableNodeException")


@pytest.fixture
def flavour():
    return "pterodactyl2"


@pytest.fixture
def nodes(panel):
    """The plain one is the smallest, and so would be chosen last."""
    panel.eggs[1].games = ["minecraft"]
    panel.add_egg("Rust", games=["rust"])
    return {
        "premium": panel.add_node(memory=90_000, reserved_for=["premium"]),
        "kept for rust": panel.add_node(memory=80_000, reserved_for=["rust"]),
        "rust": panel.add_node(memory=70_000, games=["rust"]),
        "plain": panel.add_node(memory=4096),
    }


def test_orders_and_holds_go_where_the_panel_would_put_them(panel, nodes, start, billing_key):
    api, names = start(gateway="enforce"), {node.id: name for name, node in nodes.items()}
    billing = Billing(api.url, billing_key)
    premium_id = next(tag.id for tag in panel.tags if tag.slug == "premium")

    def ordered(egg=1, **fields):
        return names[billing.created(None, egg=egg, **fields)["node"]]

    with billing.http:
        assert [ordered(), ordered(egg=2)] == ["plain", "rust"]
        for tags in (["premium"], [premium_id, 999]):
            assert ordered(deploy=deploy(tags=tags)) == "premium"
        assert ordered(egg=2, deploy=deploy(tags=["rust"])) == "kept for rust"
        assert panel_error(billing.create(memory=8192)) == NO_NODE
        assert [ordered(allocation={"default": port}) for port in (1, 41)] == ["premium", "rust"]
        assert [names[node_id] for node_id in billing.offers()] == ["rust", "plain"]

    asked = {}, {"egg": 1}, {"labels": ["premium"]}
    assert [names[api.hold(**each)["node_id"]] for each in asked] == ["rust", "plain", "premium"]
    assert limited_by(api.reserve(memory=8192, egg=1)) == ["memory", "labels"]


def test_reservations_are_kept_even_by_a_key_that_may_not_read_tags(nodes, gateway):
    _, billing = gateway()
    assert billing.created(egg=2)["node"] == nodes["rust"].id


def test_a_garbled_list_of_tags_opens_no_node(panel, nodes, start):
    api = start()
    panel.interceptor = lambda call, _: Reply.json(200, {}) if call.path == "/tags" else None

    api.sync()

    assert api.hold(egg=1)["node_id"] == nodes["plain"].id

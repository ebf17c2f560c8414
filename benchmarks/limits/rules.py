"""Rules that are linked as far as they may be, and the orders that come under them."""

import json
from typing import Any

from app.api.requests import LARGEST_CART
from app.policy.rules import MOST_LINKED_MEMBERS, MOST_LINKED_NODES, MOST_MEMBERS
from benchmarks import shop
from benchmarks.limits.stage import NODES, Stage, names

RULES = "/v1/admin/rules"
Document = dict[str, Any]


def run(stage: Stage) -> None:
    members, cart = stage.scaled(MOST_LINKED_MEMBERS), names("member", LARGEST_CART)
    placed = [f"server-{node_id}-0" for node_id in range(1, NODES + 1)]
    apart = {"kind": "separate", "members": [*cart, *placed[: MOST_MEMBERS - len(cart)]]}
    _under(stage, "10 separate rules of 500", [apart] * (members // MOST_MEMBERS), cart)
    chain = [*cart, *names("link", members // 2)][: members // 2]
    pairs = [{"kind": "together", "members": chain[n : n + 2]} for n in range(len(chain) - 1)]
    _under(stage, "a chain of 2,500 rules", pairs, cart)
    everywhere = _on_nodes(cart, NODES)
    count = stage.scaled(MOST_LINKED_NODES) // NODES
    _under(stage, "50 rules of 1,000 nodes", [everywhere] * count, cart)
    narrow = _on_nodes(cart[:1], MOST_LINKED_NODES // MOST_LINKED_MEMBERS)
    _under(stage, "5,000 rules on one member", [narrow] * members, cart)

    longest = _on_nodes(names("member", MOST_MEMBERS), 10_000) | {"enabled": False}
    for number in range(stage.scaled(30)):
        stage.call("PUT", f"{RULES}/{number}", longest)
    stage.measure("The list of 30 rules of 10,000 nodes", 200, f"GET {RULES}")
    stage.measure("Their events", 200, "GET /v1/admin/events?type=rule.changed&limit=1000")
    stage.measure("The dashboard's list of those", 200, "GET /dashboard/activity")
    stage.sql("DELETE FROM rules")


def _on_nodes(members: list[str], count: int) -> Document:
    nodes = [{"id": number + 1, "priority": number} for number in range(count)]
    return {"kind": "node", "members": members, "nodes": nodes}


def _under(stage: Stage, what: str, documents: list[Document], cart: list[str]) -> None:
    """All but one are stored in one statement, since each call would check all before it."""
    last, *ids = names("rule", len(documents))
    stage.sql(
        """
        INSERT INTO rules (id, document, member_keys)
        SELECT id, document, ARRAY(SELECT jsonb_array_elements_text(document -> 'members'))
        FROM unnest($1::text[], $2::jsonb[]) AS given (id, document)
        """,
        ids,
        [json.dumps({"nodes": [], "strict": True, "enabled": True} | d) for d in documents[:-1]],
    )
    stage.measure(f"Saving the last of {what}", 200, f"PUT {RULES}/{last}", documents[-1])
    items = [shop.ORDER | {"external_id": member} for member in cart]
    stage.measure(f"Explain under {what}", 200, "POST /v1/admin/explain", items[0])
    held = stage.measure(
        f"A cart of 20 under {what}", 201, "POST /v1/reservation-batches", {"items": items}
    )
    stage.measure(f"The list of {what}", 200, f"GET {RULES}")
    stage.sql("DELETE FROM rules")
    for hold in held.json()["items"]:
        stage.call("POST", f"/v1/reservations/{hold['id']}/cancel")

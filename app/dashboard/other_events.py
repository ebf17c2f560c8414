"""Telling the events that are about no reservation, for the audit trail."""

from collections.abc import Iterator, Mapping
from typing import Any

from app.dashboard.formatting import title
from app.dashboard.names import Names
from app.events.feed import Event
from app.placement.wording import listed


def sentences(event: Event, names: Names) -> Iterator[str]:
    data = event.data
    match event.type.partition(".")[0]:
        case "alert":
            yield f"{data.get('title') or title(data['type'])}: {data['message']}"
        case "policy" if data.get("changed"):
            yield f"Changed {listed(data['changed'])}."
        case "rule":
            yield f"The rule {data['rule_id']} was {'saved' if data['rule'] else 'deleted'}."
        case "plan":
            verb = "saved" if data["plan"] else "deleted"
            yield f"The plan {data['plan_id']} of {data['client']} was {verb}."
        case "node":
            yield f"{names.node(data['node_id'], event.at)} is no longer a last resort."
        case "move_plan":
            yield f"A plan to {_goal(data['goal'], event, names)}. {data['reason'] or ''}".strip()
        case "key":
            yield f"The {data['role']} key of {data['key_client']}, number {data['key_id']}."
        case "gateway":
            order = f"Order {data['external_id']}." if data.get("external_id") else "An order."
            yield f"{order} {str(data.get('detail') or '').removeprefix('Roost: ')}".strip()


def _goal(goal: Mapping[str, Any], event: Event, names: Names) -> str:
    if node_id := goal.get("empty_node"):
        return f"empty {names.node(node_id, event.at)}"
    if upgrade := goal.get("upgrade"):
        return f"make room for server {upgrade['server_id']} to grow"
    return f"make room in {names.location(event.data['location_id'])}"

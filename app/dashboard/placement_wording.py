"""The codes of a placement's decision, in words."""

from collections.abc import Callable

from app.placement.wording import count

# Each goes on from "2 nodes".
_OBSTACLES = {
    "memory": "lacked the memory",
    "cpu": "lacked the CPU",
    "disk": "lacked the disk",
    "ports": "lacked the ports",
    "max_servers": "had reached the server limit",
    "labels": "had the wrong labels",
    "rules": "would have broken a strict rule",
}
_PREFERENCES = {
    "demoted": "high load or recent failures",
    "rule_priority": "a node rule's priority",
    "loose_rules": "a loose rule",
    "prefer_labels": "lacking a preferred label",
    "priority": "a lower priority",
}
_MERITS: dict[str, Callable[[float], str]] = {
    "headroom": lambda value: f"It leaves {max(0, value):.0%} of the node free.",
    "pack": lambda value: f"It makes the node {value:.0%} full.",
    "load": lambda value: f"The node counts as {value:.0%} idle.",
    "cost": lambda value: f"The cheapest node costs {value:.0%} of this one.",
    "weight": lambda value: f"Its weight is {200 * value - 100:.0f}.",
    "failures": lambda value: f"It has had {count(round(1 / value - 1), 'recent failure')}.",
    "egg_locality": lambda value: f"It {'already runs' if value else 'does not run'} this egg.",
}


def as_obstacle(code: str) -> str:
    return _OBSTACLES.get(code, f"did not pass the filter {code}")


def as_preference(code: str) -> str:
    return _PREFERENCES.get(code, code.replace("_", " "))


def as_merit(scorer: str, value: float) -> str:
    if scorer in _MERITS:
        return _MERITS[scorer](value)
    return f"The plug-in {scorer} gives it {100 * value:.0f} of 100."

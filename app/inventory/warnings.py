"""Naming what is odd about a node that goes on selling all the same."""

from app.panel.records import Contents
from app.placement.sizes import RESOURCES, UNITS, Size

MOST_WARNINGS = 10


def warnings_about(contents: Contents, gap: Size) -> list[str]:
    """`gap` is how far the node's sums exceed its servers, by a reply that was no race."""
    found = [
        f"The panel's sum of its {resource} is {abs(amount)} {UNITS[resource]} "
        f"{'more' if amount > 0 else 'less'} than its servers have: the larger is charged."
        for resource, amount in zip(RESOURCES, gap, strict=True)
        if amount
    ]
    found += (
        f"Allocation {primary.id} is not sold: the panel calls it free, but it is a server's."
        for primary in contents.wrongly_free
    )
    found += contents.warnings
    if len(found) > MOST_WARNINGS:
        found[MOST_WARNINGS:] = [f"It has {len(found) - MOST_WARNINGS} more such faults."]
    return found

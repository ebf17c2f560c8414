"""`roost capacity`."""

import json

from app.cli.database import run_with_database
from app.cli.fleet import read_fleet
from app.cli.output import AsJson, print_table, warn
from app.errors import SetupError
from app.placement.for_sale import NodeForSale, for_sale
from app.placement.sizes import RESOURCES
from app.settings import Settings

HEADINGS = (
    *("Location", "Id", "Node", "Memory MiB", "CPU %", "Disk MiB"),
    *("Servers", "Holds", "Ports", "Not selling"),
)


def capacity(as_json: AsJson = False) -> None:
    """Print each node's limits, and what is taken of them."""
    settings = Settings.load()
    views, freshness, problem = run_with_database(settings, lambda db: read_fleet(db, settings))
    if freshness.as_of is None:
        raise SetupError(problem or "The panel has not been read yet: `roost sync` reads it.")
    if problem:
        warn(problem)
    if as_json:
        from app.api import admin_replies as admin  # the same shape as the API's

        locations = [admin.LocationNodes.at(v, freshness).model_dump(mode="json") for v in views]
        print(json.dumps({"locations": locations, "stale": freshness.stale}, indent=2))
        return
    print_table(
        HEADINGS,
        [
            (view.location.name, *_row(offer))
            for view in views
            for offer in for_sale(view.fleet).nodes.values()
        ],
    )
    age = "STALE: last read" if freshness.stale else "Read"
    print(f"\nTaken by servers and holds / limit. {age} at {freshness.as_of:%F %T} UTC.")


def _row(offer: NodeForSale) -> list[object]:
    node = offer.node
    taken = (
        f"{getattr(node.committed, name)} / {'unchecked' if limit is None else limit}"
        for name, limit in zip(RESOURCES, node.limit, strict=True)
    )
    counts = node.mirrored.server_count, node.hold_count, f"{node.ports.free_count} free"
    return [node.id, node.mirrored.name, *taken, *counts, ", ".join(offer.stops)]

"""What the mirror holds, in a line."""

from dataclasses import dataclass
from datetime import datetime

from app.db.engine import Database
from app.inventory.freshness import read_panel_state
from app.inventory.rows import count_servers, read_nodes


@dataclass(frozen=True, slots=True)
class Summary:
    kind: str | None
    as_of: datetime | None
    nodes: int
    servers: int
    unreadable_nodes: list[int]


async def summarise(database: Database) -> Summary:
    async with database.snapshot() as connection:
        state = await read_panel_state(connection)
        nodes = await read_nodes(connection)
        count = await count_servers(connection)
    unreadable = sorted(node.id for node in nodes.values() if node.problem)
    return Summary(state.kind, state.polled_at, len(nodes), count, unreadable)

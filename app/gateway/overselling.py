"""Whether a server that the panel made or resized unchecked has taken a node past its limit."""

from app.db.tables import servers
from app.inventory.rows import read_servers
from app.panel.records import PanelServer
from app.placement.sizes import NOTHING, Size, total
from app.services import Services


async def was_oversold(roost: Services, server: PanelServer, *, resized_from: Size | None) -> bool:
    """Judged on what the panel did, and not on a dry run, which counts orders that then failed.

    The server must be in the mirror. A new one is not blamed for those that were made after it, so
    of a rush, just as many are oversold as did not fit. Room that is held counts as taken.
    """
    views, _ = await roost.views.all()
    node = next(filter(None, (view.node(server.node) for view in views)), None)
    if node is None:
        return False
    async with roost.database.autocommit() as connection:
        neighbours = await read_servers(connection, servers.c.node_id == server.node)
    charge = node.policy.charge
    taken = total(
        charge(each.size).plus(Size(memory=each.overhead_memory))
        for each in neighbours.values()
        if resized_from or each.id <= server.id
    ).plus(node.reserved)
    growth = charge(server.size).beyond(charge(resized_from) if resized_from else NOTHING)
    amounts = zip(growth, taken, node.limit, strict=True)
    return any(more and limit is not None and used > limit for more, used, limit in amounts)

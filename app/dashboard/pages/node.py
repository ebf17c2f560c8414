"""One node, with its servers."""

from fastapi import Response

from app.dashboard.bars import bars_of
from app.dashboard.context import Visitor, page_router
from app.dashboard.forms import Form, IdPath
from app.dashboard.names import node_names
from app.errors import NodeNotFound
from app.monitoring.obstacles import obstacles
from app.moves.model import plan_id_in
from app.placement.for_sale import for_sale
from app.reservations.claims import subject_of_server
from app.reservations.location_view import LocationView
from app.reservations.refused_upgrades import still_wanted
from app.reservations.sold_servers import ServerFilters, list_servers
from app.values import Amount

PAGE_SIZE = 100

router = page_router()


class PageQuery(Form):
    after: Amount = 0  # a server's id


@router.get("/nodes/{id}")
async def node_page(node_id: IdPath, visit: Visitor) -> Response:
    after, database = PageQuery.read(visit.fields).after, visit.services.database
    views = await visit.views()
    if (view := next((each for each in views if each.node(node_id)), None)) is None:
        raise NodeNotFound(f"There is no node {node_id}.")
    offer = for_sale(view.fleet).nodes[node_id]
    found = await list_servers(
        database, ServerFilters(node_id=node_id), after=after, limit=PAGE_SIZE + 1
    )
    refused = await still_wanted(database, PAGE_SIZE, node_id=node_id)
    closures = (c for c in view.claims.values() if c.closes and c.node_id == node_id)
    return await visit.page(
        "node.html",
        location=view.location,
        node=offer.node,
        bars=bars_of([offer], view.policy.alerts),
        obstacles=obstacles(offer),
        emptying=next((plan_id_in(claim.owner) for claim in closures), None),
        rows=[(each, _plan_for(view, each.server.id)) for each in found[:PAGE_SIZE]],
        refused={each.server.id: each.totals for each in refused},
        names=node_names(views),
        after=after,
        has_more=len(found) > PAGE_SIZE,
    )


def _plan_for(view: LocationView, server_id: int) -> str | None:
    owners = (claim.owner for claim in view.claims_for(subject_of_server(server_id)))
    return next(filter(None, map(plan_id_in, owners)), None)

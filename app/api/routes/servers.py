"""The panel's servers as Roost knows them, for checking against a billing system."""

from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from app.api.access import CanWatch, Roost
from app.api.json_route import JsonRoute
from app.api.queries import Limit, Paging
from app.api.replies import LocationId, ServerState
from app.db.paging import cursor_for
from app.errors import LocationNotFound, PanelUnavailable
from app.reservations.sold_servers import ListedServer, ServerFilters, list_servers
from app.values import Id, LocationName, Name
from app.web.problems import problems

router = APIRouter(prefix="/v1/admin", tags=["Admin"], route_class=JsonRoute)


class ServerListQuery(Paging):
    external_id: Name | None = None
    node_id: Id | None = None
    location: LocationName | None = None
    sold: bool | None = Field(None, description="Whether a reservation is fulfilled by it.")
    limit: Limit = 100


class Server(ServerState):
    server_id: int
    external_id: str | None
    location_id: LocationId | None
    egg: int | None
    reservation_id: str | None = Field(description="The reservation that sold it.")
    client: str | None = Field(description="That reservation's.")

    @classmethod
    def listed(cls, found: ListedServer) -> Self:
        server = found.server
        return cls(
            **dict(ServerState.of(server)),
            server_id=server.id,
            external_id=server.external_id,
            location_id=found.location_id,
            egg=server.egg,
            reservation_id=found.reservation_id,
            client=found.client,
        )


class Servers(BaseModel):
    items: list[Server]
    next_cursor: str | None


@router.get("/servers", responses=problems(LocationNotFound, PanelUnavailable))
async def list_all_servers(
    query: Annotated[ServerListQuery, Query()], caller: CanWatch, roost: Roost
) -> Servers:
    """The panel's servers as last read, by id, each with the reservation that sold it."""
    after = query.position("servers") or 0
    location_id = (await roost.views.find(query.location))[0].id if query.location else None
    filters = ServerFilters(query.external_id, query.node_id, location_id, query.sold)
    found = await list_servers(roost.database, filters, after=after, limit=query.limit + 1)
    items = [Server.listed(each) for each in found[: query.limit]]
    more = len(found) > query.limit
    return Servers(
        items=items, next_cursor=cursor_for("servers", items[-1].server_id) if more else None
    )

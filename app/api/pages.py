"""Lists that are read a page at a time, by a cursor."""

from collections.abc import Iterable
from typing import Any

from fastapi import Response

from app.api import replies
from app.api.admin_replies import Event
from app.api.long_replies import Page, Read, long_reply
from app.api.queries import EventQuery, Paging
from app.db.paging import cursor_for
from app.reservations.search import Filters
from app.reservations.sold_servers import servers_of
from app.services import Services

# How many are read at once. A reservation may have 60 KiB, and the event of a rule 400.
RESERVATIONS_A_STEP = 100
EVENTS_A_STEP = 50


async def newest_first(
    listing: str, read: Read[int | None], query: Paging, *, step: int
) -> Response:
    """A page of numbered items. `read` takes the number to go on below, or None for the newest."""
    page = Page(read, query.position(listing), limit=query.limit, step=step)
    return await long_reply(
        page, lambda: {"next_cursor": page.position and cursor_for(listing, page.position)}
    )


async def of_reservations(roost: Services, filters: Filters, query: Paging) -> Response:
    async def read(before: int | None, limit: int) -> tuple[Iterable[object], int | None]:
        found = await roost.search.page(filters, before=before, limit=limit)
        servers = await servers_of(roost.database, found.reservations)
        items = (replies.Reservation.of(hold, servers) for hold in found.reservations)
        return items, found.resume_before

    return await newest_first("reservations", read, query, step=RESERVATIONS_A_STEP)


async def of_events(roost: Services, query: EventQuery, **filters: Any) -> Response:
    filters |= {"event_type": query.type, "reservation_id": query.reservation_id}
    page = events(roost, after=query.position, limit=query.limit, **filters)
    return await long_reply(page, lambda: {"next_cursor": cursor_for("events", page.position)})


def events(roost: Services, *, after: int, limit: int, **filters: Any) -> Page[int]:
    """`filters` are those of `Feed.read`."""

    async def read(after: int, limit: int) -> tuple[Iterable[object], int]:
        found = await roost.feed.read(after=after, limit=limit, **filters)
        return map(Event.of, found.events), found.position

    return Page(read, after, limit=limit, step=EVENTS_A_STEP)

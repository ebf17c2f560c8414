"""Draining a node, saying that one is repaired, and reading the panel now."""

import asyncio

from fastapi import Response

from app.admin.circuit import forget_failures
from app.admin.node_settings import SettingsEdit
from app.admin.policy import change_policy
from app.dashboard.context import Admin, page_router
from app.dashboard.formatting import stamp
from app.dashboard.forms import Form, IdPath
from app.db.engine import now
from app.errors import NodeNotFound
from app.events.feed import Event, record
from app.values import LocationName

SYNC_PATIENCE = 10  # seconds; a longer read goes on without the page

router = page_router()


class Draining(Form):
    location: LocationName
    drain: bool


@router.post("/nodes/{id}/drain")
async def drain_node(node_id: IdPath, visit: Admin) -> Response:
    form, services = Draining.read(visit.fields), visit.services
    view, _ = await services.views.one(form.location)
    if (node := view.node(node_id)) is None:
        raise NodeNotFound(f"There is no node {node_id} in {view.location.name}.")
    edit = SettingsEdit(view.location, [node_id], {"drain": form.drain})
    await change_policy(services.writer, edit, actor=visit.caller.client)
    state = "drained: what it has stays, and nothing new lands on it"
    news = f"{node.mirrored.name} is {state if form.drain else 'no longer drained'}."
    return visit.done(news, at=f"node-{node_id}")


@router.post("/nodes/{id}/repaired")
async def close_circuit(node_id: IdPath, visit: Admin) -> Response:
    name = await forget_failures(visit.services.writer, node_id, actor=visit.caller.client)
    return visit.done(f"{name} is no longer a last resort.")


@router.post("/sync")
async def sync_now(visit: Admin) -> Response:
    async with visit.services.database.autocommit() as connection:
        asked = Event("sync.requested", await now(connection), visit.caller.client, None, {})
        await record(connection, [asked])
    try:
        async with asyncio.timeout(SYNC_PATIENCE):
            await visit.services.refresh.full_read()
    except TimeoutError:
        return visit.done("The panel is being read. The figures will follow by themselves.")
    return visit.done(f"The panel was read at {stamp(await visit.services.database.now())}.")

"""Making, changing and deleting a plan.

Each input is named by its path in the API's document, such as `price.amount`. The form is checked
as that document, so every reason comes back under the input at fault.
"""

from contextlib import suppress
from typing import Any

from fastapi import Response

from app.dashboard.context import Admin, Visit, Visitor, page_router
from app.dashboard.forms import SHOWN, Fields, Form
from app.dashboard.links import link
from app.documents import checked
from app.errors import PlanNotFound
from app.keys.roles import Role
from app.plans.model import Audience, Plan, PlanDocument
from app.plans.store import NEW
from app.values import Name

_TEXTS = ("client", "id", "name", "memory", "disk", "cpu", "egg", "price.amount", "price.currency")
_PORT_OPTIONS = ("ports.count", "ports.adjacent", "ports.per_range", "ports.dedicated_ip")
_LISTS = ("labels", "prefer_labels", "ports.ranges")

router = page_router()


class PlanName(Form):
    client: Name
    id: Name


class Shown(Form):
    stamp: int = NEW


class NamedPlan(PlanDocument):
    client: Name
    id: Name


@router.get("/plans/new")
async def new_plan_page(visit: Visitor) -> Response:
    return await _form_page(visit, None)


@router.get("/plans/edit")
async def plan_page(visit: Visitor) -> Response:
    name = checked(PlanName, visit.fields)
    catalogue = await visit.services.plans.catalogue()
    return await _form_page(visit, catalogue.one(name.id, Audience(name.client)))


async def _form_page(visit: Visit, plan: Plan | None) -> Response:
    keys = await visit.services.keyring.records()
    shops = (key for key in keys if key.role in (Role.STORE, Role.PUBLIC) and not key.revoked_at)
    clients = list(dict.fromkeys(key.client for key in shops))
    locations, ticked = await visit.location_names(), []
    if plan:
        # One that has gone stays ticked, or saving would quietly put the plan on sale everywhere.
        for reference, location_id in zip(plan.document.locations, plan.location_ids, strict=True):
            ticked.append(location_id if location_id in locations else reference)
            locations.setdefault(ticked[-1], f"{reference} (gone)")
    return await visit.page(
        "plan.html",
        plan=plan,
        stamp=plan.stamp if plan else NEW,
        given=_inputs(plan.document) if plan else {"client": next(iter(clients), Role.STORE)},
        clients=clients,
        locations=locations,
        ticked=ticked,
        address=str(visit.request.base_url),
    )


@router.post("/plans/save")
async def save_plan(visit: Admin) -> Response:
    stamp, document = _stamp_shown(visit.fields), _document(visit.fields)
    if stamp != NEW:  # Nobody typed these, so they are taken to the letter.
        document |= checked(PlanName, visit.fields).model_dump()
    form = checked(NamedPlan, document)
    plan = await visit.services.plans.save(
        form.client, form.id, form, visit.caller.client, replacing=stamp
    )
    return visit.done(f"{form.name} is saved.", to=link("stock"), at=f"plan-{plan.number}")


@router.post("/plans/delete")
async def delete_plan(visit: Admin) -> Response:
    name, stamp = checked(PlanName, visit.fields), _stamp_shown(visit.fields)
    with suppress(PlanNotFound):  # It is as was asked.
        await visit.services.plans.delete(
            name.client, name.id, visit.caller.client, replacing=stamp
        )
    return visit.done(f"The plan {name.id} is deleted.", to=link("stock"))


def _stamp_shown(fields: Fields) -> int:
    return checked(Shown, {"stamp": fields.get(f"{SHOWN}stamp", NEW)}).stamp


def _document(fields: Fields) -> dict[str, Any]:
    """Nest the inputs by their paths. A blank one is left out."""
    document: dict[str, Any] = {
        "locations": fields.getlist("locations"),
        "listed": "listed" in fields,
    }
    for path in (*_TEXTS, *_PORT_OPTIONS, *_LISTS):
        if text := fields.get(path, "").strip():
            table, _, key = path.rpartition(".")
            items = [item.strip() for item in text.split(",") if item.strip()]
            parent = document.setdefault(table, {}) if table else document
            parent[key] = items if path in _LISTS else text
    return document


def _inputs(plan: PlanDocument) -> dict[str, str]:
    """The text of each input: the reverse of `_document`."""
    document, inputs = plan.model_dump(mode="json"), {}
    for path in (*_TEXTS, *_PORT_OPTIONS, *_LISTS):
        table, _, key = path.rpartition(".")
        if (value := (document[table] or {} if table else document).get(key)) is not None:
            inputs[path] = ", ".join(value) if path in _LISTS else str(value)
    return inputs

"""The audit trail: what happened and who did it, newest first."""

from fastapi import Response

from app.dashboard.context import Visitor, page_router
from app.dashboard.forms import Form, ShortText
from app.dashboard.names import Names
from app.dashboard.story import tell
from app.keys.keyring import COMMAND_LINE
from app.keys.roles import GATEWAY
from app.reservations.unit_of_work import SYSTEM
from app.values import Id

PAGE_SIZE = 50
# The types that the filter offers. Any other can be put in the address.
TYPES = {
    "policy.changed": "Policy and settings",
    "plan.changed": "Plans",
    "rule.changed": "Rules",
    "key.created": "Keys made",
    "key.revoked": "Keys revoked",
    "move_plan.created": "Plans to move servers",
    "alert.raised": "Alerts raised",
    "alert.acknowledged": "Alerts acknowledged",
    "reservation.confirmed": "Payments",
    "reservation.moved": "Holds moved",
    "reservation.cancelled": "Holds cancelled",
    "gateway.refused": "Orders that the gateway refused",
    "gateway.failed": "Orders that failed on their nodes",
}

router = page_router()


class PageQuery(Form):
    actor: ShortText | None = None
    type: ShortText | None = None
    before: Id | None = None


@router.get("/activity")
async def activity_page(visit: Visitor) -> Response:
    choices, services = PageQuery.read(visit.fields), visit.services
    found = await services.feed.latest(
        before=choices.before, limit=PAGE_SIZE + 1, actor=choices.actor, event_type=choices.type
    )
    shown = found[:PAGE_SIZE]
    names = await Names.of(visit)
    clients = {key.client for key in await services.keyring.records()}
    seen = {event.actor for event in shown} | {visit.caller.client, choices.actor or SYSTEM}
    return await visit.page(
        "activity.html",
        choices=choices,
        actors=sorted(clients | seen | {COMMAND_LINE, GATEWAY, SYSTEM}, key=str.casefold),
        types=TYPES
        | ({choices.type: TYPES.get(choices.type, choices.type)} if choices.type else {}),
        steps=[tell(event, names) for event in shown],
        older=shown[-1].position if len(found) > PAGE_SIZE else None,
    )

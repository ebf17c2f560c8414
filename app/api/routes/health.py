"""Liveness and readiness checks."""

from datetime import datetime
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.security.utils import get_authorization_scheme_param
from pydantic import BaseModel

from app.api.access import Roost
from app.api.json_route import JsonRoute
from app.errors import PanelUnavailable
from app.inventory.freshness import Freshness, read_panel_state
from app.keys.roles import Role
from app.web.problems import problems

WITHHELD = "The last read of the panel failed. Send a viewer or admin key to see why."

router = APIRouter(tags=["Health"], route_class=JsonRoute)


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class PanelHealth(BaseModel):
    kind: str | None
    as_of: datetime | None
    stale: bool
    problem: str | None


class Readiness(BaseModel):
    status: Literal["ok", "degraded"]
    panel: PanelHealth


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def alive() -> Health:
    """The process is running."""
    return Health()


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", responses={503: problems(PanelUnavailable)[503]})
async def ready(request: Request, roost: Roost) -> Readiness:
    """The database answers, and the panel has been read once.

    A later outage of the panel shows in the body but is still 200, because holds can still be
    confirmed and cancelled. Its cause is given only to a `viewer` or `admin` key.
    """
    async with roost.database.autocommit() as connection:
        state = await read_panel_state(connection)
    freshness = Freshness.of(state, roost.views.max_staleness)
    problem = state.problem
    if problem and not await _is_from_staff(request, roost):
        problem = WITHHELD
    if freshness.as_of is None:
        raise PanelUnavailable(problem or "The panel has not been read yet.")
    return Readiness(
        status="degraded" if freshness.stale or state.problem else "ok",
        panel=PanelHealth(
            kind=state.kind, as_of=freshness.as_of, stale=freshness.stale, problem=problem
        ),
    )


async def _is_from_staff(request: Request, roost: Roost) -> bool:
    """A wrong key is the same as none here, so that it cannot fail a load balancer's check."""
    scheme, key = get_authorization_scheme_param(request.headers.get("authorization"))
    caller = await roost.keyring.identify(key.strip()) if scheme.lower() == "bearer" else None
    return caller is not None and caller.role in (Role.VIEWER, Role.ADMIN)

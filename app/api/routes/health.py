"""Liveness and readiness checks."""

from datetime import datetime
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from app.api.access import Roost, bearer_key
from app.api.json_route import JsonRoute
from app.errors import DatabaseUnavailable, PanelUnavailable
from app.inventory.freshness import Freshness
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


class HealthProblem(BaseModel):
    cause: str = Field(description="An open list.", examples=["job_failing"])
    detail: str
    job: str | None


class Readiness(BaseModel):
    status: Literal["ok", "degraded"]
    panel: PanelHealth
    problems: list[HealthProblem]


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def alive() -> Health:
    """The process is running."""
    return Health()


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", responses={503: problems(PanelUnavailable)[503]})
async def ready(request: Request, roost: Roost) -> Readiness:
    """The database takes writes, and the panel has been read once.

    A later outage of the panel, or a job that fails, shows in the body but is still 200, because
    holds can still be confirmed and cancelled. Only a `viewer` or `admin` key is told what may
    name a host.
    """
    report = await roost.health.report()
    if outage := report.outage:
        is_staff = await _is_from_staff(request, roost, has_database=False)
        detail = outage.diagnosis if is_staff else report.problems[0].detail
        raise DatabaseUnavailable(detail, retry_after=outage.retry_after, cause=outage.cause)
    assert report.panel
    freshness = Freshness.of(report.panel, roost.views.max_staleness)
    problem = report.panel.problem
    if problem and not await _is_from_staff(request, roost, has_database=True):
        problem = WITHHELD
    if freshness.as_of is None:
        raise PanelUnavailable(problem or "The panel has not been read yet.")
    return Readiness(
        status="degraded" if problem or report.problems else "ok",
        panel=PanelHealth(
            kind=report.panel.kind, as_of=freshness.as_of, stale=freshness.stale, problem=problem
        ),
        problems=[HealthProblem(**each._asdict()) for each in report.problems],
    )


async def _is_from_staff(request: Request, roost: Roost, *, has_database: bool) -> bool:
    """A wrong key is the same as none here, so that it cannot fail a load balancer's check."""
    key = bearer_key(request.headers)
    caller = await roost.keyring.identify(key) if has_database else roost.keyring.last_known(key)
    return caller is not None and caller.role in (Role.VIEWER, Role.ADMIN)

"""Signing in and out."""

from fastapi import Request, Response

from app.dashboard.context import COOKIE, Visitor, page_router, see_other, site_of
from app.dashboard.forms import posted_fields
from app.dashboard.guards import is_https
from app.dashboard.links import ROOT, link, safe_address
from app.dashboard.rendering import render
from app.errors import Forbidden, Unauthenticated
from app.keys.sessions import LIFE

router = page_router()


@router.get("/sign-in")
async def sign_in_form(request: Request) -> Response:
    return _form(request, request.query_params.get("back"))


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    fields = await posted_fields(request)
    try:
        session = await site_of(request).sessions.open(fields.get("key", "").strip())
    except (Unauthenticated, Forbidden) as refusal:
        return _form(request, fields.get("back"), refusal.status, refusal.detail)
    response = see_other(safe_address(fields.get("back")))
    response.set_cookie(
        COOKIE,
        session,
        max_age=int(LIFE.total_seconds()),
        path=ROOT,
        secure=is_https(request),
        httponly=True,
        samesite="strict",
    )
    return response


@router.post("/sign-out")
async def sign_out(visit: Visitor) -> Response:
    await site_of(visit.request).sessions.close(visit.session)
    response = see_other(link("sign-in"))
    response.delete_cookie(COOKIE, path=ROOT, httponly=True, samesite="strict")
    return response


def _form(request: Request, back: str | None, status: int = 200, problem: str = "") -> Response:
    demo = site_of(request).demo
    return render("sign_in.html", status, back=safe_address(back), problem=problem, demo=demo)

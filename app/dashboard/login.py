"""Signing in and out."""

from fastapi import Request, Response

from app.dashboard.context import COOKIE, page_router, see_other, site_of
from app.dashboard.forms import posted_fields
from app.dashboard.guards import is_https
from app.dashboard.links import ROOT, link, safe_address
from app.dashboard.rendering import render
from app.errors import Forbidden, Unauthenticated
from app.keys.sessions import LIFE

router = page_router()


@router.get("/sign-in")
async def sign_in_form(request: Request) -> Response:
    back = request.query_params.get("back")
    if await site_of(request).sessions.identify(request.cookies.get(COOKIE, "")):
        return see_other(safe_address(back))
    return _form(request, back)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    fields = await posted_fields(request)
    try:
        session = await site_of(request).sessions.open(
            fields.get("key", "").strip(), replacing=request.cookies.get(COOKIE, "")
        )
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
        samesite="lax",  # so that a link in a notification or a ticket opens signed in
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    """End whichever session the browser has now, even from a tab that was drawn for another."""
    await site_of(request).sessions.close(request.cookies.get(COOKIE, ""))
    response = see_other(link("sign-in"))
    response.delete_cookie(COOKIE, path=ROOT, httponly=True, samesite="lax")
    return response


def _form(request: Request, back: str | None, status: int = 200, problem: str = "") -> Response:
    demo = site_of(request).demo
    return render("sign_in.html", status, back=safe_address(back), problem=problem, demo=demo)

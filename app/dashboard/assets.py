"""The style sheet, the script and the icon."""

import hashlib
from importlib.resources import files

from fastapi import APIRouter, Response

from app.dashboard.guards import HEADERS
from app.dashboard.links import ROOT, link

_TYPES = {"style.css": "text/css", "refresh.js": "text/javascript", "icon.svg": "image/svg+xml"}
_CONTENTS = {name: (files("app.dashboard") / "static" / name).read_bytes() for name in _TYPES}
_VERSION = hashlib.sha256(b"".join(_CONTENTS.values())).hexdigest()[:12]

router = APIRouter(prefix=ROOT)


def asset_link(name: str) -> str:
    return link("static", name, v=_VERSION)


@router.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in _CONTENTS:
        return Response(status_code=404)
    headers = HEADERS | {"Cache-Control": "max-age=86400"}
    return Response(_CONTENTS[name], headers=headers, media_type=_TYPES[name])

"""Reading and replacing the policy."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Body, Header, Request, Response

from app.admin.policy import replace_policy
from app.api.access import CanAdminister, CanWatch, Roost
from app.api.json_route import JsonRoute
from app.errors import PolicyChanged
from app.keys.roles import Role
from app.placement.policy import Policy
from app.policy.store import StoredPolicy, current_policy
from app.web.problems import problems

router = APIRouter(prefix="/v1/admin", tags=["Policy"], route_class=JsonRoute)

_EXAMPLE = {
    "defaults": {"cpu_threads": 32, "cpu_overallocate": 300},
    "nodes": {"7": {"cpu_threads": 64}},
}


@router.get("/policy", responses=problems())
async def get_policy(caller: CanWatch, roost: Roost, response: Response) -> dict[str, Any]:
    """The keys that have been set, with the version in `ETag`.

    Plug-ins' settings may be secret, so only an `admin` key is shown them.
    """
    async with roost.database.autocommit() as connection:
        document = _tagged(await current_policy(connection), response)
    if caller.role is not Role.ADMIN and document.get("plugins"):
        return document | {"plugins": {name: {} for name in document["plugins"]}}
    return document


@router.put("/policy", responses=problems(PolicyChanged))
async def put_policy(
    policy: Annotated[Policy, Body(examples=[_EXAMPLE])],
    caller: CanAdminister,
    roost: Roost,
    request: Request,
    response: Response,
    if_match: Annotated[str | None, Header(description="The `ETag` that you edited.")] = None,
) -> dict[str, Any]:
    """Replace the whole policy; `{}` clears it. A node drained in the dashboard stays drained."""
    # `policy` has been validated; what is stored is the document as the host wrote it.
    replacement = await replace_policy(
        roost.writer,
        request.state.document,
        actor=caller.client,
        expected_versions=_versions(if_match),
    )
    return _tagged(replacement.new, response)


def _tagged(stored: StoredPolicy, response: Response) -> dict[str, Any]:
    response.headers["ETag"] = f'"{stored.version}"'
    return stored.document


def _versions(if_match: str | None) -> set[int] | None:
    if if_match is None or if_match == "*":
        return None
    # Proxies that compress a reply mark its tag as weak, and people drop the quotes.
    tags = (re.fullmatch(r'\s*(?:W/)?"?([0-9]{1,18})"?\s*', tag) for tag in if_match.split(","))
    return {int(tag[1]) for tag in tags if tag}

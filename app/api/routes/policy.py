"""Reading and replacing the policy."""

import re
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Header, Path, Query, Request, Response
from pydantic import BaseModel, Field, WrapValidator

from app.admin.policy import Restore, change_policy, replace_policy
from app.api.access import CanAdminister, CanWatch, Roost
from app.api.json_route import JsonRoute
from app.api.queries import Limit, Paging
from app.db.paging import cursor_for
from app.errors import PolicyChanged, PolicyVersionNotFound
from app.keys.roles import Caller, Role
from app.placement.policy import Policy
from app.policy.store import StoredPolicy, current_policy
from app.policy.versions import list_versions, read_version
from app.values import Amount
from app.web.problems import problems

router = APIRouter(prefix="/v1/admin", tags=["Policy"], route_class=JsonRoute)

_EXAMPLE = {
    "defaults": {"cpu_threads": 32, "cpu_overallocate": 300},
    "nodes": {"7": {"cpu_threads": 64}},
}
# An object is left for `replace_policy` to check, which does so off the event loop.
_CHECKED_LATER = WrapValidator(lambda body, check: body if isinstance(body, dict) else check(body))

IfMatch = Annotated[str | None, Header(description="The `ETag` that you edited.")]
VersionPath = Annotated[Amount, Path(examples=[3])]


class VersionQuery(Paging):
    limit: Limit = 100


class PolicyVersion(BaseModel):
    version: int
    actor: str
    created_at: datetime
    changed: list[str] | None = Field(
        description="Up to 2,000 keys that differ from the version before; `null` once that is "
        "pruned."
    )


class PolicyVersions(BaseModel):
    items: list[PolicyVersion]
    next_cursor: str | None


@router.get("/policy", responses=problems())
async def get_policy(caller: CanWatch, roost: Roost, response: Response) -> dict[str, Any]:
    """The keys that have been set, with the version in `ETag`.

    Plug-ins' settings may be secret, so only an `admin` key is shown them.
    """
    async with roost.database.autocommit() as connection:
        stored = await current_policy(connection)
    _tagged(stored, response)
    return _shown_to(caller, stored)


@router.put("/policy", responses=problems(PolicyChanged))
async def put_policy(
    policy: Annotated[Policy, _CHECKED_LATER, Body(examples=[_EXAMPLE])],
    caller: CanAdminister,
    roost: Roost,
    request: Request,
    response: Response,
    if_match: IfMatch = None,
) -> dict[str, Any]:
    """Replace the whole policy; `{}` clears it. A node drained in the dashboard stays drained."""
    # What is stored is the document as the host wrote it.
    replacement = await replace_policy(
        roost.writer,
        request.state.document,
        actor=caller.client,
        expected_versions=_versions(if_match),
    )
    return _tagged(replacement.new, response)


@router.get("/policy/versions", responses=problems())
async def list_policy_versions(
    query: Annotated[VersionQuery, Query()], caller: CanWatch, roost: Roost
) -> PolicyVersions:
    """Who changed the policy, when, and which keys. Newest first; the last 100 are kept."""
    before = query.position("policies")
    async with roost.database.autocommit() as connection:
        found = await list_versions(connection, before=before, limit=query.limit + 1)
    items = [
        PolicyVersion(
            version=each.version,
            actor=each.actor,
            created_at=each.created_at,
            changed=None if each.changes is None else [change.key for change in each.changes],
        )
        for each in found[: query.limit]
    ]
    cursor = cursor_for("policies", items[-1].version) if len(found) > len(items) else None
    return PolicyVersions(items=items, next_cursor=cursor)


@router.get("/policy/versions/{version}", responses=problems(PolicyVersionNotFound))
async def get_policy_version(
    version: VersionPath, caller: CanWatch, roost: Roost
) -> dict[str, Any]:
    """The policy as it was at one version. Version 0 is the empty one."""
    async with roost.database.autocommit() as connection:
        return _shown_to(caller, await read_version(connection, version))


@router.post(
    "/policy/versions/{version}/restore", responses=problems(PolicyVersionNotFound, PolicyChanged)
)
async def restore_policy_version(
    version: VersionPath,
    caller: CanAdminister,
    roost: Roost,
    response: Response,
    if_match: IfMatch = None,
) -> dict[str, Any]:
    """Store an earlier policy as the newest. A node drained in the dashboard stays drained."""
    replacement = await change_policy(
        roost.writer, Restore(version), actor=caller.client, expected_versions=_versions(if_match)
    )
    return _tagged(replacement.new, response)


def _shown_to(caller: Caller, stored: StoredPolicy) -> dict[str, Any]:
    return stored.document if caller.role is Role.ADMIN else stored.without_secrets


def _tagged(stored: StoredPolicy, response: Response) -> dict[str, Any]:
    response.headers["ETag"] = f'"{stored.version}"'
    return stored.document


def _versions(if_match: str | None) -> set[int] | None:
    if if_match is None or if_match == "*":
        return None
    # Proxies that compress a reply mark its tag as weak, and people drop the quotes.
    tags = (re.fullmatch(r'\s*(?:W/)?"?([0-9]{1,18})"?\s*', tag) for tag in if_match.split(","))
    return {int(tag[1]) for tag in tags if tag}

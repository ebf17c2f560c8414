"""The policy's versions: who changed what, and bringing an earlier one back."""

from typing import Annotated

from fastapi import Path, Response

from app.admin.policy import Restore, change_policy, preview_policy
from app.dashboard.context import Admin, Visitor, page_router
from app.dashboard.forms import Form
from app.dashboard.links import link
from app.dashboard.names import node_names
from app.dashboard.previews import Outlook, describe
from app.errors import InvalidRequest
from app.policy.files import as_toml
from app.policy.store import current_policy
from app.policy.versions import list_versions, read_version
from app.values import Amount

PAGE_SIZE = 25

router = page_router()

VersionPath = Annotated[Amount, Path()]


class PageQuery(Form):
    before: Amount | None = None


class Restoration(Form):
    current: Amount  # the version that the preview was tried on


@router.get("/settings/policy")
async def versions_page(visit: Visitor) -> Response:
    before, names = PageQuery.read(visit.fields).before, node_names(await visit.views())
    async with visit.services.database.autocommit() as connection:
        found = await list_versions(connection, before=before, limit=PAGE_SIZE + 1)
    return await visit.page(
        "policy_versions.html",
        versions=found[:PAGE_SIZE],
        is_first_page=before is None,
        has_older=len(found) > PAGE_SIZE,
        lines={each.version: [describe(c, names) for c in each.changes or ()] for each in found},
    )


@router.get("/settings/policy/{version}")
async def version_page(version: VersionPath, visit: Visitor) -> Response:
    services = visit.services
    async with services.database.autocommit() as connection:
        stored, current = await read_version(connection, version), await current_policy(connection)
    outlook, obstacle = None, None
    if visit.is_admin and version != current.version:
        try:
            preview = await preview_policy(services.writer, services.views, Restore(version))
            outlook = Outlook.of(preview)
        except InvalidRequest as invalid:  # One of its plug-ins may have been removed since.
            obstacle = invalid.detail
    return await visit.page(
        "policy_version.html",
        version=version,
        is_current=version == current.version,
        text=as_toml(stored.without_secrets),
        has_secrets=stored.without_secrets != stored.document,
        outlook=outlook,
        obstacle=obstacle,
    )


@router.post("/settings/policy/{version}/restore")
async def restore_version(version: VersionPath, visit: Admin) -> Response:
    saved = await change_policy(
        visit.services.writer,
        Restore(version),
        actor=visit.caller.client,
        expected_versions={Restoration.read(visit.fields).current},
    )
    notice = f"Version {version} is in force again, as version {saved.new.version}."
    return visit.done(notice, to=link("settings", "policy"))

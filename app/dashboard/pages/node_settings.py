"""Editing the everyday settings of nodes and locations, with a preview of the effect."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import Response
from pydantic import BeforeValidator, Field, WrapValidator

from app.admin.node_settings import SettingsEdit
from app.admin.policy import change_policy, preview_policy
from app.dashboard.context import Admin, Visit, Visitor, page_router
from app.dashboard.forms import CommaSeparated, Form, Large
from app.dashboard.links import link
from app.dashboard.previews import Outlook
from app.errors import InvalidRequest
from app.placement.policy import Overallocate
from app.placement.sizes import RESOURCES
from app.placement.wording import count, listed
from app.reservations.location_view import LocationView
from app.values import Amount, Id, LocationName, Whole

INHERIT = "inherit"
MOST_NAMED = 5  # nodes in a notice
_TO_POLICY_UNITS = {"memory": 1024, "cpu": 100, "disk": 1024}  # from GiB and threads

router = page_router()


def _or_words(*words: str) -> WrapValidator:
    """Let a number's field take these words too."""

    def validate(value: Any, as_number: Callable[[Any], Any]) -> Any:
        return value.casefold() if value.casefold() in words else as_number(value)

    return WrapValidator(validate)


_Threads = Annotated[int, Field(ge=1, le=100_000), Whole, _or_words(INHERIT)]
_Percent = Annotated[
    Overallocate, BeforeValidator(lambda text: text.removesuffix("%")), _or_words(INHERIT)
]
_Reserve = Annotated[Large, _or_words(INHERIT, "auto")]


class Selection(Form):
    location: LocationName | None = None
    node: list[Id] = Field(default_factory=list)


class SettingsForm(Selection):
    """A field that is left blank changes nothing."""

    scope: Literal["nodes", "location", "all"] = "nodes"
    cpu_threads: _Threads | None = None
    memory_overallocate: _Percent | None = None
    cpu_overallocate: _Percent | None = None
    disk_overallocate: _Percent | None = None
    reserve_memory: _Reserve | None = None
    reserve_cpu: _Reserve | None = None
    reserve_disk: _Reserve | None = None
    max_servers: Annotated[Amount, _or_words(INHERIT)] | None = None
    add_labels: CommaSeparated = ()
    remove_labels: CommaSeparated = ()
    drain: bool | None = None
    version: Amount | None = None  # of the policy that was previewed

    def to_edit(self, view: LocationView) -> SettingsEdit:
        keys = (
            "cpu_threads",
            *(f"{each}_overallocate" for each in RESOURCES),
            "max_servers",
            "drain",
        )
        given = {key: getattr(self, key) for key in keys}
        for resource, unit in _TO_POLICY_UNITS.items():
            kept = getattr(self, f"reserve_{resource}")
            given[f"reserve.{resource}"] = round(kept * unit) if isinstance(kept, float) else kept
        values = {k: None if v == INHERIT else v for k, v in given.items() if v is not None}
        self._check(view, has_changes=bool(values or self.add_labels or self.remove_labels))
        return SettingsEdit(
            None if self.scope == "all" else view.location,
            sorted(set(self.node)) if self.scope == "nodes" else (),
            values,
            self.add_labels,
            self.remove_labels,
        )

    def _check(self, view: LocationView, *, has_changes: bool) -> None:
        if self.scope == "nodes" and not self.node:
            raise InvalidRequest({"scope": "tick at least one node, or choose the whole location"})
        if gone := [each for each in self.node if self.scope == "nodes" and not view.node(each)]:
            raise InvalidRequest({"scope": f"node {gone[0]} is not in {view.location.name}"})
        if self.drain is not None and self.scope != "nodes":
            raise InvalidRequest({"drain": "is set node by node, so tick the nodes"})
        if not has_changes:
            raise InvalidRequest({"scope": "nothing would change, so fill in a field below"})


@router.get("/settings")
async def settings_page(visit: Visitor) -> Response:
    view = await _chosen(visit, Selection.read(visit.fields))
    outlook, refusal = None, None
    if view and "preview" in visit.fields and visit.is_admin:
        try:
            edit = SettingsForm.read(visit.fields).to_edit(view)
            services = visit.services
            outlook = Outlook.of(await preview_policy(services.writer, services.views, edit))
        except InvalidRequest as invalid:
            refusal = invalid
    return await visit.page(
        "node_settings.html",
        refusal=refusal,
        view=view,
        names=await visit.location_names(),
        typed=visit.fields,
        carried=[
            each for each in visit.fields.multi_items() if each[0] in SettingsForm.model_fields
        ],
        outlook=outlook,
    )


@router.post("/settings/apply")
async def apply_settings(visit: Admin) -> Response:
    form = SettingsForm.read(visit.fields)
    if (view := await _chosen(visit, form)) is None or form.version is None:
        raise InvalidRequest({"version": "is required: preview the change first"})
    edit = form.to_edit(view)
    saved = await change_policy(
        visit.services.writer, edit, actor=visit.caller.client, expected_versions={form.version}
    )
    names = [node.mirrored.name for node in view.fleet if node.id in edit.node_ids]
    if edit.node_ids:
        scope = listed(names) if len(names) <= MOST_NAMED else count(len(names), "node")
    else:
        scope = view.location.name if edit.location else "every location"
    notice = f"The settings of {scope} are saved, in version {saved.new.version} of the policy."
    return visit.done(notice, to=link("settings", location=view.location.id))


async def _chosen(visit: Visit, selection: Selection) -> LocationView | None:
    if selection.location:
        return (await visit.services.views.one(selection.location))[0]
    return next((view for view in await visit.views() if view.fleet), None)

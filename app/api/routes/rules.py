"""Reading and changing colocation and node rules."""

from typing import Annotated, Self

from fastapi import APIRouter, Body, Path, Response
from pydantic import BaseModel, Field

from app.admin.rules import RuleStatus
from app.api.access import CanAdminister, CanWatch, Roost
from app.api.json_route import JsonRoute
from app.api.long_replies import long_reply
from app.errors import InvalidRequest, NodeNotFound, RuleConflict, RuleNotFound
from app.policy.rules import RuleDocument
from app.values import Name
from app.web.problems import problems

router = APIRouter(prefix="/v1/admin", tags=["Rules"], route_class=JsonRoute)

RuleId = Annotated[Name, Path(alias="id", examples=["proxies-of-c-77"])]
_EXAMPLE = {"kind": "separate", "members": ["proxy-1", "proxy-2"]}


class Rule(RuleDocument):
    """A rule as it is read may be sent back as it is; `violations` is then ignored."""

    id: Name | None = None
    violations: tuple[Name, ...] = Field((), description="Members whose placement breaks it today.")

    @classmethod
    def of(cls, status: RuleStatus) -> Self:
        more = {"id": status.id, "violations": status.violations}
        return cls.model_validate(dict(status.rule) | more)


class Rules(BaseModel):
    items: list[Rule]


@router.get("/rules", response_model=Rules, responses=problems())
async def list_rules(caller: CanWatch, roost: Roost) -> Response:
    return await long_reply(Rule.of(status) async for status in roost.rules.all())


@router.get("/rules/{id}", responses=problems(RuleNotFound))
async def get_rule(rule_id: RuleId, caller: CanWatch, roost: Roost) -> Rule:
    return Rule.of(await roost.rules.one(rule_id))


@router.put("/rules/{id}", responses=problems(RuleConflict, NodeNotFound))
async def put_rule(
    rule_id: RuleId,
    rule: Annotated[Rule, Body(examples=[_EXAMPLE])],
    caller: CanAdminister,
    roost: Roost,
) -> Rule:
    """Make or replace a rule. It steers later placements, and moves nothing that is placed."""
    if rule.id not in (None, rule_id):
        raise InvalidRequest({"id": "differs from the id in the path"})
    return Rule.of(await roost.rules.save(rule_id, rule, caller.client))


@router.delete("/rules/{id}", status_code=204, responses=problems(RuleNotFound))
async def delete_rule(rule_id: RuleId, caller: CanAdminister, roost: Roost) -> None:
    await roost.rules.delete(rule_id, caller.client)

"""Reading the few fields of an order that Roost acts on, as leniently as the panel does."""

import json
import re
from contextlib import suppress
from typing import Any

from app.gateway.messages import Rejection
from app.placement.port_options import MOST_PORTS, Ports
from app.placement.ports import PortRange
from app.placement.sizes import RESOURCES, Size
from app.provisioning.orders import CreateOrder, Deployment, ResizeOrder
from app.provisioning.sender import Route
from app.values import MAX_AMOUNT, MAX_ID, number, text_or_number, whole_number

LONGEST_EXTERNAL_ID = 255

_PANELS_RANGE = re.compile(r"[0-9]+|[0-9]{4,5}-[0-9]{4,5}")


def read_create(body: bytes) -> CreateOrder:
    form = _form(body)
    limits = _table(form, "limits")
    size = Size(*(_amount(limits.get(name), f"limits.{name}") for name in RESOURCES))
    egg = None
    with suppress(Rejection):  # The panel will say so.
        egg = _id(form.get("egg"), "egg")
    where = _deployment(form) if form.get("deploy") else _allocation_ids(form)
    overhead = _overhead(limits.get("overhead_memory"))
    return CreateOrder(size, egg, _external_id(form.get("external_id")), where, overhead)


def read_resize(body: bytes, present: Size, present_overhead: int | None) -> ResizeOrder:
    """Read a build call. `present_overhead` is None on a panel that ignores overhead memory.

    Billing modules send the limits flat; where both are sent, `limits` wins.
    """
    form = _form(body)
    limits = _table(form, "limits")
    amounts = {}
    for name in RESOURCES:
        field, value = (
            (f"limits.{name}", limits[name]) if name in limits else (name, form.get(name))
        )
        if value is not None:
            amounts[name] = _amount(value, field)
    given = limits.get("overhead_memory", form.get("overhead_memory"))
    overhead = None if given is None or present_overhead is None else _overhead(given)
    return ResizeOrder(
        present._replace(**amounts),
        None if overhead == present_overhead else overhead,
        *(_port_ids(form.get(name), name) for name in ("add_allocations", "remove_allocations")),
    )


def routed(body: bytes, route: Route) -> bytes:
    """The order with Roost's choice for its `deploy`. Every other member keeps its value."""
    order = _form(body)
    if route.allocations:
        primary, *others = (allocation.id for allocation in route.allocations)
        order["allocation"] = {"default": primary, "additional": others}
        del order["deploy"]
    else:
        order["deploy"] |= {"tags": route.tags, "locations": route.tags}
    return json.dumps(order).encode()


def _form(body: bytes) -> dict[str, Any]:
    try:
        form = json.loads(body.decode() or "{}", parse_constant=int, parse_float=number)
    except (ValueError, RecursionError):
        detail = "The request's body is not valid JSON. Roost's gateway reads nothing else."
        raise Rejection(400, "BadRequestHttpException", detail) from None
    return form if isinstance(form, dict) else {}


def _table(form: dict[str, Any], name: str) -> dict[str, Any]:
    value = form.get(name) or {}
    if not isinstance(value, dict):
        raise Rejection.invalid(name, "array", f"The {name} field must be an object.")
    return value


def _list(value: object, field: str) -> list[Any]:
    """PHP encodes a list with a gap in its indexes as an object."""
    items = list(value.values()) if isinstance(value, dict) else value or []
    if not isinstance(items, list):
        raise Rejection.invalid(field, "array", f"The {field} field must be an array.")
    return [item for item in items if item not in (None, "")]


def _integer(value: object, field: str, least: int, most: int) -> int:
    if value in (None, ""):
        raise Rejection.invalid(field, "required", f"The {field} field is required.")
    with suppress(ValueError):
        if least <= (whole := whole_number(value)) <= most:
            return whole
    detail = f"The {field} field must be a whole number from {least} to {most}."
    raise Rejection.invalid(field, "integer", detail)


def _amount(value: object, field: str) -> int:
    return _integer(value, field, 0, MAX_AMOUNT)


def _overhead(value: object) -> int:
    return _amount(value or 0, "limits.overhead_memory")


def _id(value: object, field: str) -> int:
    return _integer(value, field, 1, MAX_ID)


def _text(value: object, field: str) -> str:
    try:
        return text_or_number(value).strip()
    except ValueError as error:
        raise Rejection.invalid(field, "string", f"The {field} field {error}.") from None


def _external_id(value: object) -> str | None:
    text = "" if value is None else _text(value, "external_id")
    if len(text) > LONGEST_EXTERNAL_ID:
        raise Rejection.invalid("external_id", "between", "The external_id field is too long.")
    return text or None


def _deployment(form: dict[str, Any]) -> Deployment:
    deploy = _table(form, "deploy")
    locations, tags = (
        [_text(place, f"deploy.{key}") for place in _list(deploy.get(key), f"deploy.{key}")]
        for key in ("locations", "tags")
    )
    ranges = []
    for entry in _list(deploy.get("port_range"), "deploy.port_range"):
        with suppress(ValueError):  # The panel ignores what is malformed.
            if _PANELS_RANGE.fullmatch(text := text_or_number(entry).strip()):
                ranges.append(PortRange.parse(text))
    # Only what is asked for is set, which leaves the rest to the egg's policy.
    keys: dict[str, Any] = (
        {"ranges": tuple(dict.fromkeys(ranges)), "per_range": False} if ranges else {}
    )
    if deploy.get("dedicated_ip") in (True, "1", "true", "on"):
        keys["dedicated_ip"] = True
    return Deployment(locations, tags, Ports().model_copy(update=keys), _additional(form))


def _allocation_ids(form: dict[str, Any]) -> list[int]:
    others = _additional(form)
    primary = _id(_table(form, "allocation").get("default"), "allocation.default")
    return list(dict.fromkeys([primary, *others]))


def _additional(form: dict[str, Any]) -> tuple[int, ...]:
    return _port_ids(_table(form, "allocation").get("additional"), "allocation.additional")


def _port_ids(value: object, field: str) -> tuple[int, ...]:
    if len(ids := _list(value, field)) >= MOST_PORTS:
        detail = f"Roost's gateway takes at most {MOST_PORTS} ports for one server."
        raise Rejection.invalid(field, "max", detail)
    return tuple(dict.fromkeys(_id(each, field) for each in ids))

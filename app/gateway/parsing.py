"""Reading the few fields of an order that Roost acts on, as leniently as the panel does.

Judging the fields is left to the panel, which gets the call or a trial of it (see `trial.py`).
So an error raised here reaches the caller only if the panel has found nothing wrong.
"""

import math
import re
from contextlib import suppress
from typing import Any

from app.gateway.form import Form
from app.gateway.messages import Call, Rejection
from app.placement.port_options import MOST_PORTS, Ports
from app.placement.ports import HIGHEST_PORT, PortRange
from app.placement.sizes import RESOURCES, Size
from app.provisioning.orders import CreateOrder, Deployment, ResizeOrder
from app.provisioning.sender import Route
from app.values import MAX_AMOUNT, MAX_ID, number, text_or_number, whole_number

LONGEST_EXTERNAL_ID = 255
MOST_ENTRIES = 1000  # in one list of an order
WIDEST_RANGE = 1000  # ports, which each panel counts in its own way

_HAS_DIGITS = re.compile(r"[^-0-9]*[0-9]")
_PLAIN_ID = re.compile(r"[1-9][0-9]{0,8}")
_PANELS_RANGE = re.compile(r"([0-9]{1,18})|([0-9]{4,5})-([0-9]{4,5})")


class HopelessDeploy(Rejection):
    """The panel would refuse it in the same way, however much room it had."""


def read_create(form: Form, *, pelican: bool) -> CreateOrder:
    size = Size(*(_amount(form, f"limits.{name}") for name in RESOURCES))
    where = _deployment(form, pelican) if form.members("deploy") else _allocation_ids(form)
    overhead = _amount(form, "limits.overhead_memory") if form.get("limits.overhead_memory") else 0
    return CreateOrder(size, as_id(form.get("egg")), _external_id(form), where, overhead)


def read_resize(form: Form, present: Size, present_overhead: int | None) -> ResizeOrder:
    """Read a build call. `present_overhead` is None on a panel that ignores overhead memory.

    Billing modules send the limits flat; where both are sent, `limits` wins.
    """

    def given(name: str) -> int | None:
        path = f"limits.{name}" if form.has(f"limits.{name}") else name
        value = form.get(path)
        if isinstance(value, str) and _HAS_DIGITS.match(value):  # The panel might read it.
            return _amount(form, path)
        return as_amount(value)  # What is plainly no amount, the panel refuses or ignores.

    amounts = {name: amount for name in RESOURCES if (amount := given(name)) is not None}
    overhead = None if present_overhead is None else given("overhead_memory")
    return ResizeOrder(
        present._replace(**amounts),
        None if overhead == present_overhead else overhead,
        add_ports=_ids(form, "add_allocations", MOST_PORTS),
        remove_ports=_ids(form, "remove_allocations", MOST_ENTRIES),
    )


def routed(form: Form, route: Route) -> Call:
    """The order with Roost's choice for its `deploy`. Every other field keeps its value."""
    if not route.allocations:  # Pelican's older versions call the tags `locations`.
        tags = {"tags": route.tags, "locations": route.tags}
        return form.changed({"deploy": tags | {"dedicated_ip": False, "port_range": []}})
    primary, *others = (allocation.id for allocation in route.allocations)
    named = {"default": primary, "additional": others}
    return form.changed({"allocation": named}, without=["deploy"])


def has_usual_deploy(form: Form, *, pelican: bool) -> bool:
    """Whether the order has a `deploy` that every version of its panel takes for valid.

    The panel never sees a `deploy` that Roost replaces, so it is asked first about any other.
    """
    ranges, tags, locations = (
        form.members(f"deploy.{key}") for key in ("port_range", "tags", "locations")
    )
    if pelican:
        has_places = tags is not None and all(isinstance(tag, str) for tag in tags)
    else:  # Pterodactyl 2 has tags too, which must exist.
        has_ids = locations is not None and all(_PLAIN_ID.fullmatch(str(n)) for n in locations)
        has_places = has_ids and (tags == [] or not form.has("deploy.tags"))
    has_ranges = ranges is not None and all(isinstance(entry, str) for entry in ranges)
    return has_places and has_ranges and form.get("deploy.dedicated_ip") in (0, 1, "0", "1")


def as_amount(value: object) -> int | None:
    """The panel takes any number that is not negative, even `1024.5` or `"1e3"`."""
    with suppress(ValueError):
        if (amount := number(value)) >= 0:
            return min(math.ceil(amount), MAX_AMOUNT)
    return None


def as_id(value: object) -> int | None:
    with suppress(ValueError):
        whole = whole_number(value.removeprefix("+") if isinstance(value, str) else value)
        return whole if 1 <= whole <= MAX_ID else None
    return None


def places(form: Form, path: str) -> list[str]:
    """The location ids or the tags in a list, as text."""
    return [str(as_id(entry) or entry) for entry in _entries(form, path)]


def _amount(form: Form, path: str) -> int:
    if (amount := as_amount(form.get(path))) is None:
        raise Rejection.invalid(path, "numeric", f"The {path} field must be a number, 0 or more.")
    return amount


def _entries(form: Form, path: str, most: int = MOST_ENTRIES) -> list[Any]:
    entries = [entry for entry in form.members(path) or () if entry is not None]
    if len(entries) > most:
        raise Rejection.invalid(path, "max", f"Roost takes at most {most} entries in {path}.")
    return entries


def _ids(form: Form, path: str, most: int) -> tuple[int, ...]:
    """An entry that is no id names no port, and the panel refuses or ignores it."""
    entries = (1 if entry is True else as_id(entry) for entry in _entries(form, path, most))
    return tuple(dict.fromkeys(filter(None, entries)))


def _external_id(form: Form) -> str | None:
    if (value := form.get("external_id")) is None:
        return None
    try:
        text = text_or_number(value).strip()
    except ValueError as error:
        raise Rejection.invalid("external_id", "string", f"The external_id {error}.") from None
    if len(text) > LONGEST_EXTERNAL_ID:
        raise Rejection.invalid("external_id", "between", "The external_id is too long.")
    return text or None


def _deployment(form: Form, pelican: bool) -> Deployment:
    # Only Pelican's older versions take `locations`, and only from an order with no `tags`.
    has_locations = not (pelican and form.has("deploy.tags"))
    locations = places(form, "deploy.locations") if has_locations else []
    # Only what is asked for is set, which leaves the rest to the egg's policy.
    keys: dict[str, Any] = {}
    if ranges := _port_ranges(form, pelican):
        keys |= {"ranges": ranges, "per_range": False}
    if (dedicated := form.get("deploy.dedicated_ip")) and dedicated != "0":  # PHP's idea of true
        keys["dedicated_ip"] = True
    ports = Ports().model_copy(update=keys)
    return Deployment(locations, places(form, "deploy.tags"), ports, _additional(form), pelican)


def _port_ranges(form: Form, pelican: bool) -> tuple[PortRange, ...]:
    """The panel ignores a malformed entry. A reversed range is well formed, and holds no port."""
    matches = (_PANELS_RANGE.fullmatch(str(entry)) for entry in _entries(form, "deploy.port_range"))
    asked = [(int(match[1] or match[2]), int(match[1] or match[3])) for match in matches if match]
    widths = (last - first + 1 if pelican else abs(last - first) for first, last in asked)
    if any(width > WIDEST_RANGE for width in widths):
        detail = f"The panel takes no range of over {WIDEST_RANGE} ports in deploy.port_range."
        raise HopelessDeploy(400, "DisplayException", detail)
    clipped = (PortRange(max(first, 1), min(last, HIGHEST_PORT)) for first, last in asked)
    ranges = tuple(dict.fromkeys(each for each in clipped if each.first <= each.last))
    if asked and not ranges:
        detail = "No port for automatic deployment can lie in that deploy.port_range."
        raise HopelessDeploy(400, "NoViableAllocationException", detail)
    return ranges


def _allocation_ids(form: Form) -> list[int]:
    if (primary := as_id(form.get("allocation.default"))) is None:
        detail = "The order needs a deploy, or the id of a port in allocation.default."
        raise Rejection.invalid("allocation.default", "required", detail)
    return list(dict.fromkeys([primary, *_additional(form)]))


def _additional(form: Form) -> tuple[int, ...]:
    return _ids(form, "allocation.additional", MOST_PORTS - 1)

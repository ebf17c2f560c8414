"""Finding the changes that would break a caller who was written for an older interface.

Input may widen, output may narrow, and anything may be added. No route, field or value may go.
What the manual does not promise is free: operation ids, and which errors a route can return.
"""

import math

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
SHAPES = ("pattern", "format", "multipleOf", "uniqueItems")
PARTS = ("items", "additionalProperties", "propertyNames")
# A caller must expect new values in these fields of a reply, so their schemas need not list any.
OPEN_LISTS = (".at_risk", ".reasons[]", ".limited_by[]", ".type")


def breaks_in_api(old, new):
    for path, operations in old["paths"].items():
        for method, before in operations.items():
            where = f"{method.upper()} {path}"
            if after := new["paths"].get(path, {}).get(method):
                yield from _in_request(_inlined(before, old), _inlined(after, new), where)
                yield from _in_responses(_inlined(before, old), _inlined(after, new), where)
            else:
                yield f"{where}: is gone"


def breaks_in_command_line(old, new):
    for name, before in old.items():
        if after := new.get(name):
            yield from _in_schema(_inlined(before, before), _inlined(after, after), name, True)
        else:
            yield f"{name}: is gone"


def breaks_in_names(old, new):
    """Compare two flat {name: description}. Where `old` has None, only the name must stay."""
    for name, before in old.items():
        if name not in new:
            yield f"{name}: is gone"
        elif before not in (None, new[name]):
            yield f"{name}: was {before}, and is now {new[name]}"


def _inlined(value, document):
    """With each `$ref` replaced by what it refers to, since a model's name is no promise."""
    if isinstance(value, list):
        return [_inlined(item, document) for item in value]
    if not isinstance(value, dict):
        return value
    target = {}
    if "$ref" in value:
        target = document
        for step in value["$ref"].split("/")[1:]:
            target = target[step]
    return {k: _inlined(v, document) for k, v in (target | value).items() if k != "$ref"}


def _in_request(old, new, where):
    if new.get("security") and new["security"] != old.get("security"):
        yield f"{where}: needs other credentials"
    yield from _in_schema(_inputs(old), _inputs(new), where, is_input=True)


def _inputs(operation):
    """The parameters and the body, as the schema of one object."""
    inputs = {f"{each['in']} {each['name']}": each for each in operation.get("parameters", ())}
    body = operation.get("requestBody", {})
    inputs |= {kind: body | content for kind, content in body.get("content", {}).items()}
    return {
        "properties": {name: each["schema"] for name, each in inputs.items()},
        "required": [name for name, each in inputs.items() if each.get("required")],
    }


def _in_responses(old, new, where):
    for status, before in old["responses"].items():
        if after := new["responses"].get(status):
            yield from _in_schema(_outputs(before), _outputs(after), f"{where} {status}", False)
        elif int(status) < 400:
            yield f"{where} {status}: is gone"


def _outputs(response):
    parts = response.get("content", {}) | response.get("headers", {})
    return {"properties": {name: part["schema"] for name, part in parts.items()}}


def _in_schema(old, new, where, is_input):
    """Whatever one side may send, the other must still take."""
    # An object's default is left to its fields, so that one may be added.
    if (
        is_input
        and not isinstance(old.get("default"), dict)
        and old.get("default") not in (None, new.get("default"))
    ):
        yield f"{where}: its default has changed"
    sent, taken = (old, new) if is_input else (new, old)
    for option in _options(sent):
        pairs = [
            (option, other) if is_input else (other, option)
            for other in _options(taken)
            if other.get("type") in (None, option.get("type"))
            or (option.get("type"), other["type"]) == ("integer", "number")
        ]
        verdict = "is no longer taken" if is_input else "may now be sent"
        yield from min(
            (list(_in_option(*pair, where, is_input)) for pair in pairs),
            key=len,
            default=[f"{where}: {option.get('type', 'anything')} {verdict}"],
        )


def _options(schema):
    inner = schema.get("anyOf") or schema.get("oneOf")
    return [option for each in inner for option in _options(each)] if inner else [schema]


def _in_option(old, new, where, is_input):
    sent, taken = (old, new) if is_input else (new, old)
    for keyword in _stricter_in(taken, sent):
        if is_input or keyword != "enum" or not where.endswith(OPEN_LISTS):
            yield f"{where}: its {keyword} is {'narrower' if is_input else 'looser'}"
    for value in _choices(old):
        if _choices(new) and value not in _choices(new):
            yield f"{where}: the value {value} is gone"
    for name in sorted({*taken.get("required", ())} - {*sent.get("required", ())}):
        if is_input or name in new.get("properties", ()):
            yield f"{where}.{name}: {'is now required' if is_input else 'may now be absent'}"
    for name, before in old.get("properties", {}).items():
        if name in new.get("properties", ()):
            yield from _in_schema(before, new["properties"][name], f"{where}.{name}", is_input)
        else:
            yield f"{where}.{name}: is gone"
    for part in PARTS:
        before, after = (each.get(part, True) for each in (old, new))
        if is_input and after is False and before is not False:
            yield f"{where}: other fields are no longer taken"
        elif False not in (before, after) and before != after:
            before, after = ({} if each is True else each for each in (before, after))
            yield from _in_schema(before, after, f"{where}[]", is_input)


def _stricter_in(strict, lax):
    """The keywords by which `strict` refuses something that `lax` allows."""
    yield from (k for k in LOWER_BOUNDS if strict.get(k, -math.inf) > lax.get(k, -math.inf))
    yield from (k for k in UPPER_BOUNDS if strict.get(k, math.inf) < lax.get(k, math.inf))
    yield from (k for k in SHAPES if k in strict and strict[k] != lax.get(k))
    if _choices(strict) and not _choices(lax):
        yield "enum"


def _choices(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum", [])

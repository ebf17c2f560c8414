"""Policy documents, drawn from the policy's own schema."""

from hypothesis import strategies as st

from app.placement.policy import Policy
from app.placement.scorers import BUILT_IN

SCHEMA = Policy.model_json_schema()
NAMES = ["eu", "EU", "1", "fast", "a.b", '"\\', "\xdf\U0001f3ae"]
KEYS = {"locations": NAMES, "nodes": ["1", "2", "9"], "eggs": ["1"], "scorers": list(BUILT_IN)}
RANGES = ["1-65535", "25565", "80"]
TEXTS = {
    "ranges": RANGES,
    "exclude_ports": RANGES,
    "exclude_ips": ["192.0.2.1", "0.0.0.0/0", "::1"],
}
NEED_A_PLUG_IN = {"filters", "plugins"}


def values_for(schema, key=None):
    """What the schema allows, leaning on its bounds. A new key of the policy is fuzzed unasked."""
    match schema:
        case {"$ref": reference}:
            return values_for(SCHEMA["$defs"][reference.rpartition("/")[2]])
        case {"anyOf": options}:
            return st.one_of(list(map(values_for, options)))
        case {"enum": options}:
            return st.sampled_from(options)
        case {"const": only}:
            return st.just(only)
        case {"properties": keys}:
            usable = {key: values_for(keys[key], key) for key in keys if key not in NEED_A_PLUG_IN}
            chosen = st.lists(st.sampled_from(list(usable)), min_size=1, max_size=4)
            return chosen.flatmap(lambda keys: st.fixed_dictionaries({k: usable[k] for k in keys}))
        case {"type": "object", "additionalProperties": each}:
            return st.dictionaries(st.sampled_from(KEYS[key]), values_for(each), max_size=2)
        case {"type": "array", "items": each}:
            return st.lists(values_for(each, key), max_size=2)
        case {"type": "string"}:
            return st.sampled_from(TEXTS.get(key, NAMES))
        case {"type": "integer" | "number" as kind}:
            least, most = schema.get("minimum", 0), schema.get("maximum", 2**31 - 1)
            bounds = st.sampled_from([least, most, 1, *([5e-324] if kind == "number" else [])])
            return bounds | (st.floats if kind == "number" else st.integers)(least, most)
    return {"boolean": st.booleans(), "null": st.none()}[schema["type"]]


policies = values_for(SCHEMA)


def is_valid(document):
    try:
        Policy.model_validate(document)
    except ValueError:
        return False
    return True

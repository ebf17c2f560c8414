"""A policy is refused with a reason, or else it is kept as written and Roost can sell under it."""

import json
import math
from datetime import date

import pytest
from hypothesis import assume, example
from hypothesis import strategies as st

from app.errors import InvalidRequest, SetupError
from app.placement.policy import Policy
from app.placement.scorers import BUILT_IN
from app.policy.files import as_json, as_toml, read_policy_file
from app.policy.store import checked_policy
from app.strict_json import parse_json
from tests.support.client import ok, refusal
from tests.support.damage import REMOVED, damaged, mistyped
from tests.support.fuzzing import fuzz

SCHEMA = Policy.model_json_schema()
NAMES = ["eu", "EU", "1", "fast", "a.b", '"\\', "\xdf\U0001f3ae"]
KEYS = {"locations": NAMES, "nodes": ["1", "2", "9"], "eggs": ["1"], "scorers": list(BUILT_IN)}
NEED_A_PLUG_IN = {"filters", "plugins"}
JUNK = [REMOVED, None, True, "", "\x00", "\ud800", "auto", [], [[]], {}, {"": 1}, -1, 0.5, 10**30]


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
            return st.sampled_from(["1-65535", "25565", "80"] if key == "ranges" else NAMES)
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


@pytest.fixture(scope="module")
def from_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")

    def from_file(name, text, encoding="utf-8"):
        (folder / name).write_bytes(text.encode(encoding, "surrogatepass"))
        return read_policy_file(folder / name)

    return from_file


@fuzz(60, document=policies.filter(is_valid), encoding=st.sampled_from(["utf-8-sig", "utf-16"]))
def test_a_policy_means_the_same_after_a_trip_through_a_file(from_file, document, encoding):
    policy = Policy.model_validate(document)

    assert from_file("policy.json", as_json(document), encoding) == document
    assert Policy.model_validate(from_file("policy.toml", as_toml(document), encoding)) == policy


@fuzz(150, document=damaged(policies, st.sampled_from([*JUNK, math.nan, date(2030, 1, 1)])))
@example(document={"nodes": {"1": {"drain": True}, "01": {}}})
def test_a_damaged_policy_is_refused_by_key_or_can_be_stored(document):
    try:
        policy = checked_policy(document)
    except InvalidRequest as refused:
        for error in refused.members["errors"]:
            assert error["field"].split(".")[0] in document
            assert error["reason"]
    else:
        json.dumps(document, allow_nan=False, ensure_ascii=False).encode()
        assert len(policy.nodes) == len(document.get("nodes") or {})


@fuzz(
    150,
    text=mistyped(
        policies.map(as_toml) | policies.map(as_json),
        [*'[]{}=.,"\\#\n-0e\x00\ud800', "inf", "nan", "2030-01-01", "9" * 5000, "[" * 5000],
    ),
)
@example(text="[plugins.mine" + ".deeper" * 2000 + "]")
def test_a_mistyped_file_is_refused_or_is_a_policy_that_the_api_would_take(from_file, text):
    try:
        document = from_file("policy", text)
        policy = checked_policy(document)
    except (SetupError, InvalidRequest):
        return

    assert Policy.model_validate(parse_json(as_json(document))) == policy


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_roost_sells_under_any_policy_that_it_accepts(panel, start):
    for memory in (4096, 0, 2**40):
        panel.add_server(panel.add_node(memory=memory, cpu=400, ports=3), memory=0, disk=0)
    api = start()
    ok(api.admin.put("/v1/admin/nodes/1/load", json={"cpu": 85, "disk": 0}))
    granted = []

    @fuzz(15, shrink=False, document=policies, amount=st.sampled_from([0, 100]))
    def sell(document, amount):
        assume(is_valid(document))
        assert api.policy(**document) == document
        location = next(
            each["location_id"]
            for each in ok(api.admin.get("/v1/admin/capacity"))["locations"]
            if each["node_count"]
        )
        wanted = {"location": location, "memory": 1024, "cpu": amount, "disk": amount, "egg": 1}

        fits = api.availability(**wanted)["fits"]
        explained = ok(api.admin.post("/v1/admin/explain", json=wanted))
        answer = api.reserve(**wanted)

        assert (explained["node_id"] is not None) == fits
        if not answer.is_success:
            assert refusal(answer) == (409, "too_many_holds" if fits else "no_capacity")
            return
        hold = answer.json()
        [node] = [node for node in api.nodes(location) if node["node_id"] == hold["node_id"]]
        assert fits
        for resource, limit in node["total"].items():
            if limit is not None and node["reserved"][resource]:
                assert node["allocated"][resource] + node["reserved"][resource] <= limit
        granted.append(ok(api.cancel(hold)))

    sell()
    assert granted

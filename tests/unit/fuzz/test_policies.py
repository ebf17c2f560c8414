"""A policy is refused with a reason, or else it is kept as written."""

import json
import math
from datetime import date

import pytest
from hypothesis import example
from hypothesis import strategies as st

from app.errors import InvalidRequest, SetupError
from app.placement.policy import Policy
from app.policy.files import as_json, as_toml, read_policy_file
from app.policy.store import checked_policy
from app.strict_json import parse_json
from tests.support.damage import REMOVED, damaged, mistyped
from tests.support.fuzzing import fuzz
from tests.support.random_policies import is_valid, policies

JUNK = [REMOVED, None, True, "", "\x00", "\ud800", "auto", [], [[]], {}, {"": 1}, -1, 0.5, 10**30]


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

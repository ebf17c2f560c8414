"""Strict JSON agrees with the standard parser, but for what it says that it refuses."""

import json
from unittest.mock import patch

import pytest
from hypothesis import example
from hypothesis import strategies as st

from app import strict_json
from app.errors import InvalidRequest, MalformedRequest
from app.strict_json import parse_json
from tests.support.damage import any_text, mistyped, places_in
from tests.support.fuzzing import fuzz

words = st.text('[]{},:"\\ a\n\xe9', max_size=6)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e308, 1e308) | words
documents = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=12
)
KEYS = [*'[]{},:"\\ 0-.e\x00\ud800', "NaN", "-Infinity", "null", '"a":1,', "\\u"]


def depth_of(document):
    if not isinstance(document, dict | list):
        return 0
    inside = document.values() if isinstance(document, dict) else document
    return 1 + max(map(depth_of, inside), default=0)


def unambiguous(text):
    """The standard parser, told to refuse a repeated name and what JSON has no number for."""

    def members(pairs):
        if len(dict(pairs)) < len(pairs):
            raise ValueError("repeated")
        return dict(pairs)

    return json.loads(text, object_pairs_hook=members, parse_constant=int)


@fuzz(
    300, document=documents, deepest=st.integers(1, 4), most=st.integers(0, 12), wide=st.booleans()
)
def test_just_the_documents_past_a_limit_are_refused(document, deepest, most, wide):
    text = json.dumps(document, indent=1 if wide else None)
    within = depth_of(document) <= deepest and len(list(places_in(document))) <= most

    with patch.multiple(strict_json, DEEPEST_NESTING=deepest, MOST_VALUES=most):
        if within:
            assert parse_json(text) == document
        else:
            with pytest.raises(InvalidRequest, match=r"levels deep|values"):
                parse_json(text)


@fuzz(400, text=mistyped(documents.map(json.dumps), KEYS) | any_text)
@example(text="\x1f")
def test_damaged_text_is_read_as_the_standard_says_or_refused(text):
    try:
        expected = unambiguous(text.strip(" \t\r\n") or "{}")
    except ValueError:
        with pytest.raises((MalformedRequest, InvalidRequest)):
            parse_json(text)
    else:
        assert repr(parse_json(text)) == repr(expected)  # which tells 1 from 1.0 and true


@fuzz(50, opening=st.sampled_from(["[", '{"a":']), before=mistyped(documents.map(json.dumps), KEYS))
def test_no_beginning_lets_deep_nesting_reach_the_parser(opening, before):
    with pytest.raises((MalformedRequest, InvalidRequest)):
        parse_json(f"[{before},{opening * 5000}")

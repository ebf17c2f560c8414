"""Wherever a parser of JSON or TOML stops, there is a hint that can be printed, or none."""

import tomllib

from hypothesis import strategies as st

from app.syntax_hints import hint_for_json, hint_for_toml
from tests.support.damage import any_text, mistyped
from tests.support.fuzzing import fuzz

KEYS = [*"[]{}=:;,'\"#\\\r\n\x00\x85\xa0\u200b\u201c\u2028\ud800", "//", "True", "\r\n", '"""']
JSON = '{"memory": 1024, "labels": ["nvme"], "strict": true}'
TOML = '[defaults]\r\nlabels = ["nvme"]\ndrain = true\n\n[nodes.1]\ncost = 1.5\n'


@fuzz(60, text=mistyped(st.just(JSON), KEYS) | any_text)
def test_any_place_in_json(text):
    for position in range(len(text) + 1):
        hint = hint_for_json(text, position)
        assert hint is None or (hint.isascii() and hint.isprintable())


@fuzz(200, text=mistyped(st.just(TOML), KEYS) | any_text)
def test_any_error_in_toml(text):
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = hint_for_toml(text, str(error))
        assert hint is None or (hint.isascii() and hint.isprintable())

"""A cursor leads back to its position, and nothing but a cursor of that list leads anywhere."""

import base64
import re

import pytest
from hypothesis import strategies as st

from app.db.paging import cursor_for, position_in
from app.errors import InvalidRequest
from tests.support.damage import any_text, mistyped
from tests.support.fuzzing import fuzz

positions = st.integers(0, 10**18 - 1)
cursors = positions.map(lambda position: cursor_for("events", position))
forged = mistyped(st.integers().map("events:{}".format), "0-+_ :\n\x00\u0663").map(
    lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")
)


@fuzz(100, position=positions)
def test_a_cursor_fits_a_url_and_only_its_own_list(position):
    cursor = cursor_for("events", position)

    assert re.fullmatch(r"[\w-]+", cursor, re.ASCII)
    assert position_in("events", cursor, field="after") == position
    with pytest.raises(InvalidRequest):
        position_in("reservations", cursor, field="cursor")


@fuzz(400, text=mistyped(cursors, "AMz09=+/-_ \n\x00\xe9\ud800") | forged | any_text)
def test_whatever_is_accepted_is_a_cursor_that_roost_could_have_given(text):
    try:
        position = position_in("events", text, field="after")
    except InvalidRequest as refused:
        assert refused.detail.startswith("after: ")  # noqa: PT017
    else:
        assert cursor_for("events", position) == text
        assert 0 <= position < 2**63  # what Postgres can compare it with

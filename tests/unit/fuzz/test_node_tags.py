"""A damaged tag from Pterodactyl 2 is refused as garbled, or is one that can be stored."""

import math

import pytest
from hypothesis import strategies as st

from app.demo.panel import SimulatedPanel
from app.panel.node_tags import read_tag
from app.panel.parsing import Garbled
from app.values import MAX_ID
from tests.support.client import http_client
from tests.support.damage import REMOVED, damaged
from tests.support.fuzzing import fuzz

JUNK = [REMOVED, None, True, "", "\x00", "\ud800", [], [None], {}, -2, 0.5, 10**30, math.nan]


@pytest.fixture(scope="module")
def item():
    """A game's tag, with only the ids of its node and its egg, so that damage is seldom wasted."""
    with SimulatedPanel("pterodactyl2") as panel, http_client(panel.url, panel.key) as http:
        panel.add_egg("Raid", games=["raid"])
        panel.add_node(games=["raid"])
        headers = {"Accept": "application/json"}
        [item] = http.get("/api/application/tags?include=nodes,eggs", headers=headers).json()[
            "data"
        ]
    for listed in item["attributes"]["relationships"].values():
        for each in listed["data"]:
            each["attributes"] = {"id": each["attributes"]["id"]}
    return item


def test_the_whole_tag_is_read_as_it_is(item):
    assert read_tag(item) == (1, "raid", True, [1], [2])


@fuzz(150, data=st.data())
def test_a_damaged_tag_is_refused_or_can_be_stored(item, data):
    try:
        tag = read_tag(data.draw(damaged(st.just(item), st.sampled_from(JUNK))))
    except Garbled:
        return

    assert b"\0" not in tag.slug.encode()
    assert all(1 <= each <= MAX_ID for each in (tag.id, *tag.egg_ids))
    assert tag.node_ids in ([1], [])

"""A damaged reply from the panel is refused or distrusted, and never shows more room than there is.

Damage is a value that is lost or is of the wrong kind. Another figure that is well formed is the
panel's word, which no parser can doubt.
"""

import itertools
import math
import operator

import pytest
from hypothesis import strategies as st

from app.demo.panel import SECRET_MARKER, SimulatedPanel
from app.panel import parsing
from app.panel.errors import PanelError
from app.placement.sizes import RESOURCES, total
from tests.support.client import http_client
from tests.support.damage import REMOVED, damaged, places_in, replaced
from tests.support.fuzzing import fuzz

JUNK = [REMOVED, None, "", "\x00", SECRET_MARKER, [], [None], {}, -2, 0.5, 10**30, math.nan]


@pytest.fixture(scope="module", params=["pterodactyl", "pelican"])
def reply(request):
    """A page with one node, two servers, and a free port."""
    with SimulatedPanel(request.param) as panel, http_client(panel.url, panel.key) as http:
        node = panel.add_node(memory=8192, disk=50_000, cpu=800, ports=3, memory_overallocate=10)
        panel.add_server(node, memory=1024, disk=2000, cpu=100, external_id="1042")
        panel.add_server(node, memory=2048, disk=3000, cpu=200)
        query = {"include": "servers,allocations"}
        headers = {"Accept": "application/json"}
        return http.get("/api/application/nodes", params=query, headers=headers).json()


def read(reply):
    return parsing.node_reports(parsing.page(reply).items, with_contents=True)


def room_in(report):
    node, used = report.node, total(server.size for server in report.contents.servers)
    for resource, size, taken in zip(RESOURCES, node.size, used, strict=True):
        over = getattr(node, f"{resource}_overallocate") or 0
        yield math.inf if size is None or over == -1 else size * (100 + over) // 100 - taken


def free_ports(report):
    return {port.id for port in report.contents.allocations if not port.assigned}


def check(truth, damaged_reply):
    try:
        reports = read(damaged_reply)
    except PanelError as refusal:
        assert SECRET_MARKER not in str(refusal)  # noqa: PT017
        return
    for report in reports:
        assert SECRET_MARKER not in (report.problem or "")
        if not report.problem and not report.is_torn:
            assert (report.id, report.node.kind) == (truth.id, truth.node.kind)
            assert all(map(operator.le, room_in(report), room_in(truth)))
            assert free_ports(report) <= free_ports(truth)
            assert (report.node.public, report.node.maintenance_mode) == (True, False)


def test_the_whole_reply_is_read_as_it_is(reply):
    [report] = read(reply)

    cpu = 500 if report.node.kind == "pelican" else math.inf
    assert list(room_in(report)) == [9011 - 3072, cpu, 45_000]
    assert (len(free_ports(report)), report.problem, report.is_torn) == (1, None, False)


def test_no_single_damage_shows_more_room(reply):
    [truth] = read(reply)
    harmful = []

    for place, junk in itertools.product(places_in(reply), JUNK):
        try:
            check(truth, replaced(reply, place, junk))
        except AssertionError:
            harmful.append((place, junk))

    assert harmful == []


@fuzz(100, data=st.data())
def test_nor_do_several_together(reply, data):
    [truth] = read(reply)

    check(truth, data.draw(damaged(st.just(reply), st.sampled_from(JUNK))))


@fuzz(20, random=st.randoms())
def test_the_spellings_of_php_are_read_as_the_same_values(reply, random):
    def respelt(value):
        if isinstance(value, dict):
            return {name: respelt(member) for name, member in value.items()}
        if isinstance(value, list):
            return list(map(respelt, value))
        if isinstance(value, bool):
            return random.choice([value, int(value), str(int(value))])
        return random.choice([value, str(value), float(value)]) if type(value) is int else value

    assert read(respelt(reply)) == read(reply)

"""The client against replies recorded from, or read out of, the real panels."""

import pytest

from app.panel.errors import Denied, NotFound, Overloaded
from app.placement.sizes import Limits, Size
from tests.support.panel_client import BASE, ask
from tests.support.shared import reference

both_panels = pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])


@pytest.fixture
def serve(respx_mock, flavour):
    def serve(path, name):
        status = reference("panel/samples/index.json")[flavour][f"{name}.json"]["status"]
        body = reference(f"panel/samples/{flavour}/{name}.json")
        respx_mock.get(BASE + path).respond(status, json=body)

    return serve


@both_panels
def test_the_node_list_tells_which_panel_it_is(serve, flavour):
    serve("/nodes", "nodes_list")

    listing = ask(lambda panel: panel.nodes())

    first, second, third = (report.node for report in listing.reports)
    pelican = flavour == "pelican"
    assert listing.kind == flavour
    assert first.size == Limits(65536, 1600 if pelican else None, 512000)
    assert first.sums.size == Size(4096, 200 if pelican else 0, 20480)
    assert (second.public, second.memory_overallocate) == (False, -1)
    assert third.maintenance_mode
    assert third.size == (Limits() if pelican else Limits(16384, None, 128000))


@both_panels
def test_a_page_of_nodes_adds_up_and_keeps_no_secret(serve):
    serve("/nodes", "nodes_include_servers_allocations")

    reports = ask(lambda panel: panel.node_page(1, 10))

    assert [len(report.contents.servers) for report in reports] == [2, 1, 0]
    for report in reports:
        assert report.node.sums.memory == sum(server.memory for server in report.contents.servers)
    assert "2001:db8::10" in {port.ip for port in reports[0].contents.allocations}
    assert "CANARY" not in repr(reports)


@both_panels
def test_a_forbidden_include_is_an_error(serve):
    serve("/nodes/1", "node_include_null_resource")
    with pytest.raises(Denied, match="Servers and Allocations"):
        ask(lambda panel: panel.node(1))


@both_panels
def test_servers_are_read_and_a_404_proves_one_gone(serve):
    serve("/servers/12", "server_one")
    serve("/servers/13", "error_404")
    serve("/servers", "servers_middle_page")

    assert ask(lambda panel: panel.server(12)).server.status == "suspended"
    assert ask(lambda panel: panel.server(13)) is None
    assert ask(lambda panel: panel.census()).total == 3


def test_pterodactyl_has_locations(serve):
    serve("/locations", "locations_list")

    assert ask(lambda panel: panel.kind()) == "pterodactyl"
    assert [place.short for place in ask(lambda panel: panel.locations())] == ["fra", "syd"]


@pytest.mark.parametrize("flavour", ["pelican"])
def test_a_404_about_the_route_proves_nothing_about_a_record(serve):
    serve("/locations", "error_404_locations_route")
    serve("/servers/1", "error_404_locations_route")

    assert ask(lambda panel: panel.kind()) == "pelican"
    with pytest.raises(NotFound):
        ask(lambda panel: panel.server(1))


@pytest.mark.parametrize(
    ("sample", "error", "cure"),
    [
        ("error_401", Denied, "rejects ROOST_PANEL_KEY"),
        ("error_403_permission", Denied, "Read permission on Servers"),
        ("error_403_not_admin", Denied, "not an administrator"),
        ("error_400_two_factor", Denied, "two-factor"),
        ("error_503_maintenance", Overloaded, "503"),
    ],
)
def test_each_refusal_names_its_cure(serve, sample, error, cure):
    serve("/servers", sample)
    with pytest.raises(error, match=cure):
        ask(lambda panel: panel.census())

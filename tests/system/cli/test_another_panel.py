"""A live and a staging Roost that end up on one database."""

import pytest

from app.demo.panel import SimulatedPanel
from tests.support.client import ok
from tests.support.processes import is_listening
from tests.support.releases import RELEASES, Release
from tests.support.replica import eventually

REFUSED = "The database belongs to another panel"


@pytest.fixture
def other():
    with SimulatedPanel("pterodactyl") as other:
        yield other


@pytest.fixture
def staging(other):
    return {"panel_url": other.url, "panel_key": other.key}


def test_staging_neither_serves_nor_changes_the_live_database(
    roost, node, database, other, staging
):
    roost.output("sync")
    roost.output("backup", "roost.dump")
    before = database.everything()

    assert REFUSED in roost.complaint("sync", **staging)  # Even with no node to tell by.
    other.add_node()
    for command in (
        "serve --port 0",
        "keys create --role admin --client x",
        "restore roost.dump --yes",
    ):
        assert REFUSED in roost.complaint(*command.split(), **staging)

    assert database.everything() == before


def test_an_older_releases_database_is_refused_before_it_is_migrated(roost, empty, other, staging):
    Release(RELEASES[0]).restore(empty)
    other.add_node()
    before = empty.everything()

    for command in ("serve --port 0", "sync"):
        assert REFUSED in roost.complaint(*command.split(), database_url=empty.url, **staging)

    assert empty.everything() == before


def test_a_new_address_is_not_served_until_it_answers(roost, node, panel, other, staging):
    roost.output("sync")
    other.add_node()
    other.stop()
    panel.stop()
    moved = roost.start("serve", panel_url=panel.url.replace("127.0.0.1", "localhost"))
    stranger = roost.start("serve", **staging)

    for service in (moved, stranger):
        eventually(lambda service=service: "will not serve until" in service.output, seconds=60)
        eventually(lambda service=service: not is_listening(service.port))
    panel.start()
    other.start()

    assert moved.wait_for().api.hold()["node_id"] == node.id
    assert stranger.process.wait(60) == 1
    assert REFUSED in stranger.output


def test_live_holds_are_served_after_a_restart_in_an_outage(roost, node, panel, start, replicas):
    hold = start().hold()
    replicas.pop().stop()
    panel.stop()

    service = roost.start("serve").wait_for()

    assert ok(service.api.confirm(hold, external_id="1042"))["status"] == "confirmed"


def test_a_roost_stops_when_its_database_becomes_another_panels(roost, node, other, staging):
    other.add_node()
    service = roost.start("serve").wait_for()

    roost.output("sync", "--adopt", **staging)

    assert service.process.wait(60) == 1
    assert REFUSED in service.output
    assert "Traceback" not in service.output

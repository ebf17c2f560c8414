"""Gateway orders and the line for room. An order has been paid for."""

import pytest

from app.reservations import line_watch
from tests.support.billing import panel_error
from tests.support.calls import slow
from tests.support.client import limited_by, ok


@pytest.fixture
def node(panel, monkeypatch):
    monkeypatch.setattr(line_watch, "CHECK_SECONDS", 3600)
    return panel.add_node(memory=4096)


def test_an_order_comes_after_the_shortfalls_and_before_those_who_wait(node, gateway, database):
    api, billing = gateway()
    late = ok(api.release(api.hold(memory=2048)))
    api.hold(memory=4096)
    waiting = api.waiting(memory=2048)
    assert limited_by(api.confirm(late, external_id="late")) == ["memory"]
    database.pass_time(901)

    billing.created("first", memory=2048)

    assert panel_error(billing.create("second", memory=2048))[0] == 400
    assert (api.get(late)["status"], api.get(waiting)["status"]) == ("confirmed", "waiting")


@pytest.mark.parametrize("paid", [False, True])
def test_an_order_with_the_id_of_one_in_line_is_that_order(node, gateway, panel, paid):
    api, billing = gateway()
    filler = api.hold(memory=3072)
    hold = api.waiting(memory=2048, external_id="7")
    if paid:
        api.confirm(hold)
    before = api.get(hold)
    assert panel_error(billing.create("7", memory=2048))[0] == 400

    with slow(panel, lambda: billing.create("7", memory=1024)) as answer:
        ok(api.release(filler))
        assert (api.get(hold), api.memory_on(node)) == (before, (0, 1024))

    server = ok(answer.result(), 201)["attributes"]
    sold = api.get(hold)
    assert (sold["status"], sold["server_id"], sold["shortfall"]) == (
        "fulfilled",
        server["id"],
        None,
    )
    assert (len(api.reservations()), api.memory_on(node)) == (2, (1024, 0))


def test_a_resize_fulfils_the_upgrade_that_is_in_line_for_it(node, gateway, panel, database):
    server = panel.add_server(node, memory=1024)
    api, billing = gateway()
    upgrade = ok(api.release(ok(api.upgrade(server, memory=4096), 201)))
    filler = api.hold()
    assert limited_by(api.confirm(upgrade)) == ["memory"]

    ok(billing.resize(server, memory=2048))
    ok(api.release(filler))
    assert (api.get(upgrade)["status"], api.memory_on(node)) == ("confirmed", (2048, 2048))
    ok(billing.resize(server, memory=4096))

    assert [hold["status"] for hold in api.reservations()] == ["expired", "fulfilled"]

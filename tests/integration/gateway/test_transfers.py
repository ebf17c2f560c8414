"""A server that staff are transferring counts on both of its nodes."""

import pytest

from tests.support.billing import deploy, panel_error
from tests.support.client import limited_by, ok

every_panel = pytest.mark.parametrize("flavour", ["pterodactyl", "pterodactyl2", "pelican"])


@every_panel
@pytest.mark.parametrize("outcome", ["finish", "fail", "delete"])
def test_a_transfer_takes_its_room_until_it_ends(outcome, panel, gateway):
    source = panel.add_node(memory=4096)
    target = panel.add_node(memory=8192, location=panel.add_location("us"))
    server = panel.add_server(source, memory=4096)
    api, billing = gateway()
    panel.begin_transfer(server, target)
    api.sync()

    orders = [billing.create(name, memory=4096, deploy=deploy(tags=[])) for name in "12"]

    assert [order.status_code for order in orders] == [201, 400]
    assert (api.memory_on(source), api.memory_on(target, "us")) == ((4096, 0), (4096, 4096))
    ends = {"finish": panel.finish_transfer, "fail": panel.fail_transfer}
    ends.get(outcome, panel.delete_server)(server)
    api.sync()
    assert api.memory_on(source) == (4096 if outcome == "fail" else 0, 0)
    assert api.memory_on(target, "us") == (8192 if outcome == "finish" else 4096, 0)


def test_a_server_grows_only_if_both_of_its_nodes_have_the_room(panel, gateway):
    source, target = panel.add_node(memory=65536), panel.add_node(memory=4096)
    server = panel.add_server(source, memory=1024)
    panel.begin_transfer(server, target)  # before Roost's first read
    api, billing = gateway()

    assert panel_error(billing.resize(server, memory=4097)) == (400, "DisplayException")
    assert limited_by(api.upgrade(server, memory=4097)) == ["memory"]
    ok(billing.resize(server, memory=2048))
    assert api.memory_on(target) == (0, 2048)
    ok(api.upgrade(server, memory=4096), 201)
    assert api.memory_on(target) == (0, 4096)

    panel.finish_transfer(server)
    api.poll()
    assert (api.memory_on(source), api.memory_on(target)) == ((0, 0), (2048, 2048))


def test_a_hold_whose_room_a_transfer_takes_is_at_risk_until_that_fails(panel, start):
    source, target = panel.add_node(memory=4096), panel.add_node(memory=4096)
    server = panel.add_server(source, memory=4096)
    api = start()
    hold = api.paid_hold()

    panel.begin_transfer(server, target)
    api.sync()
    assert api.get(hold)["at_risk"] == "node_overfull"

    panel.fail_transfer(server)
    api.sync()
    assert api.get(hold)["at_risk"] is None

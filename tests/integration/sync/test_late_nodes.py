"""A sale counts once even while its node cannot be read again."""

import pytest

from app.demo.panel import Reply
from tests.support.client import ok


@pytest.mark.parametrize("looks_up", [True, False], ids=["protected", "control"])
def test_servers_and_upgrades_are_handed_over_without_the_node(panel, start, monkeypatch, looks_up):
    if not looks_up:
        monkeypatch.setattr("app.sync.late_nodes._newly_changed", lambda *_: [])
    node = panel.add_node(ports=20)
    old = panel.add_server(node, memory=1000)
    for _ in range(12):  # so that the old one is not among the newest
        panel.add_server(node, memory=1)
    api = start()
    holds = [api.paid_hold(name, memory=2000, ports={"count": 2}) for name in "ab"]
    ok(api.confirm(ok(api.upgrade(old, memory=1500), 201)))
    panel.interceptor = lambda call, _: Reply(418) if call.path == f"/nodes/{node.id}" else None

    old.memory = 1500
    for hold in holds:
        ports = [port["id"] for port in hold["allocations"]]
        panel.add_server(node, memory=2000, external_id=hold["external_id"], allocations=ports)
    api.poll()

    assert api.memory_on(node) == (5512, 0 if looks_up else 4500)
    assert api.node(node)["free_ports"] == 3

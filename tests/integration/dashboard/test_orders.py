"""An order's page tells its story and offers its cure, in a real browser."""

import re

from playwright.sync_api import expect

from tests.support.browser import aside
from tests.support.client import limited_by, ok, refusal


def test_an_order_tells_its_story(host, api, panel, nodes):
    alder, birch, cedar = nodes
    hold = api.hold(memory=2048, external_id="cart-1")
    host.order(hold).sees("alder ranked first")
    ok(api.edit(hold, memory=4096, external_id="1042"))
    host.order(hold).sees("Asked for 2 GiB of memory")
    host.sees("Memory: from 2 GiB to 4 GiB.", "External id: from cart-1 to 1042.")
    host.press("Extend").sees("Order 1042 is held until", "Deadline: from")

    sent = host.page.locator("#move").evaluate("form => Object.fromEntries(new FormData(form))")
    host.press("Move to another node").sees("has moved from alder to birch", within="#notice")
    again = host.page.request.post(f"{api.url}/dashboard/reservations/{hold['id']}/move", form=sent)
    assert (again.status, api.history(hold).count("moved")) == (200, 1)

    ok(api.confirm(hold))
    host.fill("Reason", "abandoned").press("Cancel hold").sees("It has been paid for since")
    assert api.get(hold)["status"] == "confirmed"
    expect(host.field("Reason")).to_have_value("abandoned")

    birch.memory = 1024
    api.sync()
    host.order(hold).sees("Node over its limit").does_not_see("node_overfull")
    birch.memory = 16384
    server = panel.add_server(cedar, memory=4096, external_id="1042", status="installing")
    api.sync()
    host.order(hold).sees("Server 1 appeared on cedar", "Node: birch was held, and the server has")
    host.sees("Why it was held on birch", "made on cedar instead", within="#decision")
    panel.delete_server(server)
    api.sync()
    host.order(hold).sees("Server 1 was deleted before it was installed", "held again, on birch")

    server = panel.add_server(birch, memory=4096, external_id="1042")
    api.sync()
    panel.transfer(server, cedar)
    panel.delete_node(alder)
    api.sync()
    host.order(hold).sees("Server runs on cedar", "since been transferred to cedar")
    host.sees("Node: from alder (deleted) to birch.", "was transferred from birch to cedar")
    panel.delete_server(server)
    api.sync()
    host.order(hold).sees("Server 2 has been deleted").does_not_see("Runs on")

    paid = api.paid_hold("refund")
    host.order(paid).press("Cancel hold").sees("Order refund is cancelled")
    assert ["has been paid for" in question for question in host.questions] == [False, True]


def test_each_problem_has_its_cure_at_hand(host, api, panel, nodes, database):
    alder, *others = nodes
    for node in others:
        node.maintenance_mode = True
    api.sync()
    hold = api.paid_hold("lost-port")
    panel.delete_allocation(hold["allocations"][0]["id"])
    api.sync()
    host.order(hold).sees("Port lost", "no other node has room").does_not_see("Move to another")
    host.press("Give it new ports").sees("is held on alder, with", "It is no longer at risk")
    assert api.get(hold)["at_risk"] is None

    twin = api.hold()
    assert refusal(api.confirm(twin, external_id="lost-port"))[1] == "external_id_in_use"
    host.order(twin).press("Confirm it again").sees("Another live hold has", within="#rejection")
    host.fill("New external id", "own-id").press("Use this id").sees("It is now order own-id")
    assert api.get(twin)["shortfall"] is None

    late = api.hold(memory=8192)
    aside(database.pass_time, 1000)
    server = panel.add_server(alder, memory=8192)
    api.sync()
    limited_by(api.confirm(late, external_id="742"))
    host.order(late).sees("Paid, no room", "Open eu", within="#problems")
    host.sees("number 1 of 1 in line in eu", "8192 MiB of memory was asked for")
    for number in range(3):
        api.hold(memory=1, external_id=f"1742{number}", customer="Zoë Ray")

    def found(query):
        return re.findall(r'<tr id="(\w+)"', host.open(f"/reservations?{query}").page.content())

    assert found("q=742")[0] == found("q=%23742")[0] == late["id"]
    assert (len(found("q=742")), len(found("q=ZOË RAY"))) >= (4, 3)
    assert found("shortfall=true") == [late["id"]]
    with host.page.expect_download() as download:
        host.page.get_by_role("link", name="Export as CSV").click()
    assert re.findall(r"res_\w{24}", download.value.path().read_text()) == [late["id"]]

    upgrade = ok(api.upgrade(server, memory=9000), 201)
    by_hand = panel.add_server(alder, memory=8192, external_id="742")
    api.sync()
    host.order(upgrade).sees("transfer its server", within="#problems").does_not_see("Move")
    host.order(late).sees(f"Server {by_hand.id} appeared on alder").does_not_see("Paid, no room")
    assert found(f"q={by_hand.id}")[0] == late["id"]

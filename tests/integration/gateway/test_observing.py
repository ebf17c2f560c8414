"""`observe` changes nothing, and records what `enforce` would have done."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from app.demo.panel import Reply
from tests.support.billing import Billing, server_order, writes
from tests.support.client import at_once, ok
from tests.support.replica import eventually


def observed(api, count):
    eventually(lambda: len(api.events(type="gateway.observed")) >= count)
    return [event["data"] for event in api.events(type="gateway.observed")]


def test_calls_pass_as_they_came_even_without_a_database(panel, gateway, database):
    server = panel.add_server(panel.add_node(maintenance_mode=True))
    _, billing = gateway("observe")
    direct = Billing(panel.url, panel.key)
    body = json.dumps(server_order(None), indent=3).encode()

    for outage in (False, True):
        database.refuse_connections(outage)
        answer = billing.http.post(
            "/servers", content=body, headers={"Content-Type": "application/json"}
        )
        assert (answer.status_code, writes(panel)[-1].content) == (201, body)
        assert billing.deployable().content == direct.deployable().content
        assert billing.create(memory="x").content == direct.create(memory="x").content
        ok(billing.resize(server, memory=server.memory + 1))


def test_a_rush_is_judged_as_it_would_have_been_enforced(panel, gateway, monkeypatch):
    monkeypatch.setattr("app.gateway.observer.LONGEST_DELAY", 30)
    panel.add_node(memory=4096)
    panel.commit_seconds = 1
    api, billing = gateway("observe")

    answers = at_once(
        [partial(billing.create, str(n), allocation={"default": n + 1}) for n in range(10)]
    )

    assert [answer.status_code for answer in answers] == [201] * 10
    assert sorted(each["oversold"] for each in observed(api, 10)) == [False] * 4 + [True] * 6
    assert api.reservations() == []


def test_a_hold_that_is_fulfilled_frees_none_of_its_servers_ports(panel, gateway):
    node = panel.add_node()
    api, billing = gateway("observe")
    hold = api.hold(external_id="1042", ports={"count": 3})
    primary, *others = (port["id"] for port in hold["allocations"])

    billing.created(allocation={"default": primary, "additional": others})

    observed(api, 1)
    assert [each["status"] for each in api.reservations()] == ["fulfilled"]
    assert api.node(node)["free_ports"] == 17


def test_the_report_sums_up_for_a_host_who_is_deciding(panel, gateway, roost):
    assert "No order was observed" in roost.output("gateway", "report")
    busy = panel.add_node(memory=65536)
    api, billing = gateway("observe")
    api.policy(defaults={"cpu_threads": 2})
    billing.created("fine", cpu=200)
    billing.created("over", cpu=100)
    busy.public = False
    only_choice, better = panel.add_node(memory=2048), panel.add_node(memory=65536)
    api.poll()
    better.public = False  # for the panel's own choice; Roost has not polled since
    server = billing.created("elsewhere")
    ok(billing.resize(panel.servers[server["id"]], memory=4096))
    billing.create("too big", memory=99999)
    Billing(api.url, "a stranger's key").create("never counted")

    events = {each["external_id"]: each for each in observed(api, 5) if each["call"] == "create"}
    assert (events["elsewhere"]["node_id"], events["elsewhere"]["would_node_id"]) == (
        only_choice.id,
        better.id,
    )
    report = json.loads(roost.output("gateway", "report", "--json"))
    assert report["orders"] == {
        "seen": 4,
        "refused": 2,
        "oversold": 1,
        "elsewhere": 1,
        "unjudged": 0,
    }
    assert report["resizes"] == {
        "seen": 1,
        "refused": 1,
        "oversold": 1,
        "elsewhere": 0,
        "unjudged": 0,
    }
    lines = [line.split() for line in roost.output("gateway", "report").splitlines()]
    assert ["Would", "have", "been", "refused", "2", "1"] in lines


def test_orders_that_the_panel_fails_are_counted_and_oversell_nothing(panel, gateway, monkeypatch):
    """Roost judges that the first two have the room. They fail, which leaves it to others."""
    monkeypatch.setattr("app.gateway.observer.LONGEST_DELAY", 30)
    panel.add_node(memory=3072)
    api, billing = gateway("observe")
    go_on = threading.Event()

    def crash(call, reply):
        if call.body.get("name") == "doomed":
            go_on.wait(30)
            return Reply.json(500, {"errors": [{"code": "QueryException"}]})
        return None

    panel.interceptor = crash
    with ThreadPoolExecutor(7) as threads:
        for name in "ab":
            threads.submit(billing.create, name, name="doomed", user=None)
        eventually(lambda: len(writes(panel)) == 2)
        for port in range(1, 6):
            threads.submit(billing.create, str(port), allocation={"default": port})
        eventually(lambda: len(panel.servers) == 5)
        go_on.set()

    events = observed(api, 7)
    assert sorted(each["panel_status"] for each in events) == [201] * 5 + [500] * 2
    assert sorted(each["server_id"] for each in events if each["oversold"]) == [4, 5]

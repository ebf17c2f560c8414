"""A hold's life: create, read, confirm, extend, cancel, expire."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.client import invalid_fields, limited_by, ok, ports_of, refusal
from tests.support.replica import eventually


@pytest.fixture
def node(panel):
    return panel.add_node(memory=4096)


@pytest.fixture
def api(node, start):
    return start()


def lifetime(hold):
    return datetime.fromisoformat(hold["expires_at"]) - datetime.fromisoformat(hold["created_at"])


def test_a_hold_takes_its_size_and_one_port(api, node, panel):
    before = api.node(node)

    hold = api.hold(
        memory=3072,
        cpu=200,
        disk=20480,
        external_id=1042,
        customer="c-77",
        metadata={"b": 1, "a": []},
    )

    port = panel.allocations[hold["allocations"][0]["id"]]
    assert hold["id"].startswith("res_")
    assert hold["created_at"].endswith("Z")
    assert lifetime(hold) == timedelta(seconds=900)
    assert hold == {
        **hold,
        "kind": "create",
        "status": "pending",
        "location_id": "1",
        "node_id": node.id,
        "memory": 3072,
        "cpu": 200,
        "disk": 20480,
        "allocations": [{"id": port.id, "ip": port.ip, "port": 25584}],
        "external_id": "1042",
        "customer": "c-77",
        "server_id": None,
        "at_risk": None,
        "shortfall_at": None,
    }
    assert api.get(hold) == hold
    assert list(api.get(hold)["metadata"].items()) == [("b", 1), ("a", [])]
    after = api.node(node)
    assert after["reserved"] == {"memory": 3072, "cpu": 200, "disk": 20480}
    assert (after["available"]["memory"], after["utilization"]["memory"]) == (1024, 75)
    assert after["free_ports"] == before["free_ports"] - 1


def test_an_exact_fit_passes_and_one_more_does_not(api):
    assert limited_by(api.reserve(memory=4097)) == ["memory"]
    api.hold(memory=4096)
    assert limited_by(api.reserve(memory=1)) == ["memory"]
    assert len(api.reservations()) == 1


def test_an_abandoned_checkout_frees_its_room_without_a_sweep(api, node, database):
    abandoned = api.hold(memory=4096, ttl_seconds=600, external_id="41")
    database.pass_time(601)

    assert api.get(abandoned)["status"] == "expired"
    assert [hold["id"] for hold in api.reservations(status="expired")] == [abandoned["id"]]
    assert api.reservations(status="pending") == []
    assert api.availability()["max_memory"] == 4096
    assert api.memory_on(node) == (0, 0)
    assert api.history(abandoned) == ["created"], "reads record nothing"
    assert ports_of(api.hold(memory=4096, external_id="41")) == ports_of(abandoned)
    assert api.history(abandoned) == ["created", "expired"]


def test_a_view_in_memory_notices_a_deadline_pass(api):
    api.hold(memory=4096, ttl_seconds=1)
    eventually(lambda: api.availability()["max_memory"] == 4096)
    api.hold(memory=4096)


def test_the_sweep_counts_what_nothing_had_recorded(api, database):
    lapsing = [api.hold(ttl_seconds=60) for _ in range(2)]
    api.hold(ttl_seconds=600)
    database.pass_time(61)

    assert ok(api.admin.post("/v1/admin/expire")) == {"expired": 2}
    assert ok(api.admin.post("/v1/admin/expire")) == {"expired": 0}
    assert [api.history(hold) for hold in lapsing] == [["created", "expired"]] * 2


def test_the_built_in_sweep_records_expiry(node, start, database):
    api = start(sweep_interval=0.05)
    hold = api.hold()
    database.pass_time(901)
    eventually(lambda: api.history(hold) == ["created", "expired"])


def test_a_confirmed_hold_never_expires(api, node, database):
    hold = api.paid_hold(memory=4096)
    database.pass_time(30 * 86400)

    assert (api.get(hold)["status"], api.get(hold)["expires_at"]) == ("confirmed", None)
    assert api.memory_on(node) == (0, 4096)
    assert ok(api.extend(hold, ttl_seconds=60))["expires_at"] is None


def test_confirming_needs_an_external_id_now_or_earlier(api):
    nameless, named = api.hold(), api.hold(external_id="7")

    assert invalid_fields(api.confirm(nameless)) == ["external_id"]
    assert api.get(nameless) == nameless
    assert ok(api.confirm(named))["status"] == "confirmed"


def test_confirming_twice_is_safe_but_not_under_another_id(api):
    hold = api.paid_hold("Order-1")

    assert ok(api.confirm(hold)) == ok(api.confirm(hold, external_id="ORDER-1")) == hold
    assert refusal(api.confirm(hold, external_id="order-2")) == (409, "invalid_state")
    assert api.history(hold) == ["created", "confirmed"]


def test_an_external_id_belongs_to_one_live_hold(api, panel, node):
    first, other = api.hold(external_id="Ab"), api.hold()

    assert refusal(api.reserve(external_id=" aB ")) == (409, "external_id_in_use")
    assert refusal(api.edit(other, external_id="AB")) == (409, "external_id_in_use")
    assert refusal(api.confirm(other, external_id="AB")) == (409, "external_id_in_use")
    ok(api.cancel(first)), ok(api.cancel(other))
    api.hold(external_id="ab")

    panel.add_server(node, memory=1, external_id="Taken")
    api.sync()
    assert refusal(api.reserve(external_id="taken")) == (409, "external_id_in_use")


def test_a_lapsed_hold_elsewhere_lets_go_of_its_external_id(api, panel, database):
    panel.add_node(location=panel.add_location("us"))
    api.sync()
    api.hold(external_id="9")
    database.pass_time(901)

    assert api.hold(location="us", external_id="9")["location_id"] == "2"


def test_extending_only_moves_a_deadline_later_and_stops_at_eight_days(api):
    hold = api.hold(ttl_seconds=3600)
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).replace(microsecond=0)

    assert ok(api.extend(hold)) == hold
    assert ok(api.extend(hold, expires_at="0001-01-01T00:00:00+23:00")) == hold
    assert lifetime(ok(api.extend(hold, ttl_seconds=7200))) > timedelta(hours=2)
    in_berlin = (tomorrow + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%S+01:00")
    assert ok(api.extend(hold, expires_at=in_berlin))["expires_at"] == f"{tomorrow:%FT%TZ}"
    assert lifetime(ok(api.extend(hold, expires_at="9999-12-31T23:59:59-23:00"))) == timedelta(
        days=8
    )
    assert api.history(hold) == ["created", "extended", "extended", "extended"]


@pytest.mark.parametrize("action", ["extend", "edit", "move"])
def test_only_confirm_revives_a_hold(api, database, action):
    hold = api.hold()
    database.pass_time(901)
    assert refusal(getattr(api, action)(hold)) == (409, "reservation_expired")

    assert ok(api.cancel(hold))["status"] == "cancelled"
    assert refusal(getattr(api, action)(hold)) == (409, "invalid_state")
    assert refusal(api.confirm(hold, external_id="1")) == (409, "invalid_state")


def test_cancelling_frees_the_room_and_is_safe_to_repeat(api, node):
    hold = api.paid_hold(memory=4096)

    cancelled = ok(api.cancel(hold, reason="refunded"))

    assert cancelled["status"] == "cancelled"
    assert ok(api.cancel(hold)) == cancelled
    assert api.memory_on(node) == (0, 0)
    [event] = api.events(type="reservation.cancelled")
    assert (event["actor"], event["data"]["reason"]) == ("store", "refunded")


def test_lists_are_newest_first_and_page_without_gaps(api):
    made = [api.hold(memory=1, customer=f"c{n % 2}", external_id=f"E{n}")["id"] for n in range(5)]

    pages, cursor = [], ""
    while cursor is not None:
        page = ok(api.store.get("/v1/reservations", params={"limit": 2, "cursor": cursor}))
        pages.append([hold["id"] for hold in page["items"]])
        cursor = page["next_cursor"]
        api.hold(memory=1)

    assert pages == [made[:2:-1], made[2:0:-1], made[:1]]
    assert [hold["id"] for hold in api.reservations(customer="c1")] == [made[3], made[1]]
    assert [hold["id"] for hold in api.reservations(external_id="e2")] == [made[2]]


def test_each_hold_keeps_why_it_got_its_node(api, panel, node):
    roomy = panel.add_node(memory=65536)
    panel.add_node(memory=512)
    panel.add_node(maintenance_mode=True)
    api.sync()

    detail = ok(api.admin.get(f"/v1/admin/reservations/{api.paid_hold()['id']}"))

    decision = detail["decision"]
    assert [candidate["node_id"] for candidate in decision["candidates"]] == [roomy.id, node.id]
    assert (decision["turned_away"], decision["unsellable"]) == ({"memory": 1}, 1)
    assert [event["data"]["status"] for event in detail["history"]] == ["pending", "confirmed"]

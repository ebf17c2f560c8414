"""Ports: what may be asked for, and that each is sold once."""

from functools import partial

import asyncpg
import pytest

from tests.support import seams
from tests.support.client import at_once, invalid_fields, limited_by, ok, ports_of

SPARE_IP = "198.51.100.7"
DEDICATED = {"dedicated_ip": True}


def ips_of(hold):
    return {allocation["ip"] for allocation in hold["allocations"]}


def create_server(panel, hold, **fields):
    ports = [allocation["id"] for allocation in hold["allocations"]]
    node = panel.nodes[hold["node_id"]]
    return panel.add_server(node, external_id=hold["external_id"], allocations=ports, **fields)


def test_a_count_of_ports_comes_from_one_ip(panel, start):
    node = panel.add_node(ports=2)
    panel.add_ports(node, 3, ip=SPARE_IP)
    api = start()

    assert limited_by(api.reserve(ports={"count": 4})) == ["ports"]
    three, two = api.hold(ports={"count": 3}), api.hold(ports={"count": "2"})

    assert (ips_of(three), sorted(ports_of(three))) == ({SPARE_IP}, [25565, 25566, 25567])
    assert (ips_of(two), sorted(ports_of(two))) == ({node.ip}, [25565, 25566])
    assert limited_by(api.reserve()) == ["ports"]
    assert api.hold(ports={"count": 0})["allocations"] == []
    ok(api.cancel(two))
    assert api.node(node)["free_ports"] == 2


def test_ranges_decide_the_ports_and_so_the_node(panel, start):
    panel.add_node(memory=65536)
    small = panel.add_node(ports=[7777, 7778, 7779, 27015])
    api = start()
    wanted = {"count": 3, "ranges": ["7778-7790", 27015, "7779"]}

    hold = api.hold(ports=wanted)

    assert (hold["node_id"], sorted(ports_of(hold))) == (small.id, [7778, 7779, 27015])
    assert limited_by(api.reserve(ports={"ranges": ["7778-7790"]})) == ["ports"]
    assert limited_by(api.reserve(ports={"count": 2, "ranges": ["7777", "7777"]})) == ["ports"]


def test_per_range_takes_one_from_each_in_order_even_where_they_overlap(panel, start):
    panel.add_node(ports=[100, 101, 200, 201, 300, 301, 302])
    api = start()

    def per_range(*ranges, **more):
        return api.reserve(ports={"ranges": ranges, "per_range": True, **more})

    assert ports_of(ok(per_range("200", "100", count=5), 201)) == [200, 100]
    assert ports_of(ok(per_range("300-302", "300-301", "300"), 201)) == [302, 301, 300]
    assert limited_by(per_range("100-199", "101")) == ["ports"]


def test_adjacent_ports_skip_a_gap(panel, start):
    """pterodactyl/whmcs 8"""
    node = panel.add_node(ports=[27015, 27016, 27017, 27018])
    panel.add_server(node, allocations=[panel.allocations_on(node)[1].id])
    panel.add_ports(node, [27016], ip=SPARE_IP)
    api = start()
    pair = {"count": 2, "adjacent": True}

    assert ports_of(api.hold(ports=pair)) == [27017, 27018]
    assert limited_by(api.reserve(ports=pair)) == ["ports"], "27015 and 27016 are on two IPs"


def test_memory_without_a_free_port_is_not_for_sale(panel, start):
    """Jexactyl 453"""
    panel.add_server(panel.add_node(ports=1))
    api = start()

    shown = api.availability(memory=1024)

    assert (shown["has_capacity"], shown["fits"], shown["max_memory"]) == (False, False, 0)
    assert shown["resource_capacity"]["memory"]
    assert not ok(api.store.get("/v1/locations"))["items"][0]["has_capacity"]
    assert limited_by(api.reserve()) == ["ports"]


def test_a_crowd_on_two_replicas_gets_each_port_once(panel, start):
    panel.add_node(ports=9)
    apis = [start(), start()]

    answers = at_once([partial(api.reserve, memory=1, ports={"count": 2}) for api in apis * 5])

    sold = [port for answer in answers if answer.is_success for port in ports_of(answer.json())]
    assert len(sold) == len(set(sold)) == 8
    assert [limited_by(answer) for answer in answers if answer.is_error] == [["ports"]] * 6


def test_the_database_refuses_a_port_that_the_code_would_sell_twice(
    panel, start, database, monkeypatch
):
    panel.add_node(ports=1)
    api = start()
    seams.forget_held_ports(monkeypatch)
    first = api.hold()

    assert api.reserve().is_server_error
    assert [row["id"] for row in database.sql("SELECT id FROM reservations")] == [first["id"]]
    with pytest.raises(asyncpg.UniqueViolationError):
        database.sql("INSERT INTO held_ports SELECT * FROM held_ports")


def test_a_port_taken_or_deleted_in_the_panel_shows_as_lost(panel, start):
    node = panel.add_node()
    api = start()
    robbed, deleted, safe = (api.hold(ports={"count": 2}) for _ in range(3))

    thief = panel.add_server(node, allocations=[robbed["allocations"][1]["id"]])
    panel.delete_allocation(deleted["allocations"][0]["id"])
    api.sync()

    risks = [api.get(hold)["at_risk"] for hold in (robbed, deleted, safe)]
    assert risks == ["ports_lost", "ports_lost", None]
    assert api.history(robbed) == ["created", "at_risk"]
    mended = ok(api.edit(deleted, ports={"count": 2}))
    assert (mended["at_risk"], len(ports_of(mended))) == (None, 2)
    assert ports_of(deleted)[0] not in ports_of(mended)
    panel.delete_server(thief)
    api.sync()
    assert api.get(robbed) == robbed


def test_a_dedicated_ip_is_one_that_nobody_uses_and_others_leave_those_whole(panel, start):
    node = panel.add_node(ports=3)
    panel.add_ports(node, 3, ip=SPARE_IP)
    busy = panel.add_ports(node, 3, ip="198.51.100.8")
    panel.add_server(node, allocations=[busy[0].id])
    api = start()

    assert [ips_of(api.hold()) for _ in range(2)] == [{"198.51.100.8"}] * 2
    overflow, dedicated = api.hold(), api.hold(ports=DEDICATED)

    assert ips_of(overflow) | ips_of(dedicated) == {node.ip, SPARE_IP}
    assert limited_by(api.reserve(ports=DEDICATED)) == ["ports"]
    assert api.availability(memory=1)["remaining"] == 2
    ok(api.cancel(overflow))
    assert ips_of(api.hold(ports=DEDICATED)) == ips_of(overflow)

    panel.add_server(node, allocations=[dedicated["allocations"][0]["id"] + 1])
    api.sync()
    assert api.get(dedicated)["at_risk"] == "ports_lost", "its port is free, but not its IP"


def test_a_dedicated_ip_stays_exclusive_as_long_as_its_server_exists(panel, start, replicas):
    first = panel.add_node()
    second = panel.add_node(location=panel.add_location("us"))
    api = start()
    hold = api.paid_hold(ports=DEDICATED)
    server = create_server(panel, hold)
    api.sync()
    assert ok(api.cancel(hold))["status"] == "fulfilled"
    assert limited_by(api.reserve()) == ["ports"]

    replicas.pop().stop()
    api, other = start(), start()
    assert limited_by(api.reserve()) == limited_by(other.reserve()) == ["ports"]

    panel.transfer(server, second)
    api.sync()
    assert limited_by(other.reserve(location="us")) == ["ports"]
    assert ips_of(other.hold(ports=DEDICATED)) == {first.ip}

    panel.delete_server(server)
    api.sync()
    assert ips_of(other.hold(location="us")) == {second.ip}


def test_a_dedicated_ip_survives_a_transfer_after_its_server_was_given_another_port(panel, start):
    first = panel.add_node()
    second = panel.add_node(location=panel.add_location("us"))
    api = start()
    server = create_server(panel, api.paid_hold(ports=DEDICATED))
    panel.assign(panel.allocations_on(first)[-1], server)
    panel.begin_transfer(server, second)
    api.sync()

    panel.finish_transfer(server)
    api.sync()

    assert api.node(second, "us")["free_ports"] == 0


def test_a_dedicated_ip_follows_its_server_to_another_ip_of_the_node(panel, start):
    node = panel.add_node(ports=3)
    api = start()
    server = create_server(panel, api.paid_hold(ports=DEDICATED))
    api.sync()

    new = panel.add_ports(node, 3, ip=SPARE_IP)[0]
    panel.allocations[server.allocation_id].server_id = None
    panel.assign(new, server)
    server.allocation_id = new.id
    api.sync()

    assert ips_of(api.hold()) == {node.ip}


def test_a_failed_install_gives_the_hold_its_dedicated_ip_back(panel, start):
    panel.add_node()
    api = start()
    hold = api.paid_hold(ports={"count": 2, **DEDICATED})
    server = create_server(panel, hold, status="installing")
    api.sync()

    panel.delete_server(server)
    api.sync()

    assert api.get(hold) == hold
    assert limited_by(api.reserve()) == ["ports"]


def test_a_node_with_thousands_of_ports(panel, start):
    run = list(range(30_000, 30_100))
    node = panel.add_node(ports=[*range(10_000, 20_000, 2), *run])
    api = start()
    hundred = {"count": 100, "adjacent": True}

    assert ports_of(api.hold(ports=hundred)) == run
    assert limited_by(api.reserve(ports={"count": 2, "adjacent": True})) == ["ports"]
    assert ports_of(api.hold(ports={"ranges": ["19997-29999"]})) == [19998]
    assert api.node(node)["free_ports"] == 4999
    plan = {"name": "wide", "memory": 1, "disk": 1, "ports": {"count": 100}}
    assert ok(api.store.post("/v1/quotes", json={"plans": [plan]}))["items"][0]["remaining"] == 49


def test_a_bad_request_for_ports_names_the_field_and_holds_nothing(panel, start):
    panel.add_node(ports=120)
    api = start()

    for ports, field in [
        ({"ranges": ["25600-25565"]}, "ports.ranges.0"),
        ({"ranges": ["25565", "70000"]}, "ports.ranges.1"),
        ({"ranges": ["0-10"]}, "ports.ranges.0"),
        ({"ranges": ["25565-"]}, "ports.ranges.0"),
        ({"ranges": [True]}, "ports.ranges.0"),
        ({"ranges": "25565"}, "ports.ranges"),
        ({"count": 101}, "ports.count"),
        ({"count": -1}, "ports.count"),
        ({"count": True}, "ports.count"),
        ({"per_range": True}, "ports.ranges"),
        ({"per_range": True, "ranges": ["25565-25700"] * 101}, "ports.ranges"),
        ({"count": 0, **DEDICATED}, "ports.count"),
        ({"adjacant": True}, "ports.adjacant"),
    ]:
        assert invalid_fields(api.reserve(ports=ports)) == [field], ports
    assert api.reservations() == []
    assert len(ports_of(api.hold(ports={"count": 100}))) == 100
    assert len(ports_of(api.hold(ports=[]))) == 1

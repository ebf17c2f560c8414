"""The manual's examples, run as they are written against `roost demo`."""

import json
import re
from datetime import datetime, timedelta

import pytest

from tests.support.client import http_client, ok, ports_of
from tests.support.manual import blocks
from tests.support.processes import outside_program

GUIDE = "docs/checkout.md"


def lifetime(hold):
    return datetime.fromisoformat(hold["expires_at"]) - datetime.fromisoformat(hold["created_at"])


def server_on_the_panel(demo, external_id):
    url, key = re.search(r"Simulated panel +(\S+)\s+Panel key +(\S+)", demo.output).groups()
    with http_client(f"{url}/api/application", key) as panel:
        return ok(panel.get(f"/servers/external/{external_id}?include=allocations"))["attributes"]


def test_the_readme_gets_a_first_hold(demo, paste):
    outside_program("curl")
    [example] = [block for block in blocks("README.md", "sh") if block.startswith("curl")]

    hold = json.loads(paste(example))

    assert (hold["status"], hold["memory"], len(hold["allocations"])) == ("pending", 4096, 1)
    assert lifetime(hold) == timedelta(minutes=15)
    assert demo.api.get(hold) == hold


def test_the_lines_that_the_demo_prints_work(demo, paste):
    outside_program("curl")
    ask, reserve, inspect = re.findall(r"(?m)^  (curl .*)$", demo.output)
    before = {node["node_id"]: node["reserved"]["memory"] for node in demo.api.nodes()}

    available, hold, fleet = (json.loads(paste(line)) for line in (ask, reserve, inspect))

    assert available["fits"]
    assert hold["status"] == "pending"
    [node] = [node for node in fleet["nodes"] if node["node_id"] == hold["node_id"]]
    assert node["reserved"]["memory"] == before[hold["node_id"]] + 4096


@pytest.mark.parametrize(("client", "service"), [("curl", "1042"), ("php", "2042")])
def test_the_checkout_guide_leads_from_cart_to_server(demo, paste, tmp_path, client, service):
    outside_program(client)
    exports, *steps = blocks(GUIDE, "sh")
    if client == "php":
        (tmp_path / "checkout.php").write_text("".join(blocks(GUIDE, "php")))
        steps = ["php -d error_reporting=-1 -d display_errors=stderr checkout.php"]

    printed = paste("".join([exports, *steps]))

    assert printed == "".join(blocks(GUIDE, "text"))
    upgrade, hold = demo.api.reservations(external_id=service)
    assert demo.api.history(hold) == [
        "created",
        "changed",
        "expired",
        "confirmed",
        "moved",
        "fulfilled",
        "server_changed",
    ]
    assert demo.api.history(upgrade) == ["created", "confirmed", "fulfilled"]
    server = server_on_the_panel(demo, service)
    [moved] = demo.api.events(reservation_id=hold["id"], type="reservation.moved")
    assert (server["id"], server["node"]) == (hold["server_id"], moved["data"]["node_id"])
    assert server["limits"]["memory"] == 8192
    first, second = ports_of(hold)
    assert second == first + 1
    given = server["relationships"]["allocations"]["data"]
    assert {port["attributes"]["port"] for port in given} == {first, second}


def test_the_demos_price_page_names_what_its_public_key_finds_in_stock(demo):
    with http_client(re.search(r"Price page +(\S+)", demo.output)[1]) as shop:
        html = shop.get("/").text
    elements = re.findall(r'<roost-stock key="(\S+)" plan="(\w+)" location="(\w+)"', html)
    [key] = {key for key, *_ in elements}

    with http_client(demo.api.url, key) as visitor:
        reply = visitor.get("/v1/stock")

    assert f'src="{demo.api.url}/widget.js"' in html
    assert reply.headers["Roost-Role"] == "public"
    assert [(key, item["plan"], item["location"]) for item in ok(reply)["items"]] == elements
    assert {item["fits"] for item in ok(reply)["items"]} == {True, False}

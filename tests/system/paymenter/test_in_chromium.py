"""The zip in a real Paymenter with a real Pterodactyl, set up and used through Chromium.

Give these tests a Paymenter that you can spare, on this machine, with its queue worker running, its
default theme and no Roost extension. They add accounts, and make and delete servers on its panel.
"""

import os
import re
import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.client import ADMIN_KEY, at_once, http_client, ok
from tests.support.processes import Commands, outside_program
from tests.support.replica import eventually
from tests.system.paymenter.running import Admin, Buyer, Console, Visitor, check_out_together
from tests.system.paymenter.shop import SOLD_OUT, UNAVAILABLE

URL, ARTISAN = os.environ.get("PAYMENTER_URL"), os.environ.get("PAYMENTER_ARTISAN")
pytestmark = pytest.mark.skipif(
    not (URL and ARTISAN),
    reason="No Paymenter: set PAYMENTER_URL to a spare one's address, "
    "and PAYMENTER_ARTISAN to `php /its/folder/artisan`",
)

SAVED = re.compile("Saved")


class Host:
    """Roost and the panel, with the product's location as the only one that matters."""

    def __init__(self, console, database, folder):
        self.console, self.database = console, database
        panel = console.staff("panel")
        self.panel = http_client(f"{panel['host']}/api/application/", panel["api_key"])
        self.panel.headers["Accept"] = "application/json"
        self.commands = Commands(folder)
        self.commands.settings |= {
            "panel_url": panel["host"],
            "panel_key": panel["api_key"],
            "database_url": database.url,
            "admin_key": ADMIN_KEY,
        }
        self.roost = self.commands.start("serve").wait_for()
        made = self.commands.output("keys", "create", "--role", "store", "--client", "shop")
        self.key = re.search(r"\S{30,}", made)[0]
        self.location = ok(self.api.admin.get("/v1/locations"))["items"][0]["location_id"]
        self.memory = self.room()["max_memory"] // 4  # A quarter of the largest node.
        self.products = []

    @property
    def api(self):
        return self.roost.api

    def restart_roost(self):
        self.roost = self.commands.start("serve", port=self.roost.port).wait_for()

    def room(self, **query):
        path = f"/v1/locations/{self.location}/availability"
        return ok(self.api.admin.get(path, params={"fresh": True, **query}))

    def leave_room_for(self, count):
        """Hold the rest of the location, and return those holds."""
        order = {"location": self.location, "memory": self.memory, "disk": 1, "ttl_seconds": 86400}
        return [
            ok(self.api.admin.post("/v1/reservations", json=order), 201)
            for _ in range(self.room(memory=self.memory)["remaining"] - count)
        ]

    def cancel(self, holds):
        for hold in holds:
            ok(self.api.admin.post(f"/v1/reservations/{hold['id']}/cancel"))

    def product(self, name="Iron", times=1, price=5, upgrade_of=None, **settings):
        egg = ok(self.panel.get("nests/1/eggs"))["data"][0]["attributes"]["id"]
        usual = dict.fromkeys(["swap", "databases", "backups", "additional_allocations"], 0)
        usual |= {"memory": self.memory * times, "disk": 1024, "cpu": 100, "io": 500, "node": None}
        usual |= {"location_ids": [self.location], "nest_id": 1, "egg_id": egg}
        given = {"name": name, "price": price * times, "upgradeOf": upgrade_of}
        self.products.append(self.console.staff("addProduct", settings=usual | settings, **given))
        self.console.catch_up()
        return self.products[-1]

    def services(self, product):
        return self.console.staff("services", product=product["id"])

    def hold_of(self, service):
        holds = self.api.reservations(external_id=service)
        return next(hold for hold in holds if hold["kind"] == "create")

    def server_of(self, service):
        reply = self.panel.get(f"servers/external/{service}")
        return None if reply.status_code == 404 else ok(reply)["attributes"]

    def wait_for(self, condition):
        """Slowly, because the panel limits its callers' rate."""
        return eventually(lambda: condition() or time.sleep(2), seconds=120)

    def assert_built_where_held(self, service):
        server, hold = self.wait_for(lambda: self.server_of(service)), self.hold_of(service)
        # A fulfilled hold shows its server's node, so go by what it was just before.
        events = self.api.events(reservation_id=hold["id"])
        *_, held = (each["data"] for each in events if each["data"]["status"] == "confirmed")
        assert server["node"] == held["node_id"]

    def let_holds_run_out(self):
        at_once([lambda: self.database.pass_time(3600)])  # Playwright has this thread's event loop.
        self.console.staff("letHoldsRunOut")

    def clear(self):
        while self.products:
            product = self.products.pop()
            services = self.services(product)
            self.console.staff("removeProduct", product=product["id"])
            for server in filter(None, map(self.server_of, services)):
                assert self.panel.delete(f"servers/{server['id']}/force").status_code == 204
        self.cancel(self.api.reservations())


@pytest.fixture(scope="module")
def running(cluster, tmp_path_factory):
    host = Host(Console(ARTISAN), cluster.migrated_database(), tmp_path_factory.mktemp("host"))
    yield host
    host.commands.stop_all()


@pytest.fixture(scope="module")
def browser(running):
    with sync_playwright() as playwright:
        only_the_shop = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {urlsplit(URL).hostname}"
        options = ["--disable-background-networking", only_the_shop]
        yield playwright.chromium.launch(executable_path=outside_program("chromium"), args=options)


@pytest.fixture(scope="module")
def admin(running, browser):
    running.commands.output("extension", "paymenter")
    running.console.staff("skipMarketplace")
    admin = Admin(browser, URL, *running.console.accounts(1, role=1))
    admin.install(running.commands.folder / "roost-paymenter.zip")
    admin.save(running.api.url, running.key, says=SAVED)
    yield admin
    admin.uninstall()


@pytest.fixture
def host(running, admin):
    yield running
    if running.roost.process.poll() is not None:
        running.restart_roost()
    running.clear()


@pytest.fixture
def buyers(host, browser):
    made = []

    def buyers(count):
        made.extend(Buyer(browser, URL, email) for email in host.console.accounts(count))
        return made[-count:]

    yield buyers
    for buyer in made:
        buyer.page.context.close()


def test_the_settings_page_tests_the_connection_and_never_shows_the_key(host, admin, closed_port):
    admin.save(f"http://127.0.0.1:{closed_port}", "", says="Roost cannot be reached")
    admin.save(host.api.url, "not-the-key", says="unauthenticated")
    admin.save(host.api.url, "", says=SAVED)

    assert host.key not in admin.page.request.get(admin.settings_page).text()
    assert "Roost" in host.console.artisan("schedule:list")


def test_twelve_buyers_for_five_slots(host, buyers, browser):
    host.leave_room_for(5)
    iron, crowd = host.product(), buyers(12)
    crawler = Buyer(browser, URL)
    crawler.page.goto(iron["path"])
    expect(crawler.page.get_by_text("In stock")).to_be_visible()
    assert [buyer.add(iron) for buyer in [crawler, *crowd]] == [None] * 13
    assert host.room(memory=host.memory)["remaining"] == 5

    answers = check_out_together(crowd)

    assert (answers.count(None), answers.count(SOLD_OUT)) == (5, 7)
    ports = {service: host.hold_of(service)["allocations"] for service in host.services(iron)}
    for buyer, answer in zip(crowd, answers, strict=True):
        assert answer or buyer.pay() is None
    services = host.services(iron)
    assert list(services.values()) == ["active"] * 5
    for service in services:
        host.assert_built_where_held(service)
        assert host.server_of(service)["allocation"] == ports[service][0]["id"]
    assert host.console.staff("failedJobs") == []

    latecomer = Visitor(browser, URL)
    latecomer.page.goto(iron["path"])
    expect(latecomer.page.get_by_text("out of stock")).to_be_visible()


def test_a_sold_out_upgrade(host, buyers):
    iron, [buyer] = host.product(), buyers(1)
    gold = host.product("Gold", times=2, upgrade_of=iron["id"])
    buyer.order(iron)
    assert buyer.pay() is None
    [service] = host.services(iron)
    host.assert_built_where_held(service)
    rivals = host.leave_room_for(0)

    assert "no room to upgrade your server to Gold" in buyer.upgrade(service, gold)

    host.cancel(rivals)
    assert buyer.upgrade(service, gold) is None
    assert buyer.pay() is None
    host.wait_for(lambda: host.server_of(service)["limits"]["memory"] == 2 * host.memory)
    host.room()
    assert host.api.reservations(external_id=service)[0]["status"] == "fulfilled"


def test_late_payments(host, buyers):
    iron, (clicks, transfers) = host.product(), buyers(2)
    clicks.order(iron)
    transfers.order(iron)
    clicked, transferred = host.services(iron)
    host.let_holds_run_out()
    rivals = host.leave_room_for(0)

    assert clicks.pay() == SOLD_OUT
    assert transfers.add(iron) == SOLD_OUT
    host.console.staff("receivePayment", service=transferred)
    [complaint] = host.wait_for(lambda: host.console.staff("failedJobs"))
    assert f"Service {transferred} is waiting for Roost" in complaint
    assert host.hold_of(transferred)["shortfall"] == "no_capacity"
    assert host.services(iron) == {clicked: "pending", transferred: "active"}

    host.cancel(rivals[:2])
    eventually(lambda: host.hold_of(transferred)["status"] == "confirmed")
    host.console.catch_up()
    assert clicks.pay() is None
    for service in (clicked, transferred):
        host.assert_built_where_held(service)
    assert host.console.staff("failedJobs") == []


def test_roost_is_down(host, buyers):
    host.leave_room_for(2)
    iron, crowd = host.product(), buyers(4)
    host.roost.kill()
    assert [buyer.add(iron) for buyer in crowd] == [None] * 4

    answers = check_out_together(crowd)

    assert (answers.count(None), answers.count(UNAVAILABLE)) == (2, 2)
    for buyer, answer in zip(crowd, answers, strict=True):
        assert answer or buyer.pay() is None
    host.wait_for(lambda: len(host.console.staff("failedJobs")) == 2)

    host.restart_roost()
    host.room()
    host.console.catch_up()
    services = host.services(iron)
    assert list(services.values()) == ["active"] * 2
    for service in services:
        host.assert_built_where_held(service)
    assert host.console.staff("failedJobs") == []


def test_a_port_array_on_a_pinned_node(host, buyers):
    node = min(host.api.nodes(host.location), key=lambda node: node["total"]["memory"])["node_id"]
    *_, second, first = ok(host.panel.get(f"nodes/{node}/allocations"))["data"][:10]
    wanted = [each["attributes"]["port"] for each in (first, second)]
    ports = f'{{"SERVER_PORT": {wanted[0]}, "NONE": [{wanted[1]}]}}'
    pinned, [buyer] = host.product(node=node, port_array=ports), buyers(1)

    buyer.order(pinned)
    assert buyer.pay() is None

    [service] = host.services(pinned)
    host.assert_built_where_held(service)
    assert host.server_of(service)["allocation"] == first["attributes"]["id"]
    assert [each["port"] for each in host.hold_of(service)["allocations"]] == wanted


def test_a_free_product_with_an_option(host, buyers):
    free, [buyer] = host.product(price=0), buyers(1)
    host.console.staff("addOption", product=free["id"], variable="memory", value="777")

    buyer.page.goto(f"{free['path']}/checkout")
    for page in ("**/cart", "**/services/*"):
        buyer.button("checkout").click()
        buyer.page.wait_for_url(page)

    [service] = host.services(free)
    host.assert_built_where_held(service)
    assert host.api.events(reservation_id=host.hold_of(service)["id"])[0]["data"]["memory"] == 777
    assert host.server_of(service)["limits"]["memory"] == 777

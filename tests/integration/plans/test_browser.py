"""The widget on another site's page, and the dashboard's pages for plans, in a real browser."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.client import ADMIN_KEY, at_once, limited_by, ok
from tests.support.plans import euros, order_plan, put_plan
from tests.support.processes import outside_program

MARKUP = '<img src=x onerror="alert(1)">'


@pytest.fixture
def page():
    """List it last: Playwright takes this thread's event loop, which other fixtures need."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=outside_program("chromium"), args=["--disable-background-networking"]
        )
        yield browser.new_page()
        browser.close()


@pytest.fixture
def site(tmp_path):
    """The address of a site that serves the test's folder."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_widget(api, new_key, site, tmp_path, replicas, page):
    [key] = at_once([lambda: new_key("public")])
    put_plan(api.store, name=MARKUP)
    put_plan(api.store, "tiny", memory=1, disk=1)
    put_plan(api.store, "gold", memory=8192)
    put_plan(api.store, "hidden", listed=False)
    shown = {
        'plan="iron" location="EU"': "3 left",
        'plan="iron" location="2" low-text="<b>Nur {n}</b>"': "<b>Nur 1</b>",
        'plan="iron"': "4 left",
        'plan="iron" location="eu" low="0"': "In stock",
        'plan="tiny" location="eu"': "In stock",
        'plan="gold" location="us"': "Sold out",
    }
    wrong = {
        f'key="{key}"': "plan",
        f'key="{key}" plan="hidden"': "plan",
        f'key="{key}" plan="iron" location="mars"': "location",
        f'key="{key}" plan="iron" low="few"': "low",
        'plan="iron"': "key",
        'key="roost_…" plan="iron"': "key",
    }
    tags = [*(f'class="good" key="{key}" {each}' for each in shown), *wrong]
    elements = (f"<p><roost-stock {tag}><a href='/ask'>Ask us</a></roost-stock>" for tag in tags)
    script = f'<meta charset="utf-8"><script src="{api.url}/widget.js"></script>'
    (tmp_path / "index.html").write_text(script * 2 + "".join(elements))
    asked, crashes = [], []
    page.on("request", lambda request: "/v1/" in request.url and asked.append(request.url))
    page.on("pageerror", lambda error: crashes.append(error))
    good, bad = page.locator(".good"), page.locator("roost-stock:not(.good)")
    # Turns the browser's own cache off, whose five seconds the page's clock would not move.
    page.route("**/favicon.ico", lambda route: route.abort())
    page.clock.install()

    page.goto(site)

    expect(good).to_have_text(list(shown.values()))
    expect(good.last).to_have_attribute("state", "sold-out")
    expect(bad).to_have_text(["Ask us"] * len(wrong))
    assert [each.get_attribute("error").split(":")[0] for each in bad.all()] == [*wrong.values()]
    good.first.evaluate("element => element.setAttribute('plan', 'gold')")
    expect(good.first).to_have_text("1 left")
    assert asked == [f"{api.url}/v1/stock"]

    bad.first.evaluate("element => element.outerHTML = '<roost-stock key=no plan=iron>'")
    expect(bad.first).to_have_attribute("error", "key: is unknown, or has been revoked")
    api.hold(memory=8192)
    page.clock.fast_forward(70_000)
    expect(good.first).to_have_text("Sold out")

    replicas[0].stop()
    page.clock.fast_forward(70_000)
    expect(good.get_by_role("link")).to_have_text(["Ask us"] * len(shown))
    expect(good.first).to_have_attribute("state", "unknown")
    assert crashes == []


def test_an_admin_manages_plans_and_reads_their_stock(api, page):
    def press(name):
        page.get_by_role("button", name=name, exact=True).click()

    def fill(**inputs):
        for name, text in inputs.items():
            page.locator(f'[name="{name}"]').fill(text)

    def stored():
        return ok(api.store.get("/v1/plans/mc%2F1"))

    body = page.locator("body")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{api.url}/dashboard/stock")
    page.get_by_label("Key").fill(ADMIN_KEY)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="add a plan").click()
    fill(name=MARKUP, id="mc/1", memory="4 GB", disk="1024", **{"ports.ranges": "25565-25999, 9-1"})
    fill(**{"price.amount": "12,50", "price.currency": "eur"})
    page.get_by_label("us", exact=True).check()
    press("Save plan")

    at_fault = ["Price for a month:", "Memory:", "Port ranges:"]
    expect(page.locator(".wrong")).to_contain_text(at_fault)
    expect(page.locator("[name=memory]")).to_have_value("4 GB")
    fill(memory="4096", **{"price.amount": "12.50", "ports.ranges": "25565-25999"})
    press("Save plan")
    expect(page.locator(".plan")).to_contain_text(MARKUP)
    expect(page.locator(".levels > li")).to_have_text(["us 1 left Limited by memory"])
    plan = stored()
    assert (plan["name"], plan["price"], plan["locations"]) == (MARKUP, euros("12.50"), ["2"])

    ok(order_plan(api.store, "mc/1"), 201)
    for _ in range(2):
        limited_by(order_plan(api.store, "mc/1"))
    page.goto(f"{api.url}/dashboard/stock?sold_out=true")
    expect(page.locator(".levels > li")).to_have_text(["us Sold out Stopped by memory · Make room"])
    page.get_by_role("link", name="Demand", exact=True).click()
    expect(page.locator("#plans tbody tr")).to_contain_text("25.00 EUR a month")

    page.get_by_role("link", name=MARKUP).click()
    press("Save plan")
    expect(body).to_contain_text("is saved")
    assert stored() == plan
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("demand", "stock", "plans/edit?client=store&id=mc%2F1"):
        page.goto(f"{api.url}/dashboard/{path}")
        assert page.locator("html").evaluate("html => html.scrollWidth") == 360, path
        expect(page.locator("main img")).to_have_count(0)

    put_plan(api.store, "mc/1", memory=1)
    press("Delete plan")
    expect(body).to_contain_text("Nothing was done")
    assert stored()["memory"] == 1
    press("Delete plan")
    expect(body).to_contain_text("No plans yet")
    changes = api.events(type="plan.changed")
    assert [each["actor"] for each in changes] == ["admin", "store", "admin"]

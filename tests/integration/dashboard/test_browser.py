"""A real browser, through sign-in, each page and each action."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.client import ADMIN_KEY, at_once
from tests.support.processes import outside_program


@pytest.fixture
def page():
    chromium = outside_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        page, complaints = browser.new_page(), []
        page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        browser.close()
    assert complaints == []


def test_an_admins_round(api, page, database):
    def press(name):
        page.get_by_role("button", name=name, exact=True).click()

    def follow(name):
        page.get_by_role("link", name=name, exact=True).first.click()

    def says(text):
        expect(page.get_by_role("main")).to_contain_text(text)

    hold = api.hold(customer="c-77")
    page.clock.install()
    page.goto(f"{api.url}/dashboard")
    page.get_by_label("Key").fill(ADMIN_KEY)
    page.keyboard.press("Enter")
    says("3 nodes in 1 location")
    press("Sync now")
    says("The panel has been read")

    follow("eu")
    press("Drain cedar")
    says("Not selling")
    press("Undrain cedar")
    says("no longer drained")

    follow("Demand")
    says("Requests by day")
    follow("Where would this go?")
    press("Find a node")
    says("It would go to birch")

    follow("Reservations")
    page.get_by_label("Search").press_sequentially("c-7")
    api.hold(customer="c-88")
    at_once([lambda: database.age_mirror(7200)])  # in a thread: Playwright has the event loop here
    page.clock.fast_forward(10_000)
    says("c-88")
    says("These figures are stale")
    expect(page.get_by_label("Search")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).not_to_contain_text("c-88")
    api.sync()

    follow(hold["id"][:12])
    says("alder ranked first")
    press("Extend")
    says("Extended by admin")
    press("Move to another node")
    says("From alder to cedar")
    page.get_by_label("Reason").fill("a duplicate")
    press("Cancel hold")
    says("a duplicate")
    assert [event["type"] for event in api.events() if event["actor"] == "admin"] == [
        "sync.requested",
        *["policy.changed"] * 2,
        *(f"reservation.{done}" for done in ("extended", "moved", "cancelled")),
    ]

    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("", "/locations/eu", "/reservations", f"/reservations/{hold['id']}", "/demand"):
        page.goto(f"{api.url}/dashboard{path}")
        assert page.locator("html").evaluate("html => html.scrollWidth") == 360, path

    press("Sign out")
    expect(page.get_by_label("Key")).to_be_visible()

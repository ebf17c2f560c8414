"""Using the dashboard in a real browser."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.client import at_once
from tests.support.processes import outside_program

PHONE = {"width": 360, "height": 740}


@contextmanager
def browser():
    """Yield a browser's context, and fail on any error of a script or of the security policy."""
    chromium, complaints = outside_program("chromium"), []

    def note(said):
        if said.type == "error" and "Failed to load resource" not in said.text:
            complaints.append(said.text)

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        context = launched.new_context()
        context.on("console", note)
        context.on("weberror", lambda error: complaints.append(error.error.message))
        yield context
        launched.close()
    assert complaints == []


def aside(call, *arguments):
    """Call something that runs an event loop. Playwright has this thread's."""
    return at_once([lambda: call(*arguments)])[0]


class Host:
    """One tab. Its clock stands still, so a page is refreshed only by `wait`."""

    def __init__(self, context, url):
        self.page, self.url, self.questions = context.new_page(), url, []
        self.page.on("dialog", self._agree)

    def _agree(self, dialog):
        self.questions.append(dialog.message)
        dialog.accept()

    def signed_in(self, key):
        self.page.clock.install(time=0)
        self.page.clock.pause_at(60)
        self.page.goto(self.url)
        self.fill("Key", key).press("Sign in")
        return self

    def open(self, path=""):
        self.page.goto(f"{self.url}/dashboard{path}")
        return self

    def order(self, hold):
        return self.open(f"/reservations/{hold['id']}")

    def wait(self, seconds):
        self.page.clock.fast_forward(seconds * 1000)
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).first

    def field(self, label):
        return self.page.get_by_label(label).first

    def press(self, name):
        with self.page.expect_navigation():
            self.button(name).click()
        return self

    def follow(self, name):
        with self.page.expect_navigation():
            self.page.get_by_role("link", name=name, exact=True).first.click()
        return self

    def fill(self, label, text):
        self.field(label).fill(text)
        return self

    def sees(self, *texts, within="main"):
        shown = " ".join(self.page.locator(within).inner_text().split())
        assert [text for text in texts if text not in shown] == [], shown
        return self

    def soon_sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text, timeout=30_000)
        return self

    def does_not_see(self, *texts):
        shown = self.page.locator("main").inner_text()
        assert [text for text in texts if text in shown] == []
        return self

    def has_in_view(self, selector):
        expect(self.page.locator(selector)).to_be_in_viewport(timeout=30_000)
        return self

"""A running Paymenter: its pages through Chromium, and its console for what staff and cron do."""

import json
import secrets
import shlex
import subprocess
import time
from pathlib import Path

PASSWORD = "Only-for-tests-1"
STAFF = Path(__file__).with_name("staff.php")


class Console:
    def __init__(self, artisan):
        self._artisan = shlex.split(artisan)

    def artisan(self, *arguments):
        done = subprocess.run([*self._artisan, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def staff(self, task, **arguments):
        """Do one of the tasks in `staff.php`."""
        given = f"json_decode(hex2bin('{json.dumps(arguments).encode().hex()}'), true)"
        code = f"echo json_encode((require '{STAFF}')->{task}(...{given}));"
        return json.loads(self.artisan("tinker", f"--execute={code}").splitlines()[-1])

    def catch_up(self):
        """Run the scheduled task now. `schedule:run` would do so only once in a minute."""
        assert "Roost" in self.artisan("schedule:test", "--name=Roost")

    def accounts(self, count, role=None):
        emails = [f"{secrets.token_hex(6)}@example.com" for _ in range(count)]
        self.staff("addUsers", emails=emails, password=PASSWORD, role=role)
        return emails


class Visitor:
    def __init__(self, browser, url, email=None):
        self.page = browser.new_context(base_url=url).new_page()
        self.page.set_default_timeout(45_000)
        # A notice fades after a few seconds, so each is written down as it is raised.
        self.page.add_init_script(
            "addEventListener('notify', event => window.told = event.detail[0].message)"
        )
        if email:
            self.page.goto("/login")
            self.page.fill("[name=email]", email)
            self.page.fill("[name=password]", PASSWORD)
            self.page.click("form#login [type=submit]")
            self.page.wait_for_url(lambda address: "/login" not in address)

    def button(self, action):
        return self.page.locator(f'[wire\\:click="{action}"]')

    def outcome(self, success):
        """Wait until a script's condition holds or a notice comes. Return the notice, if any."""
        self.page.wait_for_function(f"window.told || {success}")
        return None if self.page.evaluate(success) else self.page.evaluate("window.told")


class Buyer(Visitor):
    ON_INVOICE = "location.pathname.startsWith('/invoices/')"

    def add(self, product):
        self.page.goto(f"{product['path']}/checkout")
        return self.outcome("location.pathname == '/cart'")

    def press_checkout(self, at):
        press = "(button, at) => { setTimeout(() => button.click(), at * 1000 - Date.now()) }"
        self.button("checkout").evaluate(press, at)

    def order(self, product):
        assert self.add(product) is None
        self.button("checkout").click()
        assert self.outcome(self.ON_INVOICE) is None

    def upgrade(self, service, product):
        self.page.goto(f"/services/{service}/upgrade")
        with self.page.expect_response("**/paymenter/update"):
            self.page.click(f"label[for=product-{product['id']}]")
        self.button("doUpgrade").click()
        return self.outcome(self.ON_INVOICE)

    def pay(self):
        """Pay the invoice that is open, with the account's credit."""
        self.page.goto(self.page.url.partition("?")[0] + "?pay=1")
        with self.page.expect_response("**/paymenter/update"):
            self.button("$set('selectedMethod', 'credit')").click()
        self.button("processPayment").click()
        return self.outcome("/^Paid$/m.test(document.body.innerText)")


def check_out_together(buyers):
    moment = time.time() + 0.5 * len(buyers)
    for buyer in buyers:
        buyer.press_checkout(at=moment)
    return [buyer.outcome(Buyer.ON_INVOICE) for buyer in buyers]


class Admin(Visitor):
    EXTENSIONS = "/admin/extensions/extension?tab=installable"

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def install(self, archive):
        self.page.goto(self.EXTENSIONS)
        self.press("Upload Extension")
        self.page.locator(".filepond--browser").set_input_files(archive)
        self.page.get_by_text("Upload complete").first.wait_for()
        self.press("Submit")
        self.page.get_by_text("Extension uploaded successfully").wait_for()
        self.page.goto(self.EXTENSIONS)
        row = self.page.get_by_role("row").filter(has_text="Roost")
        row.get_by_role("button", name="Install").click()
        self.press("Confirm")
        self.page.wait_for_url("**/edit")
        self.settings_page = self.page.url

    def save(self, url, key, *, says):
        self.page.goto(self.settings_page)
        switch = self.page.get_by_role("switch")
        if switch.get_attribute("aria-checked") != "true":
            switch.click()
        self.page.get_by_label("Roost address").fill(url)
        self.page.get_by_label("Store key").fill(key)
        self.press("Save changes")
        self.page.get_by_text(says).first.wait_for()

    def uninstall(self):
        self.page.goto(self.settings_page)
        self.press("Uninstall Extension")
        self.press("Confirm")
        self.page.wait_for_url(lambda address: "/edit" not in address)

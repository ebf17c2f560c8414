"""A stand-in Paymenter with the extension in it, as its buyers and staff would use it."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tests.support.client import STORE_KEY

STANDINS = Path(__file__).with_name("standins")
PANEL, OTHER_PANEL, EXTENSION = 1, 2, 3  # rows of `extensions`

SOLD_OUT = "Sorry, Iron is sold out."
UNAVAILABLE = "Sorry, we cannot take this order at the moment. Please try again in a few minutes."


class Told(Exception):
    """What the page said in place of doing what was asked."""


class Order(NamedTuple):
    invoice: int
    services: list[int]

    @property
    def service(self):
        [service] = self.services
        return service


def told(action, *arguments, **keywords):
    """Return the refusal, or None if there was none."""
    try:
        action(*arguments, **keywords)
    except Told as refusal:
        return str(refusal)
    return None


class Shop:
    def __init__(self, php, folder, panel):
        self._php, self.folder = php, folder
        # Actions run as console commands, since a busy machine could use up a page's two seconds.
        self.patient = True
        (folder / "panel.json").write_text(json.dumps([panel.url, panel.key]))
        with closing(sqlite3.connect(folder / "shop.sqlite")) as database:
            database.executescript(
                "PRAGMA synchronous = OFF;" + (STANDINS / "schema.sql").read_text()
            )
        for name in ("Pterodactyl", "Pterodactyl", "Roost"):
            self.insert("extensions", name=name, extension=name, enabled=False)
        self.do("install")

    def do(self, action, buyer=1, **arguments):
        call = {
            "folder": str(self.folder),
            "action": action,
            "buyer": buyer,
            "patient": self.patient,
        }
        response = self._php.post("/", json=call | {"arguments": arguments})
        assert response.text.startswith("{"), response.text
        if "told" in (reply := response.json()):
            raise Told(reply["told"])
        return reply["result"]

    def sql(self, statement, *values):
        with closing(
            sqlite3.connect(self.folder / "shop.sqlite", isolation_level=None)
        ) as database:
            database.execute("PRAGMA synchronous = OFF")
            return database.execute(statement, values).fetchall()

    def insert(self, table, **row):
        marks = ", ".join("?" * len(row))
        statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks}) RETURNING id"
        return self.sql(statement, *row.values())[0][0]

    # Staff

    def configure(self, enabled=True, **typed):
        self.do("configure", typed=typed, enabled=enabled)

    def connect(self, api):
        self.configure(url=api.url, key=STORE_KEY)

    def point_at(self, url):
        """Change the address without the form's test, which is how Roost goes away and returns."""
        self.set("Extension", EXTENSION, url=url)

    def set(self, model, owner, **settings):
        row = {"settingable_type": f"App\\Models\\{model}", "settingable_id": owner}
        for key, value in settings.items():
            where = "settingable_type = ? AND settingable_id = ? AND key = ?"
            self.sql(f"DELETE FROM settings WHERE {where}", *row.values(), key)
            self.insert("settings", **row, key=key, value=json.dumps(value))

    def product(self, name="Iron", *, server=PANEL, stock=None, hidden=False, **settings):
        product = self.insert("products", name=name, server_id=server, stock=stock, hidden=hidden)
        usual = {"memory": "1024", "disk": "1024", "cpu": "100", "egg_id": "1", "node": None}
        self.set("Product", product, **usual | settings)
        return product

    def option(self, product, variable, *values):
        """Add a list to choose from, or else a number to type. Return what makes a cart's entry."""
        kind = "select" if values else "number"
        row = {"type": kind, "name": variable.title(), "env_variable": variable}
        option = self.insert("config_options", product_id=product, **row)
        ids = {
            value: self.insert("config_options", parent_id=option, env_variable=str(value))
            for value in values
        }
        entry = {f"option_{key}": value for key, value in row.items()} | {"option_id": option}
        return lambda value: entry | {"value": ids.get(value, value)}

    def mark(self, model, record, status):
        self.do("mark", model=model, id=record, status=status)

    def catch_up(self):
        self.do("schedule")
        self.do("work")

    @property
    def failed_jobs(self):
        return [exception for (exception,) in self.sql("SELECT exception FROM failed_jobs")]

    @property
    def log(self):
        return (self.folder / "log").read_text()

    # Buyers

    def add(self, product, *options, buyer=1, item=None):
        self.do("add", buyer, product=product, options=options, item=item)

    def checkout(self, buyer=1, **how):
        return Order(**self.do("checkout", buyer, **how))

    def order(self, product, *options, buyer=1, **how):
        self.add(product, *options, buyer=buyer)
        return self.checkout(buyer, **how)

    def pay(self, invoice):
        self.do("pay", invoice=invoice)

    def buy(self, product, *options, buyer=1):
        """Order, pay, and let the queue run. Return the service's id."""
        order = self.order(product, *options, buyer=buyer)
        self.pay(order.invoice)
        self.do("work")
        return order.service

    def upgrade(self, service, product, **how):
        return self.do("upgrade", service=service, product=product, **how)

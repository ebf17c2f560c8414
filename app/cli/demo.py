"""`roost demo`: the real service, on a throw-away database and a simulated panel."""

import asyncio
import json
import shlex
from contextlib import nullcontext

from pydantic import SecretStr

from app.admin.policy import replace_policy
from app.cli.fleet import views_and_writer
from app.cli.serving import address_of, bind, serve
from app.db.embedded import throwaway_cluster
from app.db.engine import Database
from app.db.migrate import migrate
from app.demo.buyers import simulated_buyers
from app.demo.fleet import DEMO_POLICY, populate
from app.demo.history import make_up_history
from app.demo.panel import Flavour, SimulatedPanel
from app.demo.plans import CLIENT, publish_plans
from app.demo.price_page import price_page
from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.plans.store import PlanStore
from app.settings import Settings
from app.sync.leader import sync_once

INSTALL_SECONDS = 5


def run_demo(port: int, *, buyers: bool, flavour: Flavour) -> None:
    # The demo must never touch a real panel, database or receiver, whatever is configured.
    given = Settings.load(
        panel_url=None, panel_key=None, database_url=None, webhook_url=None, notify_urls=None
    )
    with (
        bind("127.0.0.1", port) as listener,
        throwaway_cluster() as database_url,
        SimulatedPanel(flavour) as panel,
    ):
        populate(panel)
        panel.serve_wings()
        panel.install_seconds = INSTALL_SECONDS
        settings = given.model_copy(
            update={"panel_url": panel.url, "panel_key": SecretStr(panel.key)}
        )
        url, keys = address_of(listener), asyncio.run(_prepare(settings, database_url))
        shopping = simulated_buyers(url, keys[Role.STORE], panel) if buyers else nullcontext()
        with price_page(url, keys[Role.PUBLIC]) as shop_url, shopping:
            if settings.cors_origins:  # Else every site may read stock.
                origins = (*settings.cors_origins, shop_url)
                settings = settings.model_copy(update={"cors_origins": origins})
            print(_welcome(url, shop_url, keys, panel), flush=True)
            serve(settings, database_url, listener, demo=True)


async def _prepare(settings: Settings, database_url: str) -> dict[Role, str]:
    """Fill the database, and return keys that are safe to print.

    Keys from the settings work too, but may be a real Roost's, so they are never shown.
    """
    await migrate(database_url)
    database = Database(database_url)
    try:
        views, writer = views_and_writer(database, settings)
        await replace_policy(writer, DEMO_POLICY, actor="demo")
        await sync_once(database, writer, settings)
        await publish_plans(PlanStore(database, settings.max_staleness))
        await make_up_history(database, views)
        keyring = Keyring(database, settings)
        clients = {Role.ADMIN: "admin", Role.STORE: CLIENT, Role.PUBLIC: CLIENT}
        return {role: await keyring.create(role, client) for role, client in clients.items()}
    finally:
        await database.close()


def _welcome(url: str, shop_url: str, keys: dict[Role, str], panel: SimulatedPanel) -> str:
    def curl(key: str, path: str, body: object = None) -> str:
        words = ["curl", "-s", "-H", f"Authorization: Bearer {key}", url + path]
        if body:
            words += ["-H", "Content-Type: application/json", "-d", json.dumps(body)]
        return shlex.join(words)

    admin_key, store_key = keys[Role.ADMIN], keys[Role.STORE]
    order = {"location": "eu", "memory": 4096, "disk": 20480, "cpu": 200}
    return f"""
Roost is running on a simulated {panel.flavour.title()} panel with {len(panel.nodes)} made-up nodes,
and a made-up month of history.
Nothing is kept. Ctrl-C stops it.

  Dashboard         {url}/dashboard  (sign in with the admin key)
  Price page        {shop_url}
  API and its docs  {url}/docs
  Admin key         {admin_key}
  Store key         {store_key}
  Public key        {keys[Role.PUBLIC]}
  Simulated panel   {panel.url}
  Panel key         {panel.key}

What is for sale?
  {curl(store_key, "/v1/locations/eu/availability?memory=4096&disk=20480&cpu=200")}

Hold room for a 4 GiB server:
  {curl(store_key, "/v1/reservations", order)}

See the hold on its node:
  {curl(admin_key, "/v1/admin/locations/eu/nodes")}
"""

"""`roost demo`: the real service, on a throw-away database and a simulated panel."""

import asyncio
import json
import shlex
from contextlib import nullcontext

from pydantic import SecretStr

from app.admin.policy import replace_policy
from app.cli.serving import address_of, bind, serve
from app.db.embedded import throwaway_cluster
from app.db.engine import Database
from app.db.migrate import migrate
from app.demo.buyers import simulated_buyers
from app.demo.fleet import DEMO_POLICY, populate
from app.demo.history import make_up_history
from app.demo.panel import SimulatedPanel
from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Writer
from app.settings import Settings
from app.sync.leader import sync_once

INSTALL_SECONDS = 5


def run_demo(port: int, *, buyers: bool) -> None:
    # The demo must never touch a real panel, database or receiver, whatever is configured.
    given = Settings.load(
        panel_url=None, panel_key=None, database_url=None, webhook_url=None, notify_urls=None
    )
    with (
        bind("127.0.0.1", port) as listener,
        throwaway_cluster() as database_url,
        SimulatedPanel("pterodactyl") as panel,
    ):
        populate(panel)
        panel.install_seconds = INSTALL_SECONDS
        settings = given.model_copy(
            update={"panel_url": panel.url, "panel_key": SecretStr(panel.key)}
        )
        admin_key, store_key = asyncio.run(_prepare(settings, database_url))
        print(_welcome(address_of(listener), admin_key, store_key, panel), flush=True)
        shopping = simulated_buyers(address_of(listener), store_key, panel)
        with shopping if buyers else nullcontext():
            serve(settings, database_url, listener, demo=True)


async def _prepare(settings: Settings, database_url: str) -> tuple[str, str]:
    """Fill the database, and return an admin key and a store key that are safe to print.

    Keys from the settings work too, but may be a real Roost's, so they are never shown.
    """
    await migrate(database_url)
    database = Database(database_url)
    try:
        views = ViewCache(database, settings.max_staleness)
        writer = Writer(database, views)
        await replace_policy(writer, DEMO_POLICY, actor="demo")
        await sync_once(database, writer, settings)
        await make_up_history(database, views)
        keyring = Keyring(database, settings)
        return await keyring.create(Role.ADMIN, "admin"), await keyring.create(Role.STORE, "store")
    finally:
        await database.close()


def _welcome(url: str, admin_key: str, store_key: str, panel: SimulatedPanel) -> str:
    def curl(key: str, path: str, body: object = None) -> str:
        words = ["curl", "-s", "-H", f"Authorization: Bearer {key}", url + path]
        if body:
            words += ["-H", "Content-Type: application/json", "-d", json.dumps(body)]
        return shlex.join(words)

    order = {"location": "eu", "memory": 4096, "disk": 20480, "cpu": 200}
    return f"""
Roost is running on a simulated panel with {len(panel.nodes)} made-up nodes,
and a made-up month of history.
Nothing is kept. Ctrl-C stops it.

  Dashboard         {url}/dashboard  (sign in with the admin key)
  API and its docs  {url}/docs
  Admin key         {admin_key}
  Store key         {store_key}
  Simulated panel   {panel.url}
  Panel key         {panel.key}

What is for sale?
  {curl(store_key, "/v1/locations/eu/availability?memory=4096&disk=20480&cpu=200")}

Hold room for a 4 GiB server:
  {curl(store_key, "/v1/reservations", order)}

See the hold on its node:
  {curl(admin_key, "/v1/admin/locations/eu/nodes")}
"""

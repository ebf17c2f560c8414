"""A replica of Roost in a thread of this process, served over real HTTP."""

import asyncio
import socket
import threading
import time
from concurrent.futures import Future

import uvicorn

from app.main import create_app
from app.monitoring.alerts import review_alerts
from app.settings import Settings
from app.web.protocol import BoundedHttp
from tests.support.client import ADMIN_KEY, STORE_KEY, Api

# Nothing happens in the background unless a test asks for it.
QUIET = {
    "sync_interval": 3600,
    "full_sync_interval": 3600,
    "max_staleness": 3600,
    "sweep_interval": 0,
    "node_check_interval": 0,
    "panel_budget": 1_000_000,
}


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class _PromptServer(uvicorn.Server):
    """Uvicorn's own sleeps for up to 200 ms on its way out, which every test would wait for."""

    def __init__(self, config):
        super().__init__(config)
        self.stopping = Future()

    async def main_loop(self):
        self.loop = asyncio.get_running_loop()
        await self.on_tick(0)
        await asyncio.wrap_future(self.stopping)

    async def shutdown(self, sockets=None):
        if self.server_state.tasks:  # Requests are under way, so let it drain them.
            await super().shutdown(sockets)
            return
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        await self.lifespan.shutdown()


class Replica:
    def __init__(self, panel, database, **settings):
        keys = {"panel_key": panel.key, "admin_key": ADMIN_KEY, "store_key": STORE_KEY}
        self.settings = Settings(**{"panel_url": panel.url, **keys, **QUIET, **settings})
        self.app = create_app(self.settings, database.url)
        listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        config = uvicorn.Config(
            self.app,
            http=BoundedHttp,
            log_config=None,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=1,
        )
        self._server = _PromptServer(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        self.api = Api(f"http://127.0.0.1:{listener.getsockname()[1]}")
        self.api.review_alerts = self.review_alerts

    def review_alerts(self):
        """Run the background job now, and wait for it."""
        services = self.app.state.services
        review = review_alerts(services.database, services.views)
        asyncio.run_coroutine_threadsafe(review, self._server.loop).result()

    def wait_until_ready(self):
        eventually(lambda: self.api.anyone.get("/readyz").status_code == 200)

    def stop(self):
        self.api.close()
        if not self._server.stopping.done():
            self._server.stopping.set_result(None)
        self._thread.join()

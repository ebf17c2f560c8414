"""The panel client alone, with no budget behind it."""

import asyncio

from app.panel.client import PanelClient
from app.panel.transport import Transport, open_http
from app.settings import Settings

URL = "https://panel.example.com"
BASE = f"{URL}/api/application"


class OpenGate:
    def __init__(self):
        self.admitted, self.refunded, self.pauses = 0, 0, []

    async def admit(self, patience):
        self.admitted += 1

    async def refund(self):
        self.refunded += 1

    async def pause(self, seconds):
        self.pauses.append(seconds)


def ask(question, gate=None):
    async def run():
        async with open_http(Settings(panel_url=URL, panel_key="panel-key")) as http:
            return await question(PanelClient(Transport(http, gate or OpenGate())))

    return asyncio.run(run())

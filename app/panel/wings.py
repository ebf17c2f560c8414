"""Checking that a node's Wings is running, without its token.

Wings answers a request that has no token with a 401 of its own: a Bearer challenge, and a JSON
`error`. A proxy's 502 or sign-in page does not look like that. The answer proves the process alone,
not Docker, the disk or the panel's token.
"""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

import aiohttp

from app.proxies import tls_context, tls_reason

LONGEST_WAIT = 5.0  # seconds, for one node
LARGEST_REPLY = 4096
MOST_AT_ONCE = 200
TOGETHER = 20  # checks that start at one moment
LONGEST_GAP = 0.2  # seconds between two such moments

Key = TypeVar("Key")


class WingsClient:
    def __init__(self) -> None:
        self._tls = tls_context()

    async def check_all(self, urls: Mapping[Key, str], interval: float) -> dict[Key, str | None]:
        """Check each Wings once, within `interval` seconds unless hundreds of them hang.

        They start a few at a time, so that a large fleet never keeps a sale waiting for the CPU.
        One at a time would cost three times the CPU, since the process would wake for each.
        """
        gap = min(LONGEST_GAP, interval / 2 * TOGETHER / max(1, len(urls)))
        seconds, slots = min(LONGEST_WAIT, max(1, interval / 3)), asyncio.Semaphore(MOST_AT_ONCE)

        async def in_turn(nth: int, url: str) -> str | None:
            await asyncio.sleep(nth // TOGETHER * gap)
            async with slots:
                return await self.check(http, url, seconds)

        # No proxy and no cookie. No connection is kept, so each check shows that one can be made.
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0, force_close=True),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={
                "Accept": "application/json",
                "Accept-Encoding": "identity",
                "User-Agent": "Roost",
            },
            auto_decompress=False,
        ) as http:
            problems = await asyncio.gather(*(in_turn(*each) for each in enumerate(urls.values())))
        return dict(zip(urls, problems, strict=True))

    async def check(self, http: aiohttp.ClientSession, url: str, seconds: float) -> str | None:
        """Return what is wrong, in a few words that quote no reply, or None if Wings answers."""
        try:
            async with (
                asyncio.timeout(seconds),
                http.get(f"{url}/api/system", allow_redirects=False) as reply,
            ):
                if await _is_from_wings(reply):
                    return None
                return f"something other than Wings answered {reply.status}"
        except TimeoutError:
            return f"no answer in {seconds:g} s"
        except aiohttp.ClientConnectorDNSError:
            return "its host name does not resolve"
        except Exception as error:  # No address and no reply may stop the reading of the panel.
            if reason := tls_reason(error.__cause__ or error):
                return f"TLS failed: {reason}"
            is_refused = isinstance(error, aiohttp.ClientConnectorError)
            return "no connection can be made" if is_refused else "it gives no valid answer"


async def _is_from_wings(reply: aiohttp.ClientResponse) -> bool:
    challenge = reply.headers.get("WWW-Authenticate", "").lower()
    if reply.status != 401 or not challenge.startswith("bearer"):
        return False
    body = b""
    while chunk := await reply.content.read(LARGEST_REPLY - len(body)):
        body += chunk
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        return bool(json.loads(body)["error"])
    return False

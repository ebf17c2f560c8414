"""Checking that a node's Wings is running, without its token.

Wings answers a request that has no token with a 401 of its own: a Bearer challenge, and a JSON
`error`. A proxy's 502 or sign-in page does not look like that. The answer proves the process alone,
not Docker, the disk or the panel's token.
"""

import asyncio
import json
import socket
from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import TypeVar

import httpx

from app.proxies import tls_context, tls_reason

LONGEST_WAIT = 5.0  # seconds, for one node
LARGEST_REPLY = 4096
MOST_AT_ONCE = 200
LONGEST_GAP = 0.01  # seconds between the starts of two checks

Key = TypeVar("Key")


class WingsClient:
    def __init__(self) -> None:
        # A bare transport follows no redirect, keeps no cookie and takes no proxy. It keeps no
        # connection either, so that each check shows that a new one can be made.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._transport = httpx.AsyncHTTPTransport(verify=tls_context(), limits=limits)

    async def check_all(self, urls: Mapping[Key, str], interval: float) -> dict[Key, str | None]:
        """Check each Wings once, within `interval` seconds unless hundreds of them hang.

        The starts are spread out, so that a large fleet never keeps a sale waiting for the CPU.
        """
        gap = min(LONGEST_GAP, interval / 2 / max(1, len(urls)))
        seconds, slots = min(LONGEST_WAIT, max(1, interval / 3)), asyncio.Semaphore(MOST_AT_ONCE)

        async def in_turn(nth: int, url: str) -> str | None:
            await asyncio.sleep(nth * gap)
            async with slots:
                return await self.check(url, seconds)

        problems = await asyncio.gather(*(in_turn(*each) for each in enumerate(urls.values())))
        return dict(zip(urls, problems, strict=True))

    async def check(self, url: str, seconds: float) -> str | None:
        """Return what is wrong, in a few words that quote no reply, or None if Wings answers."""
        try:
            async with asyncio.timeout(seconds):
                return await self._ask(url)
        except TimeoutError:
            return f"no answer in {seconds:g} seconds"
        except (httpx.InvalidURL, UnicodeError):
            return "its address in the panel is not valid"
        except Exception as error:  # No address and no reply may stop the reading of the panel.
            if reason := tls_reason(error):
                return f"TLS failed: {reason}"
            if _is_unknown_host(error):
                return "its host name does not resolve"
            is_refused = isinstance(error, httpx.ConnectError)
            return "no connection can be made" if is_refused else "the connection broke off"

    async def _ask(self, url: str) -> str | None:
        headers = {"Accept": "application/json", "User-Agent": "Roost"}
        request = httpx.Request("GET", f"{url}/api/system", headers=headers)
        async with aclosing(await self._transport.handle_async_request(request)) as response:
            challenge = response.headers.get("WWW-Authenticate", "").lower()
            if response.status_code == 401 and challenge.startswith("bearer"):
                body = b""
                async for chunk in response.aiter_raw():
                    if len(body := body + chunk) > LARGEST_REPLY:
                        break
                with suppress(ValueError, RecursionError, LookupError, TypeError):
                    if json.loads(body[:LARGEST_REPLY])["error"]:
                        return None
            return f"something other than Wings answered {response.status_code}"


def _is_unknown_host(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, socket.gaierror):
        error = error.__cause__ or error.__context__
    return error is not None

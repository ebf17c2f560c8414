"""Sending a caller's request on to the configured panel: once, with the caller's own key.

This is the one place that uses aiohttp. A call on a new connection costs a quarter of the CPU that
it does with httpx, where it would cost more than holding the order's room.
"""

import asyncio
from collections.abc import Mapping
from functools import cached_property

import aiohttp
from yarl import URL

from app.gateway.messages import Call, Rejection, Reply
from app.panel.transport import LARGEST_REPLY, LOOP_HEADER
from app.proxies import proxy_for, tls_context

READ_SECONDS = 40
WRITE_SECONDS = 120  # The panel waits for Wings, and a host may have raised that wait.

_OF_ONE_HOP = {
    b"connection",
    b"content-length",
    b"keep-alive",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}
# A caller must not be able to claim an address or a host name in Roost's name.
_NOT_SENT = _OF_ONE_HOP | {
    b"accept-encoding",
    b"cf-connecting-ip",
    b"cookie",
    b"expect",
    b"forwarded",
    b"host",
    b"true-client-ip",
    b"x-real-ip",
}
# A cookie may be the pass that an access gateway gave in return for ROOST_PANEL_HEADERS.
_NOT_RETURNED = _OF_ONE_HOP | {b"content-encoding", b"date", b"set-cookie"}
_NO_CONNECTION = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
)


class NeverSent(Rejection):
    """The panel cannot have acted on the call."""


class NoAnswer(Rejection):
    """The panel may or may not have acted on the call."""


class Upstream:
    def __init__(self, panel_url: str, own_headers: Mapping[str, str]) -> None:
        """`own_headers` go with every call, in place of any that the caller sent by those names."""
        self._api = str(URL(f"{panel_url}/api/application"))
        self._proxy, self._tls = proxy_for(panel_url), tls_context()
        self._own_headers = {name.lower(): value for name, value in own_headers.items()}
        self._own_headers[LOOP_HEADER] = "1"

    async def send(self, call: Call) -> Reply:
        target = f"{self._api}{call.path}?{call.query.decode()}".removesuffix("?")
        seconds = READ_SECONDS if call.method == "GET" else WRITE_SECONDS
        body = bytearray()
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.request(
                    call.method,
                    URL(target, encoded=True),
                    headers=self._headers_for(call),
                    data=call.body or None,
                    allow_redirects=False,
                ) as response,
            ):
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > LARGEST_REPLY:
                        raise NoAnswer(502, "HttpException", "The panel's reply is too large.")
        except _NO_CONNECTION:
            detail = "Roost cannot connect to the panel. Check ROOST_PANEL_URL."
            raise NeverSent(502, "HttpException", detail) from None
        except TimeoutError:
            detail = f"The panel did not answer Roost in {seconds} seconds."
            raise NoAnswer(504, "HttpException", detail) from None
        except (aiohttp.ClientError, OSError):
            raise NoAnswer(502, "HttpException", "The panel's reply to Roost broke off.") from None
        headers = [(name.lower(), value) for name, value in response.raw_headers]
        kept = [header for header in headers if header[0] not in _NOT_RETURNED]
        return Reply(response.status, bytes(body), kept)

    async def close(self) -> None:
        await self._session.close()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made on first use, because it needs a running loop."""
        return aiohttp.ClientSession(
            # A new connection each time: one that had gone stale would put a write in doubt.
            connector=aiohttp.TCPConnector(limit=0, force_close=True, ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._proxy,
            skip_auto_headers=("Accept", "Content-Type"),
            timeout=aiohttp.ClientTimeout(sock_connect=5),
        )

    def _headers_for(self, call: Call) -> dict[str, str]:
        """Of a repeated header the first is sent, which is the one that Roost has read."""
        headers = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in reversed(call.headers)
            if name not in _NOT_SENT and not name.startswith((b"x-forwarded-", b"proxy-"))
            if b"_" not in name  # PHP would take it for a hyphen.
        }
        return headers | self._own_headers | {"x-forwarded-for": call.caller}

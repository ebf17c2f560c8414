"""Sending a caller's request on to the configured panel: once, with the caller's own key."""

import asyncio

import httpx

from app.gateway.messages import Call, Headers, Rejection, Reply
from app.panel.transport import LARGEST_REPLY, LOOP_HEADER
from app.proxies import bypass_proxy_if_loopback

CALL_SECONDS = 40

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
    b"cookie",
    b"expect",
    b"forwarded",
    b"host",
    b"x-real-ip",
}
_NOT_RETURNED = _OF_ONE_HOP | {b"content-encoding", b"date"}


class NeverSent(Rejection):
    """The panel cannot have acted on the call."""


class NoAnswer(Rejection):
    """The panel may or may not have acted on the call."""


class Upstream:
    def __init__(self, panel_url: str) -> None:
        self._api = f"{panel_url}/api/application"
        bypass_proxy_if_loopback(httpx.URL(panel_url).host)
        self._http = httpx.AsyncClient(
            timeout=httpx.Timeout(None, connect=5),
            # A new connection each time: one that had gone stale would put a write in doubt.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )

    async def send(self, call: Call) -> Reply:
        url = httpx.URL(self._api + call.path, **({"query": call.query} if call.query else {}))
        # Built by hand, so that the client adds no cookie that it was given for another caller.
        request = httpx.Request(call.method, url, headers=_to_send(call.headers), content=call.body)
        body = bytearray()
        try:
            async with asyncio.timeout(CALL_SECONDS):
                response = await self._http.send(request, stream=True)
                try:
                    async for chunk in response.aiter_bytes():
                        body += chunk
                        if len(body) > LARGEST_REPLY:
                            raise NoAnswer(502, "HttpException", "The panel's reply is too large.")
                finally:
                    await response.aclose()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError):
            detail = "Roost cannot connect to the panel. Check ROOST_PANEL_URL."
            raise NeverSent(502, "HttpException", detail) from None
        except TimeoutError:
            detail = f"The panel did not answer Roost in {CALL_SECONDS} seconds."
            raise NoAnswer(504, "HttpException", detail) from None
        except httpx.HTTPError:
            raise NoAnswer(502, "HttpException", "The panel's reply to Roost broke off.") from None
        headers = [(name.lower(), value) for name, value in response.headers.raw]
        kept = [header for header in headers if header[0] not in _NOT_RETURNED]
        return Reply(response.status_code, bytes(body), kept)

    async def close(self) -> None:
        await self._http.aclose()


def _to_send(headers: Headers) -> Headers:
    kept = [
        (name, value)
        for name, value in headers
        if name not in _NOT_SENT and not name.startswith((b"x-forwarded-", b"proxy-"))
    ]
    return [*kept, (LOOP_HEADER.encode(), b"1")]

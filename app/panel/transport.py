"""One GET to the panel: paced, retried, and judged by its status and body."""

import asyncio
import json
import random
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import httpx
from tenacity import (
    AsyncRetrying,
    retry_if_exception,
    stop_after_attempt,
    stop_after_delay,
    wait_random_exponential,
)

from app.panel.errors import (
    Denied,
    NoSuchRecord,
    NotFound,
    NoViableNode,
    Overloaded,
    PageTooLarge,
    PanelError,
    Throttled,
    TimedOut,
    Transient,
    Unreachable,
)
from app.proxies import client_for, tls_reason
from app.settings import Settings
from app.times import seconds_to_wait

LARGEST_REPLY = 128 * 2**20
LONGEST_PAUSE = 900.0
UNSTATED_PAUSE = 5.0
LONGEST_PAUSE_FOR_A_PROXY = 5.0

# On every request that Roost sends, so that it knows one that has come back to it.
LOOP_HEADER = "x-roost-hop"
LOOP_CODE = "RoostLoopException"
LOOP_MESSAGE = (
    "ROOST_PANEL_URL leads back to Roost, which makes a loop: "
    "set it to an address that reaches the panel without passing the gateway's routes."
)
_PAST_THE_GATEWAY = "let Roost past any sign-in gateway or bot check, as with ROOST_PANEL_HEADERS"


class Gate(Protocol):
    """Keeps requests within the budget."""

    async def admit(self, patience: float) -> None:
        """Wait for a turn. Raises `Throttled` during a pause that outlasts `patience`."""

    async def pause(self, seconds: float) -> None:
        """The panel asked to be left alone."""

    async def refund(self) -> None:
        """The request that was last admitted never reached the panel."""


@dataclass(frozen=True, slots=True)
class Effort:
    """How hard to try. `seconds` is for one attempt; no retry starts after `deadline`."""

    seconds: float
    deadline: float
    attempts: int = 4
    retry_overload: bool = True
    retry_timeout: bool = True


def open_http(settings: Settings) -> httpx.AsyncClient:
    url, key = settings.panel()
    http = client_for(
        url,
        base_url=f"{url}/api/application",
        headers={
            "Authorization": f"Bearer {key.get_secret_value()}",
            "Accept": "application/json",  # without it, errors come as redirects and HTML
            "User-Agent": "Roost",
            LOOP_HEADER: "1",
        },
        follow_redirects=False,
        timeout=httpx.Timeout(None, connect=5),
    )
    http.headers.update(settings.headers_for_panel())
    return http


class Unmetered:
    """The gate for a handful of one-off requests, which are not counted against the budget."""

    async def admit(self, patience: float) -> None: ...
    async def pause(self, seconds: float) -> None: ...
    async def refund(self) -> None: ...


class Transport:
    def __init__(self, http: httpx.AsyncClient, gate: Gate) -> None:
        self._http, self._gate = http, gate
        self.requests = 0  # so far, retries included

    async def get(self, path: str, query: Mapping[str, str | int], effort: Effort) -> Any:
        def worth_retrying(error: BaseException) -> bool:
            if isinstance(error, Throttled):
                return error.seconds <= effort.deadline
            if isinstance(error, TimedOut):
                return effort.retry_timeout
            if isinstance(error, Overloaded):
                return effort.retry_overload
            return isinstance(error, Transient)

        retrying = AsyncRetrying(
            retry=retry_if_exception(worth_retrying),
            wait=wait_random_exponential(multiplier=0.2, min=0.05, max=2),
            stop=stop_after_attempt(effort.attempts) | stop_after_delay(effort.deadline),
            reraise=True,
        )
        return await retrying(self._attempt, path, query, effort)

    async def _attempt(self, path: str, query: Mapping[str, str | int], effort: Effort) -> Any:
        await self._gate.admit(patience=effort.deadline)
        self.requests += 1
        try:
            response, body = await self._fetch(path, query, effort.seconds)
        except Unreachable:
            await self._gate.refund()
            raise
        status = response.status_code
        if (seconds := _pause_asked(response, body)) is not None:
            await self._gate.pause(seconds)
            if status == 429:
                raise Throttled(seconds)
        if status != 200:
            raise _failure(response, body, resource=path.split("/")[1])
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            if body.lstrip().startswith(b"<"):
                raise PanelError(
                    "ROOST_PANEL_URL answers with a web page, not the panel's API: set it to the "
                    f"panel's address, and {_PAST_THE_GATEWAY}."
                ) from None
            raise _cut_off() from None

    async def _fetch(
        self, path: str, query: Mapping[str, str | int], seconds: float
    ) -> tuple[httpx.Response, bytearray]:
        body = bytearray()
        try:
            # One limit for the whole exchange, so a reply that trickles cannot last for ever.
            async with (
                asyncio.timeout(seconds),
                self._http.stream("GET", path, params=query) as response,
            ):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > LARGEST_REPLY:
                        raise Overloaded("The panel's reply is too large: check ROOST_PANEL_URL.")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise _unreachable(error, self._http.base_url) from None
        except TimeoutError:
            raise TimedOut(
                f"The panel did not answer in {seconds:g} seconds: "
                "check its load, and ROOST_PANEL_URL."
            ) from None
        except (httpx.HTTPError, ssl.SSLError) as error:
            raise _tls_failure(error, self._http.base_url) or _cut_off() from None
        return response, body


def _pause_asked(response: httpx.Response, body: bytearray) -> float | None:
    """For how long to send the panel nothing.

    Only the panel itself is obeyed for long. Cloudflare puts `Retry-After: 120` on any passing
    error, and sales would stop before the next read.
    """
    status, header = response.status_code, response.headers.get("Retry-After")
    if status != 429 and not (status == 503 and header):
        return None
    code, _ = _first_error(body)
    is_the_panels = code.endswith("Exception") or "X-RateLimit-Limit" in response.headers
    seconds = _retry_after(header or "")
    return seconds if is_the_panels else min(seconds, LONGEST_PAUSE_FOR_A_PROXY)


def _failure(response: httpx.Response, body: bytearray, *, resource: str) -> PanelError:
    status = response.status_code
    code, detail = _first_error(body)
    if code == LOOP_CODE:
        return PanelError(LOOP_MESSAGE)
    if status >= 500:
        return Overloaded(
            f"The panel answered {status}: check the panel's own log, and ROOST_PANEL_URL."
        )
    if 300 <= status < 400:
        return _redirected(response)
    if code and status == 422:  # Nothing else that Roost sends can be invalid.
        return PageTooLarge()
    if status == 404:
        about_record = code == "NotFoundHttpException" and "route" not in detail
        return NoSuchRecord() if about_record else NotFound()
    if code == "NoViableNodeException":
        return NoViableNode("The panel would deploy to no node.")
    if code == "TwoFactorAuthRequiredException":
        return Denied("The owner of ROOST_PANEL_KEY must turn on two-factor sign-in in the panel.")
    if code and status == 401:
        return Denied(
            "The panel rejects ROOST_PANEL_KEY: set it to a key from Admin > Application API."
        )
    if code and status == 403:
        if "account" in detail:
            return Denied(
                "ROOST_PANEL_KEY belongs to an account that is not an administrator: "
                "set it to a key from Admin > Application API."
            )
        return Denied.lacking(resource)
    return PanelError(
        f"ROOST_PANEL_URL answered {status}, which Roost did not expect of a panel: "
        f"check the address, and {_PAST_THE_GATEWAY}."
    )


def _redirected(response: httpx.Response) -> PanelError:
    """A panel that has moved is asked for the same path there. Anything else wants a sign-in."""
    status, target = response.status_code, response.headers.get("Location", "").partition("?")[0]
    if "/api/application/" in target:
        return PanelError(
            f"ROOST_PANEL_URL redirects ({status}), and Roost never follows with its key: "
            "set it to the panel's final address, which usually starts with https."
        )
    return PanelError(
        f"ROOST_PANEL_URL redirects ({status}) away from the panel's API, as a sign-in gateway "
        "does: put that gateway's service token in ROOST_PANEL_HEADERS, or correct the address."
    )


def _first_error(body: bytearray) -> tuple[str, str]:
    """The panel's own code and detail; empty if something else, such as a proxy, answered."""
    try:
        error = json.loads(body)["errors"][0]
        return str(error["code"]), str(error.get("detail"))
    except (ValueError, RecursionError, LookupError, TypeError):
        return "", ""


def _unreachable(error: Exception, url: httpx.URL) -> Unreachable:
    place = url.netloc.decode()
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Unreachable(
            f"The certificate of {place} is not trusted ({tls_reason(error)}): "
            "check ROOST_PANEL_URL, or name its authority in SSL_CERT_FILE."
        )
    if isinstance(error, httpx.ProxyError):
        return Unreachable(
            f"The proxy will not connect to the panel at {place}: check HTTPS_PROXY and NO_PROXY."
        )
    return _tls_failure(error, url) or Unreachable(
        f"Cannot connect to the panel at {place}: check ROOST_PANEL_URL, and that the panel is up."
    )


def _tls_failure(error: Exception, url: httpx.URL) -> Unreachable | None:
    if (reason := tls_reason(error)) is None:
        return None
    return Unreachable(
        f"TLS with the panel at {url.netloc.decode()} failed ({reason}): check the scheme and "
        "port of ROOST_PANEL_URL, and that it asks for no client certificate."
    )


def _cut_off() -> Overloaded:
    return Overloaded(
        "The panel's reply broke off or was not JSON: "
        "check ROOST_PANEL_URL, and any proxy in front of the panel."
    )


def _retry_after(header: str) -> float:
    asked = seconds_to_wait(header)
    seconds = UNSTATED_PAUSE if asked is None else asked
    # A little late, so as not to arrive on the last tick of the panel's window.
    return min(seconds + random.uniform(0.05, 0.25), LONGEST_PAUSE)

"""One GET to the panel: paced, retried, and judged by its status and body."""

import asyncio
import json
import random
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Protocol

import httpx
from pydantic import SecretStr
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
    Overloaded,
    PanelError,
    Throttled,
    TimedOut,
    Transient,
    Unreachable,
)
from app.proxies import bypass_proxy_if_loopback

LARGEST_REPLY = 128 * 2**20
LONGEST_PAUSE = 900.0
UNSTATED_PAUSE = 5.0

# On every request that Roost sends, so that it knows one that has come back to it.
LOOP_HEADER = "x-roost-hop"
LOOP_CODE = "RoostLoopException"
LOOP_MESSAGE = (
    "ROOST_PANEL_URL leads back to Roost, which makes a loop: "
    "set it to an address that reaches the panel without passing the gateway's routes."
)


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


def open_http(url: str, key: SecretStr) -> httpx.AsyncClient:
    bypass_proxy_if_loopback(httpx.URL(url).host)
    return httpx.AsyncClient(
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


class Unmetered:
    """The gate for a handful of one-off requests, which are not counted against the budget."""

    async def admit(self, patience: float) -> None: ...
    async def pause(self, seconds: float) -> None: ...
    async def refund(self) -> None: ...


class Transport:
    def __init__(self, http: httpx.AsyncClient, gate: Gate) -> None:
        self._http, self._gate = http, gate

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
        try:
            response, body = await self._fetch(path, query, effort.seconds)
        except Unreachable:
            await self._gate.refund()
            raise
        status = response.status_code
        if status == 429 or (status >= 500 and "Retry-After" in response.headers):
            seconds = _retry_after(response.headers.get("Retry-After", ""))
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
                    "panel's address, and let Roost past any login page or bot check."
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
        except httpx.HTTPError:
            raise _cut_off() from None
        return response, body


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
        return PanelError(
            f"ROOST_PANEL_URL redirects ({status}), and Roost never follows with its key: "
            "set it to the panel's final address, which usually starts with https."
        )
    if status == 404:
        about_record = code == "NotFoundHttpException" and "route" not in detail
        return NoSuchRecord() if about_record else NotFound()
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
        "check the address, and let Roost past any proxy or bot check."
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
            f"The certificate of {place} is not trusted: "
            "check ROOST_PANEL_URL, or name its authority in SSL_CERT_FILE."
        )
    return Unreachable(
        f"Cannot connect to the panel at {place}: check ROOST_PANEL_URL, and that the panel is up."
    )


def _cut_off() -> Overloaded:
    return Overloaded(
        "The panel's reply broke off or was not JSON: "
        "check ROOST_PANEL_URL, and any proxy in front of the panel."
    )


def _retry_after(header: str) -> float:
    try:
        seconds = float(int(header))
    except (ValueError, OverflowError):
        try:
            seconds = (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
        except (ValueError, TypeError):
            seconds = UNSTATED_PAUSE
    # A little late, so as not to arrive on the last tick of the panel's window.
    return min(max(seconds, 0) + random.uniform(0.05, 0.25), LONGEST_PAUSE)

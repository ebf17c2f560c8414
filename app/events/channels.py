"""Where events go: a webhook for programs, and Apprise for people."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from functools import partial

import apprise
import httpx
from apprise.utils.parse import parse_urls
from standardwebhooks import Webhook

from app.errors import SetupError
from app.events.feed import Event
from app.events.notifications import notification
from app.events.outbox import Channel, Undelivered
from app.proxies import bypass_proxy_if_loopback, client_for
from app.settings import Settings
from app.times import rfc3339

WEBHOOK_SECONDS = 10


@asynccontextmanager
async def channels(settings: Settings) -> AsyncIterator[list[Channel]]:
    found = []
    async with AsyncExitStack() as stack:
        for number, (url, service) in enumerate(notifiers(settings).items(), start=1):
            for server in service:
                bypass_proxy_if_loopback(server.host or "")
            # A channel for each, so that one that is down does not make the others repeat.
            name = f"notify-{hashlib.sha256(url.encode()).hexdigest()[:8]}"
            label = f"URL {number} of ROOST_NOTIFY_URLS ({url.partition(':')[0]})"
            # Not the loop's own threads, which sales need in order to look up host names.
            thread = ThreadPoolExecutor(1)
            stack.callback(thread.shutdown, wait=False)
            # In order, or after an outage the last word could be an alert that has cleared.
            send = partial(_notify, thread, service)
            found.append(Channel(name, "alert.", send, in_order=True, label=label))
        if settings.webhook_url and settings.webhook_secret:
            url = settings.webhook_url.get_secret_value()
            http = await stack.enter_async_context(client_for(url))
            signer = Webhook(settings.webhook_secret.get_secret_value())
            post = partial(_post, http, url, signer)
            found.append(Channel("webhook", "", post, label="ROOST_WEBHOOK_URL"))
        yield found


def notifiers(settings: Settings) -> dict[str, apprise.Apprise]:
    if not settings.notify_urls:
        return {}
    urls = parse_urls(settings.notify_urls.get_secret_value())  # type: ignore[no-untyped-call]
    found = {url: apprise.Apprise() for url in urls}
    for number, (url, service) in enumerate(found.items(), start=1):
        if not service.add(url):
            raise SetupError(
                f"URL {number} of ROOST_NOTIFY_URLS is not one that Apprise knows: "
                "write it like discord://WEBHOOK_ID/WEBHOOK_TOKEN."
            )
    return found


async def _post(http: httpx.AsyncClient, url: str, signer: Webhook, event: Event) -> None:
    about = {"event_id": event.position, "actor": event.actor}
    if event.reservation_id:
        about["reservation_id"] = event.reservation_id
    timestamp = rfc3339(event.at)
    body = json.dumps({"type": event.type, "timestamp": timestamp, "data": event.data | about})
    # The same on every attempt. The time keeps it unique should a restore reuse the position.
    message_id = f"evt_{event.position}_{event.at:%Y%m%d%H%M%S%f}"
    sent_at = datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(sent_at.timestamp())),
        "webhook-signature": signer.sign(message_id, sent_at, body),
    }
    try:
        async with (
            asyncio.timeout(WEBHOOK_SECONDS),
            http.stream("POST", url, content=body, headers=headers, timeout=None) as response,
        ):
            if not response.is_success:
                raise Undelivered(f"ROOST_WEBHOOK_URL answered {response.status_code}.")
    except (httpx.HTTPError, TimeoutError) as error:
        raise Undelivered(f"ROOST_WEBHOOK_URL did not answer ({type(error).__name__}).") from None


async def _notify(thread: Executor, service: apprise.Apprise, event: Event) -> None:
    if (message := notification(event)) is None:
        return
    notify = partial(
        service.notify,
        title=message.title,
        body=message.body,
        notify_type=apprise.NotifyType(message.tone),
        body_format=apprise.NotifyFormat.TEXT,
    )
    if not await asyncio.get_running_loop().run_in_executor(thread, notify):
        raise Undelivered("a service in ROOST_NOTIFY_URLS did not take the message.")

"""Where events go: a webhook for programs, and Apprise for people."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Collection
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import apprise
from apprise.utils.parse import parse_urls
from standardwebhooks import Webhook

from app.errors import SetupError
from app.events.feed import Event
from app.events.notifications import Notification, notification
from app.events.outbox import Channel
from app.events.receivers import Undelivered
from app.events.webhooks import WEBHOOK_SECONDS, post_event
from app.proxies import bypass_proxy_if_loopback, client_for
from app.settings import Settings


@asynccontextmanager
async def channels(settings: Settings) -> AsyncIterator[list[Channel]]:
    found = []
    async with AsyncExitStack() as stack:
        for number, (url, service) in enumerate(notifiers(settings).items(), start=1):
            for server in service:
                bypass_proxy_if_loopback(server.host or "")
                if "rto=" not in url:  # Apprise would give up after 4 seconds, and so send twice.
                    server.socket_read_timeout = WEBHOOK_SECONDS
            # A channel for each, so that one that is down does not make the others repeat.
            name = f"notify-{_digest(url)}"
            label = f"URL {number} of ROOST_NOTIFY_URLS ({url.partition(':')[0]})"
            # Not the loop's own threads, which sales need in order to look up host names.
            thread = ThreadPoolExecutor(1)
            stack.callback(thread.shutdown, wait=False)
            send = partial(_notify, thread, service)
            found.append(Channel(name, "alert.", send, for_people=True, label=label))
        if settings.webhook_url and settings.webhook_secret:
            url = settings.webhook_url.get_secret_value()
            http = await stack.enter_async_context(client_for(url))
            signer = Webhook(settings.webhook_secret.get_secret_value())
            post = partial(post_event, http, url, signer)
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


async def _notify(
    thread: Executor, service: apprise.Apprise, event: Event, reached: Collection[str]
) -> None:
    if message := notification(event):
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(thread, _notify_targets, service, message, reached)


def _notify_targets(
    service: apprise.Apprise, message: Notification, reached: Collection[str]
) -> None:
    """Send to each target of the URL, such as a chat or an address, but for those `reached`.

    Apprise reports only that some target failed. But for the sake of its own retries, a plug-in
    asks `is_delivered` before each target and calls `mark_delivered` after it. Roost listens in.
    """
    server: Any = service[0]
    plugin, newly_reached = type(server), set()

    def is_delivered(target: object, per_message: bool = False) -> bool:
        return _digest(repr(target)) in reached or plugin.is_delivered(server, target, per_message)

    def mark_delivered(target: object, per_message: bool = False) -> None:
        if type(target) is not object:  # That one stands for a piece of a long message.
            newly_reached.add(_digest(repr(target)))
        plugin.mark_delivered(server, target, per_message)

    server.is_delivered, server.mark_delivered = is_delivered, mark_delivered
    if service.notify(
        title=message.title,
        body=message.body,
        notify_type=apprise.NotifyType(message.tone),
        body_format=apprise.NotifyFormat.TEXT,
    ):
        return
    if all_reached := newly_reached.union(reached):
        raise Undelivered("Only some of its targets took the message.", reached=all_reached)
    raise Undelivered("It did not take the message.")


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:8]

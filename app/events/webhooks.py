"""Posting an event to a program, as Standard Webhooks describes."""

import asyncio
import json
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import httpx
from standardwebhooks import Webhook

from app.events.feed import Event
from app.events.receivers import Undelivered
from app.times import rfc3339, seconds_to_wait

WEBHOOK_SECONDS = 30
LONGEST_RETRY_AFTER = timedelta(days=1)
_UNTIL_A_RESTART = timedelta(days=36_500)
_OVERLOADED = (429, 502, 503, 504)


async def post_event(
    http: httpx.AsyncClient, url: str, signer: Webhook, event: Event, _: Collection[str]
) -> None:
    about = {"event_id": event.position, "actor": event.actor}
    if event.reservation_id:
        about["reservation_id"] = event.reservation_id
    timestamp = rfc3339(event.at)
    body = json.dumps({"type": event.type, "timestamp": timestamp, "data": event.data | about})
    message_id = f"evt_{event.position}_{event.at:%Y%m%d%H%M%S%f}"  # the same on every attempt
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
                raise _refusal(response)
    except (httpx.HTTPError, OSError) as error:  # OSError covers the timeout, and TLS.
        problem = f"It did not answer ({type(error).__name__})."
        raise Undelivered(problem, pause=timedelta(0)) from None


def _refusal(response: httpx.Response) -> Undelivered:
    """Most statuses may be about the one event. Some say that the receiver wants none for now."""
    status = response.status_code
    if status == httpx.codes.GONE:
        problem = "It answered 410 Gone, so it is sent nothing more until Roost is restarted."
        return Undelivered(problem, pause=_UNTIL_A_RESTART)
    asked = seconds_to_wait(response.headers.get("retry-after", ""))
    if asked is None and status not in _OVERLOADED:
        return Undelivered(f"It answered {status}.")
    seconds = min(asked or 0, LONGEST_RETRY_AFTER.total_seconds())
    return Undelivered(f"It answered {status}.", pause=timedelta(seconds=seconds))

"""Wording an alert's event for people, as text that no chat room or mail reader will act on."""

import re
from typing import NamedTuple

from app.events.feed import Event

TEST = "alert.test"  # is sent by `roost notify test`, and never stored

# What Markdown, Slack's mrkdwn or HTML would take for markup. An underscore within a word is none.
_MARKUP = re.compile(r"[*`~|<>\[\]\\]|(?<![^\W_])_|_(?![^\W_])")
_TO_FULL_WIDTH = 0xFEE0
_ZERO_WIDTH_SPACE = "\u200b"


class Notification(NamedTuple):
    title: str
    body: str
    tone: str  # as Apprise names it


def notification(event: Event) -> Notification | None:
    """Return what to tell people of an event, or None if it needs no message of its own."""
    alert = event.data
    if event.type == TEST:
        return Notification("Roost: a test", alert["message"], "info")
    if event.type == "alert.acknowledged" or alert.get("in_digest"):
        return None
    # An event that was queued by release 0.1.0 has no title.
    name = f"{alert['title']} ({alert['type']})" if "title" in alert else alert["type"]
    message = inert(alert["message"])
    if event.type == "alert.cleared":
        return Notification(f"Roost: {name} has cleared", f"No longer so: {message}", "success")
    if alert.get("open") == 0:
        return Notification(f"Roost: {name} has cleared", message, "success")
    examples = [f"- {inert(example)}" for example in alert.get("examples", ())]
    tone = "failure" if alert["severity"] == "critical" else "warning"
    return Notification(f"Roost: {name}", "\n".join([message, *examples, alert["advice"]]), tone)


def inert(text: str) -> str:
    """Return text that shows as itself, on one line, and mentions nobody and links to nothing.

    A message quotes buyers' ids, and the services differ in how markup is escaped, if it can be at
    all. So each markup character is swapped for its full-width form, which looks much the same.
    """
    text = "".join(
        char if char.isprintable() else " " if char.isspace() else "\ufffd" for char in text
    )
    text = _MARKUP.sub(lambda found: chr(ord(found[0]) + _TO_FULL_WIDTH), text)
    return re.sub(r"(?i)@|:(?=//)|\bwww(?=\.)", rf"\g<0>{_ZERO_WIDTH_SPACE}", text)

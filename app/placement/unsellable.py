"""The reasons why nothing new is sold on a node, each with its wording and its cure."""

from enum import StrEnum
from typing import Self


class Unsellable(StrEnum):
    detail: str
    cure: str

    def __new__(cls, code: str, detail: str, cure: str) -> Self:
        reason = str.__new__(cls, code)
        reason._value_, reason.detail, reason.cure = code, detail, cure
        return reason

    PRIVATE = (
        "private",
        "It is private.",
        "Make it public in the panel, or set sell_private in the policy.",
    )
    MAINTENANCE = "maintenance", "It is in maintenance.", "Turn maintenance mode off in the panel."
    DRAINED = (
        "drained",
        "It is drained.",
        "Undrain it in the dashboard, or set drain = false in its table in the policy.",
    )
    DOWN = "down", "Its Wings does not answer.", "Start Wings there, or check its network."
    EMPTYING = (
        "emptying",
        "Its servers are being moved off it.",
        "Finish or cancel its move plan.",
    )
    UNREADABLE = (
        "unreadable",
        "It cannot be read from the panel.",
        "Open the node in the panel, and look in the panel's log for the error.",
    )
    STALE = (
        "stale",
        "It has changed, and could not be read again in time.",
        "Run `roost sync`. If it recurs, raise ROOST_PANEL_BUDGET.",
    )

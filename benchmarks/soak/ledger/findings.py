"""The promises, how often each was put to the test, and how each was broken."""

from collections import Counter, defaultdict
from enum import StrEnum


class Promise(StrEnum):
    NO_OVERSELL = "No oversell"
    NO_FALSE_REFUSAL = "No false refusal"
    COUNTED_ONCE = "Counted once"
    STORED = "Answered means stored"
    DEADLINES = "Deadlines need no sweeper"
    FAIL_CLOSED = "Fail closed"
    NO_CALL_UNDER_LOCK = "No panel call under a lock"
    NO_CALL_FOR_CUSTOMERS = "No panel call for a customer"
    NO_SECRET = "Nothing secret is kept"
    NO_ORDER_LOST = "No paid order is lost"
    RULES = "No placement breaks a rule"
    STOCK = "Stock is true"
    MOVES = "A move plan follows the panel"
    NO_ERROR = "No 500 or stray answer"


class Findings:
    def __init__(self) -> None:
        self.checks: Counter[Promise] = Counter()
        self.breaches: defaultdict[Promise, list[str]] = defaultdict(list)

    def check(self, promise: Promise, kept: bool, complaint: str) -> bool:
        self.checks[promise] += 1
        if not kept:
            self.breaches[promise].append(complaint)
        return kept

"""What a buyer would get in a location, without holding anything."""

import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from app.background import paced
from app.errors import InvalidRequest
from app.inventory.locations import Location
from app.placement.blame import causes_of_refusal
from app.placement.filtering import FilterResult
from app.placement.policy import Policy
from app.placement.port_counting import require_bounded_patterns
from app.placement.request import PlacementRequest, RequestedServer
from app.placement.sizes import Limits
from app.reservations.location_view import LocationView

PENDING_CAP = "max_pending_percent"
MOST_ANSWERS = 10_000


class Completion:
    """One request with what the policy adds to it. Locations share a policy, so it is made once."""

    def __init__(self, requested: RequestedServer) -> None:
        self._requested = requested
        self._last: tuple[Policy, PlacementRequest] | None = None

    def under(self, policy: Policy) -> PlacementRequest:
        if self._last is None or self._last[0] is not policy:
            self._last = policy, self._requested.under(policy)
        return self._last[1]


class Quote:
    """One request in one location. Each figure is worked out when it is first asked for."""

    def __init__(self, view: LocationView, request: PlacementRequest) -> None:
        self._filtered = FilterResult(view.fleet, request)
        self._allowed = _pending_allowance(view, request)

    @cached_property
    def remaining(self) -> int:
        """How many could be held in a row, up to `MOST_REMAINING`."""
        return int(min(self._filtered.remaining(), self._allowed))

    @property
    def largest(self) -> Limits:
        return self._filtered.largest()

    @property
    def limited_by(self) -> list[str]:
        """Why a hold would be refused. Empty if it would not be, or if no node is on sale."""
        if self.remaining:
            return []
        return [PENDING_CAP] if self._filtered.fits else list(self._filtered.reason_counts())

    @property
    def runs_out(self) -> list[str]:
        """What is used up once the `remaining` ones are held. With none, what would make room."""
        if not self._filtered.fits:
            return causes_of_refusal([self._filtered])
        return [PENDING_CAP] if self.remaining == self._allowed else self._filtered.runs_out()


def _pending_allowance(view: LocationView, request: PlacementRequest) -> float:
    """How many more such holds the policy lets be unpaid at once."""
    percent, limit = view.policy.max_pending_percent, view.fleet.memory_limit
    if percent == 100 or limit == math.inf:
        return math.inf
    return max(0, (limit * percent / 100 - view.pending_memory) // request.size.memory)


@dataclass(frozen=True, slots=True)
class Question:
    name: str
    requested: RequestedServer
    views: Sequence[LocationView]


@dataclass(frozen=True, slots=True)
class Answer:
    name: str
    location: Location
    remaining: int
    largest: Limits
    limited_by: list[str]


async def answer(questions: Sequence[Question]) -> AsyncIterator[Answer]:
    """Quote each request in each of its locations, while sales go on in between."""
    if (count := sum(len(question.views) for question in questions)) > MOST_ANSWERS:
        reason = f"times their locations come to {count}, and the limit is {MOST_ANSWERS}"
        raise InvalidRequest({"plans": reason})
    asked = []
    async for question in paced(questions):
        completed = Completion(question.requested)
        asked += [(question.name, view, completed.under(view.policy)) for view in question.views]
    require_bounded_patterns("plans", ((each.ports, len(view.fleet)) for _, view, each in asked))
    async for name, view, request in paced(asked):
        quote = Quote(view, request)
        yield Answer(name, view.location, quote.remaining, quote.largest, quote.limited_by)

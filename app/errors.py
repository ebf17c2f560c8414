"""Everything Roost can refuse, each with its permanent code."""

from itertools import islice
from typing import Any, ClassVar

MOST_REASONS = 20


class SetupError(Exception):
    """Something the operator must fix. The message is one line: the cause, then the cure."""


class FieldConflict(ValueError):
    """Raised by a validator that sees a whole object, to name the field at fault."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(reason)
        self.field = field


class Refusal(Exception):
    """A request that Roost turns down. The API renders it as an RFC 9457 problem."""

    status: ClassVar[int]
    code: ClassVar[str]
    title: ClassVar[str]

    def __init__(self, detail: str, **members: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.members = members


class TryLater(Refusal):
    """A refusal that waiting may cure."""

    def __init__(self, detail: str, *, retry_after: int = 1, **members: Any) -> None:
        super().__init__(detail, **members)
        self.retry_after = retry_after


class MalformedRequest(Refusal):
    status, code, title = 400, "malformed_request", "The request cannot be parsed"


class Unauthenticated(Refusal):
    status, code, title = 401, "unauthenticated", "A valid key is needed"


class Forbidden(Refusal):
    status, code, title = 403, "forbidden", "This key may not do that"


class RouteNotFound(Refusal):
    status, code, title = 404, "route_not_found", "No such route"


class LocationNotFound(Refusal):
    status, code, title = 404, "location_not_found", "No such location"


class ReservationNotFound(Refusal):
    status, code, title = 404, "reservation_not_found", "No such reservation"


class ServerNotFound(Refusal):
    status, code, title = 404, "server_not_found", "No such server"


class NodeNotFound(Refusal):
    status, code, title = 404, "node_not_found", "No such node"


class RuleNotFound(Refusal):
    status, code, title = 404, "rule_not_found", "No such rule"


class PlanNotFound(Refusal):
    status, code, title = 404, "plan_not_found", "No such plan"


class MovePlanNotFound(Refusal):
    status, code, title = 404, "move_plan_not_found", "No such move plan"


class AlertNotFound(Refusal):
    status, code, title = 404, "alert_not_found", "No such alert"


class PolicyVersionNotFound(Refusal):
    status, code, title = 404, "policy_version_not_found", "No such version of the policy"


class MethodNotAllowed(Refusal):
    status, code, title = 405, "method_not_allowed", "This route takes another method"


class RequestTimeout(Refusal):
    status, code, title = 408, "request_timeout", "The request took too long to arrive"


class NoCapacity(Refusal):
    status, code, title = 409, "no_capacity", "No node has room"

    # For the statistics; none is sent to the caller.
    causes: list[str] | None = None  # those of `limited_by` that alone lost the sale
    memory: int | None = None  # of the item that was refused, where a cart has several
    request: object = None  # that item's `PlacementRequest`


class ReservationExpired(Refusal):
    status, code, title = 409, "reservation_expired", "The hold has expired"


class InvalidState(Refusal):
    status, code, title = 409, "invalid_state", "The reservation's status does not allow that"


class ExternalIdInUse(Refusal):
    status, code, title = 409, "external_id_in_use", "That external_id is taken"


class TooManyHolds(Refusal):
    status, code, title = 409, "too_many_holds", "Too much is held and not yet paid for"


class RuleConflict(Refusal):
    status, code, title = 409, "rule_conflict", "The strict rules could not all be kept"


class CursorLost(Refusal):
    status, code, title = 410, "cursor_lost", "Events that were read have been lost"


class PolicyChanged(Refusal):
    status, code, title = 412, "policy_changed", "The policy has changed since it was read"


class RequestTooLarge(Refusal):
    status, code, title = 413, "request_too_large", "The request is too large"


class InvalidRequest(Refusal):
    status, code, title = 422, "invalid_request", "The request is not valid"

    def __init__(self, reasons: dict[str, str]) -> None:
        reasons = dict(islice(reasons.items(), MOST_REASONS))
        super().__init__(
            "; ".join(f"{field}: {reason}" for field, reason in reasons.items()),
            errors=[{"field": field, "reason": reason} for field, reason in reasons.items()],
        )


class IdempotencyKeyReused(Refusal):
    status, code, title = 422, "idempotency_key_reused", "That key was used for another request"


class RateLimited(TryLater):
    status, code, title = 429, "rate_limited", "Too many requests"


class HeadersTooLarge(Refusal):
    status, code, title = 431, "headers_too_large", "The URL and headers are too large"


class InternalError(Refusal):
    status, code, title = 500, "internal_error", "Roost failed"


class PanelUnavailable(TryLater):
    status, code, title = 503, "panel_unavailable", "The panel cannot be read"


class DatabaseUnavailable(TryLater):
    status, code, title = 503, "database_unavailable", "The database cannot be reached"


class PlanningTimedOut(TryLater):
    status, code, title = 503, "planning_timed_out", "No plan was found in time"


class Busy(TryLater):
    status, code, title = 503, "busy", "Roost is busy"

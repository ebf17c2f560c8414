"""Roost's refusals, put into the panel's errors."""

from app.errors import ExternalIdInUse, InvalidRequest, InvalidState, NoCapacity, Refusal
from app.gateway.messages import Rejection
from app.provisioning.named_ports import PortsTaken


def rejection_for(refusal: Refusal | Rejection, *, no_room: str) -> Rejection:
    """WHMCS reads any 400 as "no nodes", so nothing else gets one."""
    if isinstance(refusal, Rejection):
        return refusal
    detail = f"Roost: {refusal.detail}"
    match refusal:
        case NoCapacity():
            return Rejection(400, no_room, detail)
        case ExternalIdInUse():
            return Rejection.invalid(
                "external_id", "unique", "The external id has already been taken."
            )
        case PortsTaken():
            return Rejection.invalid(refusal.field, "exists", detail)
        case InvalidRequest():
            return Rejection.invalid("deploy", "array", detail)
        case InvalidState():
            return Rejection(409, "ConflictHttpException", detail)
    return Rejection(503, "HttpException", detail)

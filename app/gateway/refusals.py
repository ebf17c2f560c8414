"""Roost's refusals, put into the panel's errors."""

from app.errors import ExternalIdInUse, InvalidRequest, InvalidState, NoCapacity, Refusal
from app.gateway.messages import Rejection
from app.provisioning.named_ports import PortsTaken

NO_NODE = "NoViableNodeException"
NO_PORT = "NoViableAllocationException"


def rejection_for(refusal: Refusal | Rejection, *, call: str) -> Rejection:
    """WHMCS reads any 400 as "no nodes", so nothing else gets one."""
    if isinstance(refusal, Rejection):
        return refusal
    detail = f"Roost: {refusal.detail}"
    match refusal:
        case NoCapacity() if call == "build":
            return Rejection(400, "DisplayException", detail)
        case NoCapacity():
            # ClientXCMS knows this kind of error by the words "for automatic deployment".
            lacks_a_port = call == "create" and refusal.members["limited_by"] == ["ports"]
            code = NO_PORT if lacks_a_port else NO_NODE
            return Rejection(400, code, f"{detail} No node is left for automatic deployment.")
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

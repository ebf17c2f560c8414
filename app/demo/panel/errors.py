"""The panel's refusals, in its own words."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from html import escape

from app.demo.panel.messages import Document, Reply, Request

_HTML = {"Content-Type": "text/html; charset=UTF-8"}


class PanelError(Exception):
    """`redirect` is where a caller that did not ask for JSON is sent instead of being told."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        *,
        redirect: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.redirect = redirect
        self.headers = dict(headers or {})
        self.entries: list[Document] = [{"code": code, "status": str(status), "detail": detail}]

    def reply_to(self, request: Request) -> Reply:
        if request.wants_json:
            return Reply.json(self.status, {"errors": self.entries}, self.headers)
        if self.redirect is None:
            return Reply(self.status, _page(str(self)), _HTML | self.headers)
        target = request.origin + self.redirect
        return Reply(302, _page("Redirecting"), _HTML | {"Location": target})


@dataclass(frozen=True, slots=True)
class BrokenRule:
    field: str
    rule: str
    detail: str


class ValidationFailed(PanelError):
    def __init__(self, broken_rules: Iterable[BrokenRule]) -> None:
        super().__init__(422, "ValidationException", "The given data was invalid.", redirect="/")
        (common,) = self.entries
        self.entries = [
            {
                **common,
                "detail": each.detail,
                "meta": {"source_field": each.field, "rule": each.rule},
            }
            for each in broken_rules
        ]


def _page(title: str) -> bytes:
    return f"<!DOCTYPE html><html><body><h1>{escape(title)}</h1></body></html>".encode()


def unauthenticated() -> PanelError:
    return PanelError(401, "AuthenticationException", "Unauthenticated.", redirect="/auth/login")


def two_factor_required() -> PanelError:
    detail = (
        "Two-factor authentication is required on this account in order to access this endpoint."
    )
    return PanelError(400, "TwoFactorAuthRequiredException", detail)


def malformed_json() -> PanelError:
    return PanelError(400, "BadRequestHttpException", "The JSON data appears to be malformed.")


def address_not_allowed(address: str) -> PanelError:
    detail = f"This IP address ({address}) may not use these credentials."
    return PanelError(403, "AccessDeniedHttpException", detail)


def not_an_admin() -> PanelError:
    detail = "This account does not have permission to access the API."
    return PanelError(403, "AccessDeniedHttpException", detail)


def not_permitted() -> PanelError:
    return PanelError(403, "AccessDeniedHttpException", "This action is unauthorized.")


def no_such_record() -> PanelError:
    detail = "The requested resource could not be found on the server."
    return PanelError(404, "NotFoundHttpException", detail)


def no_such_route(path: str) -> PanelError:
    detail = f"The route {path.strip('/')} could not be found."
    return PanelError(404, "NotFoundHttpException", detail)


def method_not_allowed(method: str, path: str) -> PanelError:
    detail = f"The {method} method is not supported for route {path.strip('/')}."
    return PanelError(405, "MethodNotAllowedHttpException", detail)


def throttled(headers: Mapping[str, str]) -> PanelError:
    return PanelError(429, "ThrottleRequestsException", "Too Many Attempts.", headers=headers)


def under_maintenance() -> PanelError:
    return PanelError(503, "HttpException", "Service Unavailable")


def unknown_filters(asked: Iterable[str], allowed: Iterable[str]) -> PanelError:
    detail = (
        f"Requested filter(s) `{', '.join(asked)}` are not allowed. "
        f"Allowed filter(s) are `{', '.join(allowed)}`."
    )
    return PanelError(400, "InvalidFilterQuery", detail)


def unknown_sorts(asked: Iterable[str], allowed: Iterable[str]) -> PanelError:
    detail = (
        f"Requested sort(s) `{', '.join(asked)}` is not allowed. "
        f"Allowed sort(s) are `{', '.join(allowed)}`."
    )
    return PanelError(400, "InvalidSortQuery", detail)


def no_viable_node() -> PanelError:
    detail = (
        "No nodes satisfying the requirements specified for automatic deployment could be found."
    )
    return PanelError(400, "NoViableNodeException", detail, redirect="/")


def no_viable_allocation() -> PanelError:
    detail = "No allocations satisfying the requirements for automatic deployment were found."
    return PanelError(400, "NoViableAllocationException", detail, redirect="/")


def range_too_wide() -> PanelError:
    detail = "Adding more than 1000 ports in a single range at once is not supported."
    return PanelError(400, "DisplayException", detail, redirect="/")


def primary_taken_meanwhile() -> PanelError:
    detail = (
        "Could not save Pterodactyl\\Models\\Server[]: failed to validate data: "
        '{"allocation_id":["The allocation id has already been taken."]}'
    )
    return PanelError(500, "DataValidationException", detail)


def primary_not_assigned() -> PanelError:
    detail = "The requested default allocation is not currently assigned to this server."
    return PanelError(400, "DisplayException", detail, redirect="/")


def daemon_unreachable() -> PanelError:
    detail = (
        "Could not establish a connection to the machine running this server. Please try again."
    )
    return PanelError(504, "DaemonConnectionException", detail, redirect="/")


def daemon_refused(status: int) -> PanelError:
    detail = "An error occurred on the remote host: Simulated failure. (request id: )"
    if status >= 500:
        detail = (
            "There was an error while communicating with the machine running this server. "
            f"This error has been logged, please try again. (code: {status}) (request_id: )"
        )
    return PanelError(status, "DaemonConnectionException", detail, redirect="/")


def crashed(exception_name: str) -> PanelError:
    """An exception the panel did not expect: only its class name gets out."""
    detail = "An unexpected error was encountered while processing this request, please try again."
    return PanelError(500, exception_name, detail)

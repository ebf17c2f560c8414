"""The dependencies that routes declare: the services, and a key with the right role."""

import asyncio
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from starlette.datastructures import Headers

from app.errors import Busy, DatabaseUnavailable, Forbidden, Unauthenticated
from app.keys.roles import Caller, Role
from app.services import Services

LOOKUP_SECONDS = 3


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


def bearer_key(headers: Headers) -> str:
    """The key that a request carries, or else an empty one."""
    scheme, key = get_authorization_scheme_param(headers.get("authorization"))
    return key.strip() if scheme.lower() == "bearer" else ""


class KeyCheck(HTTPBearer):
    """A dependency that returns the caller, if the request's key has one of `roles`.

    `JsonRoute` calls it before the body is read, and FastAPI calls it again afterwards. The caller
    is kept on the request, so that the key is looked up and counted against its rate limit once.
    """

    def __init__(self, *roles: Role) -> None:
        hint = "Make one with `roost keys create`."
        super().__init__(scheme_name="Key", description=hint, auto_error=False)
        self._roles = roles

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        if "user" not in request.scope:
            request.scope["user"] = await self._authenticate(request)
        caller: Caller = request.scope["user"]
        if caller.role not in self._roles:
            needed = " or ".join(self._roles)
            raise Forbidden(f"This needs a key with the role {needed}, not {caller.role}.")
        return caller

    async def _authenticate(self, request: Request) -> Caller:
        if (bearer := await super().__call__(request)) is None:
            raise Unauthenticated("Send a key as `Authorization: Bearer KEY`.")
        services = await _services(request)
        if (caller := await services.keyring.identify(bearer.credentials)) is None:
            raise Unauthenticated("The key is unknown, or has been revoked.")
        address, _ = request.scope.get("client") or ("", 0)
        services.rate_limiter.count(caller, address)
        return caller


class KeyCheckDespiteOutage(KeyCheck):
    """While keys cannot be looked up, this takes one that was good when it was last used.

    It is for the metrics, which must be able to say what is wrong with the database.
    """

    async def _authenticate(self, request: Request) -> Caller:
        last_known = (await _services(request)).keyring.last_known(bearer_key(request.headers))
        try:
            async with asyncio.timeout(LOOKUP_SECONDS if last_known else None):
                return await super()._authenticate(request)
        except (DatabaseUnavailable, Busy, TimeoutError):
            if last_known is None:
                raise
            return last_known


Roost = Annotated[Services, Depends(_services)]
CanBrowse = Annotated[Caller, Depends(KeyCheck(*Role))]
CanReserve = Annotated[Caller, Depends(KeyCheck(Role.STORE, Role.ADMIN))]
CanWatch = Annotated[Caller, Depends(KeyCheck(Role.VIEWER, Role.ADMIN))]
CanScrape = Annotated[Caller, Depends(KeyCheckDespiteOutage(Role.VIEWER, Role.ADMIN))]
CanAdminister = Annotated[Caller, Depends(KeyCheck(Role.ADMIN))]


async def wait_for_poll(services: Services, caller: Caller, *, fresh: bool) -> None:
    """Wait for a new poll of the panel, if the caller asked for `fresh` data.

    A poll spends the panel's request budget, so a public key, which anyone can read, may not ask.
    """
    if not fresh:
        return
    if caller.role is Role.PUBLIC:
        raise Forbidden("A public key may not ask for `fresh`.")
    await services.refresh.poll()

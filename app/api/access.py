"""Who may call what."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from app.api.services import Services
from app.errors import Forbidden, Unauthenticated
from app.keys.roles import Caller, Role

bearer = HTTPBearer(
    auto_error=False, scheme_name="Key", description="Make one with `roost keys create`."
)
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]


async def identify(request: Request, credentials: _Credentials) -> Caller:
    services: Services = request.app.state.services
    if credentials is None:
        raise Unauthenticated("Send a key as `Authorization: Bearer KEY`.")
    found = await services.keyring.identify(credentials.credentials)
    if found is None:
        raise Unauthenticated("The key is unknown, or has been revoked.")
    services.throttle.count(found, request.client.host if request.client else "")
    return found


def _one_of(*roles: Role) -> Callable[..., Awaitable[Caller]]:
    async def caller(request: Request, credentials: _Credentials) -> Caller:
        found = await identify(request, credentials)
        if found.role not in roles:
            needed = " or ".join(roles)
            raise Forbidden(f"This needs a key with the role {needed}, not {found.role}.")
        return found

    return caller


CanBrowse = Annotated[Caller, Depends(_one_of(*Role))]
CanReserve = Annotated[Caller, Depends(_one_of(Role.STORE, Role.ADMIN))]
CanWatch = Annotated[Caller, Depends(_one_of(Role.VIEWER, Role.ADMIN))]
CanAdminister = Annotated[Caller, Depends(_one_of(Role.ADMIN))]


async def wait_for_poll(services: Services, caller: Caller, *, fresh: bool) -> None:
    """`fresh` spends the panel's budget, so it is not for a key that anyone can read."""
    if not fresh:
        return
    if caller.role is Role.PUBLIC:
        raise Forbidden("A public key may not ask for `fresh`.")
    await services.demands.poll()

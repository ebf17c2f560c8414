"""Who may call what."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase

from app.api.services import Services
from app.errors import Forbidden, Unauthenticated
from app.keys.roles import Caller, Role


class _KeyFor(SecurityBase):
    scheme_name = "Key"
    model = HTTPBearer(description="Make one with `roost keys create`.")

    def __init__(self, *roles: Role) -> None:
        self._roles = roles

    async def __call__(self, request: Request) -> Caller:
        services: Services = request.app.state.services
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not key.strip():
            raise Unauthenticated("Send a key as `Authorization: Bearer KEY`.")
        caller = await services.keyring.identify(key.strip())
        if caller is None:
            raise Unauthenticated("The key is unknown, or has been revoked.")
        address, _ = request.scope.get("client") or ("", 0)
        services.throttle.count(caller, address)
        if caller.role not in self._roles:
            needed = " or ".join(self._roles)
            raise Forbidden(f"This needs a key with the role {needed}, not {caller.role}.")
        return caller


CanBrowse = Annotated[Caller, Depends(_KeyFor(*Role))]
CanReserve = Annotated[Caller, Depends(_KeyFor(Role.STORE, Role.ADMIN))]
CanWatch = Annotated[Caller, Depends(_KeyFor(Role.VIEWER, Role.ADMIN))]
CanAdminister = Annotated[Caller, Depends(_KeyFor(Role.ADMIN))]


async def wait_for_poll(services: Services, caller: Caller, *, fresh: bool) -> None:
    """`fresh` spends the panel's budget, so it is not for a key that anyone can read."""
    if not fresh:
        return
    if caller.role is Role.PUBLIC:
        raise Forbidden("A public key may not ask for `fresh`.")
    await services.demands.poll()

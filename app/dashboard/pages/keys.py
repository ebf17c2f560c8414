"""Making and revoking API keys."""

import hmac
import secrets
from typing import Annotated

from fastapi import Response
from pydantic import Field

from app.dashboard.context import Admin, Visit, Visitor, page_router, site_of
from app.dashboard.forms import Form, IdPath, PageOutdated, ShortText
from app.dashboard.links import link
from app.errors import InvalidRequest
from app.keys.keyring import KEY_BYTES, PREFIX
from app.keys.roles import Role

router = page_router()


class NewKey(Form):
    role: Role
    client: ShortText
    nonce: Annotated[str, Field(min_length=32, max_length=64), Field(pattern="^[0-9a-f]+$")]

    def key(self, session: str) -> str:
        """Derive the key from the form, so that sending it twice makes one key and shows it twice.

        Nobody can work it out without both the session's cookie and the page's random number.
        """
        form = f"key:{self.nonce}:{self.role}:{self.client}".encode()
        return PREFIX + hmac.digest(session.encode(), form, "sha256")[:KEY_BYTES].hex()


@router.get("/settings/keys")
async def keys_page(visit: Visitor) -> Response:
    return await _page(visit)


@router.post("/settings/keys")
async def create_key(visit: Admin) -> Response:
    """Answer with the page itself, since a secret must not travel in a redirect's address."""
    form, keyring = NewKey.read(visit.fields), visit.services.keyring
    key = form.key(visit.session)
    await keyring.create(form.role, form.client, actor=visit.caller.client, key=key)
    if await keyring.identify(key) is None:
        raise PageOutdated("This form has made a key before, which was revoked. Send it again.")
    return await _page(visit, made=form, key=key)


@router.post("/settings/keys/{id}/revoke")
async def revoke_key(key_id: IdPath, visit: Admin) -> Response:
    revoked = await visit.services.keyring.revoke(str(key_id), actor=visit.caller.client)
    if revoked is None:
        raise InvalidRequest({"id": "is not that of a stored key"})
    notice = f"The {revoked.role} key of {revoked.client}, {revoked.hint}…, is revoked."
    return visit.done(notice, at=f"key-{key_id}")


async def _page(visit: Visit, made: NewKey | None = None, key: str | None = None) -> Response:
    settings = site_of(visit.request).settings
    configured = {"ROOST_ADMIN_KEY": settings.admin_key, "ROOST_STORE_KEY": settings.store_key}
    records = await visit.services.keyring.records()
    return await visit.page(
        "keys.html",
        here=link("settings", "keys"),
        keys=sorted(records, key=lambda each: (each.revoked_at is not None, -each.id)),
        configured=[name for name, value in configured.items() if value],
        nonce=secrets.token_hex(16),
        made=made,
        new_key=key,
    )

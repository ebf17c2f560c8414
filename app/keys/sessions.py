"""Dashboard sessions: a random token stands in for a key, for as long as that key works."""

import secrets
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.dialects.postgresql import insert

from app.db.engine import CLOCK, Database, now
from app.db.tables import dashboard_sessions as sessions
from app.errors import Forbidden, Unauthenticated
from app.keys.keyring import Keyring, digest_of
from app.keys.roles import Caller, Role

LIFE = timedelta(days=7)
_ROLES = (Role.VIEWER, Role.ADMIN)


class Sessions:
    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring

    async def open(self, key: str, *, replacing: str = "") -> str:
        """Trade a key for a token. Only the token's digest is stored.

        The browser's present token is kept if it is this key's, so that the forms in its other
        tabs go on working. Otherwise it is ended.
        """
        caller = await self._keyring.identify(key)
        if caller is None:
            raise Unauthenticated("That key is unknown, or has been revoked.")
        if caller.role not in _ROLES:
            raise Forbidden(f"That is a {caller.role} key. Use a viewer or an admin key.")
        token = replacing if await self.identify(replacing) == caller else secrets.token_urlsafe(32)
        row = {"digest": digest_of(token), "key_digest": digest_of(key)}
        async with self._database.transaction() as connection:
            at = await now(connection)
            is_over = (sessions.c.expires_at <= at) | (sessions.c.digest == digest_of(replacing))
            await connection.execute(delete(sessions).where(is_over))
            await connection.execute(
                insert(sessions).values(**row, expires_at=at + LIFE).on_conflict_do_nothing()
            )
        return token

    async def identify(self, token: str) -> Caller | None:
        find = select(sessions.c.key_digest).where(
            sessions.c.digest == digest_of(token), sessions.c.expires_at > CLOCK
        )
        async with self._database.autocommit() as connection:
            key_digest = await connection.scalar(find)
        caller = await self._keyring.identify_digest(key_digest) if key_digest else None
        return caller if caller and caller.role in _ROLES else None

    async def close(self, token: str) -> None:
        async with self._database.transaction() as connection:
            await connection.execute(delete(sessions).where(sessions.c.digest == digest_of(token)))

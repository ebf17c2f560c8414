"""Making, finding and revoking keys. Only their digests are stored."""

import asyncio
import hashlib
import secrets
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import ColumnElement, bindparam, select, update
from sqlalchemy.dialects.postgresql import insert

from app.db.engine import Database, among, now, require_whole_schema
from app.db.shared_reads import SharedReads
from app.db.tables import api_keys
from app.errors import InvalidRequest
from app.events.feed import Event, record
from app.keys.roles import GATEWAY, Caller, Role
from app.settings import Settings

PREFIX = "roost_"
KEY_BYTES = 24
HINT_LENGTH = len(PREFIX) + 6
LONGEST_CLIENT = 100
COMMAND_LINE = "cli"  # the actor of what a command does
TRUST_SECONDS = 0.5  # for which a process takes a stored key to be good without asking again

_FIND = select(api_keys.c.id, api_keys.c.client, api_keys.c.role).where(
    api_keys.c.digest == bindparam("digest"), api_keys.c.revoked_at.is_(None)
)


@dataclass(frozen=True, slots=True)
class KeyRecord:
    id: int
    hint: str  # the key's first characters, to recognise it by
    role: str
    client: str
    created_at: datetime
    revoked_at: datetime | None

    def event(self, what: str, at: datetime, actor: str) -> Event:
        data = {"key_id": self.id, "role": self.role, "key_client": self.client}
        return Event(f"key.{what}", at, actor, None, data)


_RECORD = [api_keys.c[field] for field in KeyRecord.__dataclass_fields__]


def new_key() -> str:
    return PREFIX + secrets.token_hex(KEY_BYTES)


def digest_of(key: str) -> str:
    # Keys are long and random, so a slow password hash would add nothing but latency.
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


class Keyring:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._stored = database, SharedReads(self._find)
        self._trusted: dict[str, tuple[Caller, float]] = {}  # until that time
        # Anybody can make up keys, and their look-ups must leave the pool to sales.
        self._turns_for_new_keys = asyncio.Semaphore(2)
        from_settings = {Role.ADMIN: settings.admin_key, Role.STORE: settings.store_key}
        self._configured = {
            digest_of(key.get_secret_value()): Caller(role.value, role, key_id=role.value)
            for role, key in from_settings.items()
            if key
        }

    async def identify(self, key: str) -> Caller | None:
        digest = digest_of(key)
        if key.startswith(PREFIX):
            return await self.identify_digest(digest)
        return self._configured.get(digest)

    async def identify_digest(self, digest: str) -> Caller | None:
        caller, until = self._trusted.get(digest, (None, 0))
        if time.monotonic() < until:
            return caller
        return self._configured.get(digest) or await self._stored.get(digest)

    def last_known(self, key: str) -> Caller | None:
        """Whose key this was when it was last used here. It may have been revoked since."""
        digest = digest_of(key)
        return self._configured.get(digest) or self._trusted.get(digest, (None, 0))[0]

    async def _find(self, digest: str) -> Caller | None:
        until = time.monotonic() + TRUST_SECONDS
        turn = nullcontext() if digest in self._trusted else self._turns_for_new_keys
        async with turn, self._database.autocommit() as connection:
            row = (await connection.execute(_FIND, {"digest": digest})).first()
            if row is None:
                await require_whole_schema(connection)
                self._trusted.pop(digest, None)
                return None
        caller = Caller(row.client, Role(row.role), key_id=str(row.id))
        self._trusted[digest] = caller, until
        return caller

    async def create(
        self, role: Role, client: str, *, actor: str = COMMAND_LINE, key: str | None = None
    ) -> str:
        """Store a new key, or this one. Storing one that is there already changes nothing."""
        client = client.strip()
        if not client.isprintable() or not 1 <= len(client) <= LONGEST_CLIENT:
            reason = f"must be a name of 1 to {LONGEST_CLIENT} printable characters"
            raise InvalidRequest({"client": reason})
        if client == GATEWAY:
            reason = f"{client} is kept for the gateway's own holds: choose another name"
            raise InvalidRequest({"client": reason})
        key = key or new_key()
        row = {"digest": digest_of(key), "hint": key[:HINT_LENGTH], "role": role, "client": client}
        async with self._database.transaction() as connection:
            at = await now(connection)
            new = insert(api_keys).values(**row, created_at=at).on_conflict_do_nothing()
            made = [KeyRecord(*each) for each in await connection.execute(new.returning(*_RECORD))]
            await record(connection, [each.event("created", at, actor) for each in made])
        return key

    async def records(self) -> list[KeyRecord]:
        async with self._database.autocommit() as connection:
            rows = await connection.execute(select(*_RECORD).order_by(api_keys.c.id))
        return [KeyRecord(*row) for row in rows]

    async def revoke(self, reference: str, *, actor: str = COMMAND_LINE) -> KeyRecord | None:
        """Revoke by id, by hint, or by the key itself. When this returns, no process takes it."""
        if reference.isascii() and reference.isdigit() and len(reference) < 18:
            chosen = api_keys.c.id == int(reference)
        elif len(reference) == HINT_LENGTH:
            chosen = api_keys.c.hint == reference
        else:
            chosen = api_keys.c.digest == digest_of(reference)
        return next(iter(await self._revoke(chosen, actor)), None)

    async def revoke_all(self) -> list[KeyRecord]:
        """Revoke every stored key that still works, and return those."""
        return await self._revoke(api_keys.c.revoked_at.is_(None), COMMAND_LINE)

    async def _revoke(self, chosen: ColumnElement[bool], actor: str) -> list[KeyRecord]:
        """Return the chosen keys, including any that had been revoked before."""
        async with self._database.transaction() as connection:
            at = await now(connection)
            locked = select(*_RECORD).where(chosen).order_by(api_keys.c.id).with_for_update()
            keys = [KeyRecord(*row) for row in await connection.execute(locked)]
            working = [key for key in keys if not key.revoked_at]
            newly = among(api_keys.c.id, (key.id for key in working))
            await connection.execute(update(api_keys).where(newly).values(revoked_at=at))
            await record(connection, [key.event("revoked", at, actor) for key in working])
        revoked = [replace(key, revoked_at=key.revoked_at or at) for key in keys]
        if revoked:
            await asyncio.sleep(TRUST_SECONDS)
        return revoked

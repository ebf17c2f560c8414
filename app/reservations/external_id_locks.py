"""Locks on external ids, which keep a hold and its server from missing each other.

A hold in one location may be getting an id just as a server with that id enters the mirror in
another. Each transaction has only its own location locked, and would not see the other's
uncommitted row, so the sale would count twice for good. So whoever looks up an id first takes a
shared lock on it, and whoever brings in a server with it takes an exclusive one.

Ids share a fixed number of locks, because a first read of the panel brings thousands. They are
taken in order, and after the locations' locks.
"""

from collections.abc import Collection
from zlib import crc32

from sqlalchemy import Integer, bindparam, func, literal_column, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.prepared import Prepared

LOCKS = 64
_CLASS = literal_column(str(0x726F6F73), Integer)  # It spells "roos".

_lock = func.unnest(bindparam("locks", type_=ARRAY(Integer))).column_valued()
_SHARED = Prepared(select(func.pg_advisory_xact_lock_shared(_CLASS, _lock)))
_EXCLUSIVE = Prepared(select(func.pg_advisory_xact_lock(_CLASS, _lock)))


async def lock_external_ids(
    connection: AsyncConnection, external_keys: Collection[str], *, shared: bool
) -> None:
    if external_keys:
        locks = sorted({crc32(key.encode()) % LOCKS for key in external_keys})
        await (_SHARED if shared else _EXCLUSIVE).fetch(connection, locks=locks)

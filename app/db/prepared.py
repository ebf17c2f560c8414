"""Statements on a sale's path, which are compiled once and then run on the driver itself.

Going through SQLAlchemy each time would cost about three times what the round trip does.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import asyncpg
from sqlalchemy import ClauseElement, ColumnElement, any_, bindparam
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.dialects.postgresql.asyncpg import dialect
from sqlalchemy.ext.asyncio import AsyncConnection

Given = Mapping[str, object]


class Record(asyncpg.Record):
    """A row whose columns can be read as attributes, like one of SQLAlchemy's."""

    def __getattr__(self, name: str) -> Any:
        return self[name]


class Prepared:
    """A statement that is compiled once. Its parameters are not converted: pass JSON as text."""

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement

    @cached_property
    def _compiled(self) -> tuple[str, list[str], dict[str, Any]]:
        compiled: Any = self._statement.compile(dialect=dialect())  # type: ignore[no-untyped-call]
        binds = compiled.bind_names.items()
        constants = {name: bind.effective_value for bind, name in binds if not bind.required}
        return compiled.string, compiled.positiontup, constants

    async def fetch(self, connection: AsyncConnection, **given: object) -> list[Record]:
        sql, arguments = self._compiled[0], self._arguments(given)
        return await driver_of(connection).fetch(sql, *arguments, record_class=Record)

    async def run_for_each(self, connection: AsyncConnection, runs: Iterable[Given]) -> None:
        """Run it once for each set of parameters, in order and in one round trip."""
        await driver_of(connection).executemany(self._compiled[0], list(map(self._arguments, runs)))

    def _arguments(self, given: Given) -> list[object]:
        _, names, constants = self._compiled
        return [given[name] if name in given else constants[name] for name in names]


def driver_of(connection: AsyncConnection) -> "asyncpg.Connection[asyncpg.Record]":
    pooled: Any = connection.sync_connection
    driver: asyncpg.Connection[asyncpg.Record] = pooled.connection.driver_connection
    return driver


def among_given(column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    """Return `column IN` the array that is passed later as `parameter`."""
    return column == any_(bindparam(parameter, type_=ARRAY(column.type)))

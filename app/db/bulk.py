"""Writing many rows with one statement.

The rows travel as one JSON parameter, which Postgres reads by the table's own column types. The
statement is then the same for any number of rows, and Python converts no value one at a time.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic_core import to_json
from sqlalchemy import (
    Insert,
    Table,
    Text,
    Update,
    bindparam,
    cast,
    column,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects.postgresql import JSON
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.sql.selectable import TableValuedAlias

from app.db.prepared import Prepared, Record

Rows = Iterable[Mapping[str, Any]]


class Inserts:
    """New rows for any number of tables. A table's rows must all name the same columns."""

    def __init__(self) -> None:
        self._rows: dict[Table, list[Mapping[str, Any]]] = {}

    def add(self, table: Table, rows: Rows) -> None:
        if rows := list(rows):
            self._rows.setdefault(table, []).extend(rows)

    async def write(
        self, connection: AsyncConnection, as_part_of: Update | None = None, **parameters: object
    ) -> list[Record]:
        """Insert the rows that have been added since the last write, with one statement.

        If `as_part_of` is given, the inserts become CTEs of that update, whose rows are returned.
        """
        pending, self._rows = self._rows, {}
        if not pending and as_part_of is None:
            return []
        shape = tuple((table, tuple(rows[0])) for table, rows in pending.items())
        parameters |= {table.name: encoded(rows) for table, rows in pending.items()}
        return await _statement(shape, as_part_of).fetch(connection, **parameters)


@cache
def _statement(shape: tuple[tuple[Table, tuple[str, ...]], ...], main: Update | None) -> Prepared:
    inserts = (_insert_given(table, names).cte() for table, names in shape)
    return Prepared((select() if main is None else main).add_cte(*inserts))


def given(table: Table, parameter: str) -> TableValuedAlias:
    """The rows of an `encoded` parameter, with the table's columns. Those left out are null."""
    document = cast(bindparam(parameter, type_=Text), JSON)
    rows = func.json_populate_recordset(literal_column(f"NULL::{table.name}"), document)
    return rows.table_valued(*(column(each.name, each.type) for each in table.c), name="given")


def _insert_given(table: Table, names: Sequence[str]) -> Insert:
    rows = given(table, table.name)
    return table.insert().from_select(names, select(*(rows.c[name] for name in names)))


def encoded(rows: Rows) -> str:
    return as_json(list(rows))


def as_json(value: object) -> str:
    """Serialize JSON. Every write uses this, so text is escaped one way and can be searched."""
    return to_json(value).decode()

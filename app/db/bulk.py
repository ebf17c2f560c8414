"""Writing many rows with one statement.

The rows travel as one JSON parameter, which Postgres reads by the table's own column types. The
statement is then the same for any number of rows, and Python converts no value one at a time.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_json
from sqlalchemy import (
    Insert,
    Table,
    Text,
    bindparam,
    cast,
    column,
    func,
    insert,
    literal_column,
    select,
)
from sqlalchemy.dialects.postgresql import JSON
from sqlalchemy.sql.selectable import TableValuedAlias

Rows = Iterable[Mapping[str, Any]]


def given(table: Table, parameter: str) -> TableValuedAlias:
    """The rows of an `encoded` parameter, with the table's columns. Those left out are null."""
    document = cast(bindparam(parameter, type_=Text), JSON)
    rows = func.json_populate_recordset(literal_column(f"NULL::{table.name}"), document)
    return rows.table_valued(*(column(each.name, each.type) for each in table.c), name="given")


def insert_given(table: Table, parameter: str) -> Insert:
    """Inserts the `given` rows in order. Identity columns number themselves."""
    rows = given(table, parameter)
    names = [each.name for each in table.c if each.identity is None]
    return insert(table).from_select(names, select(*(rows.c[name] for name in names)))


def encoded(rows: Rows) -> str:
    return to_json(list(rows)).decode()

"""Steering Postgres's planner, for the tables that grow with every sale."""

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

_INDEXES_ONLY = select(
    func.set_config("enable_seqscan", "off", True),
    # A scan that cannot be avoided now looks so dear that Postgres would compile the query.
    func.set_config("jit", "off", True),
)


async def keep_to_indexes(connection: AsyncConnection) -> None:
    """Until the transaction ends.

    A prepared statement may be planned without its values, and during a rush on statistics that
    are out of date. Either can make the scan of a whole table look cheap.
    """
    await connection.execute(_INDEXES_ONLY)

"""The floor: the least that Roost's own stack can do with a request and a database."""

import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from random import Random

import asyncpg
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sqlalchemy import BigInteger, Column, MetaData, Table, Text, bindparam, insert, select
from sqlalchemy.ext.asyncio import create_async_engine

from benchmarks.client import HOST, Connection
from benchmarks.load import Target
from benchmarks.ports import free_port
from benchmarks.rig import WORKERS, new_database, serving, sql

ROWS = 1000

rows = Table("rows", MetaData(), Column("id", Text), Column("amount", BigInteger))
INSERT = insert(rows)
READ = select(rows.c.amount).where(rows.c.id == bindparam("key"))


class Row(BaseModel):
    amount: int


def create_app() -> FastAPI:
    url = os.environ["FLOOR_DATABASE_URL"]
    engine = create_async_engine(
        "postgresql+asyncpg://", async_creator=lambda: asyncpg.connect(url), pool_size=16
    )
    autocommit = engine.execution_options(isolation_level="AUTOCOMMIT")
    app = FastAPI()

    @app.post("/rows", status_code=201)
    async def write(row: Row) -> Row:
        async with engine.begin() as connection:
            await connection.execute(INSERT, {"id": secrets.token_hex(12), "amount": row.amount})
        return row

    @app.get("/rows/{key}")
    async def read(key: str) -> Row:
        async with autocommit.connect() as connection:
            return Row(amount=(await connection.execute(READ, {"key": key})).scalar_one())

    return app


@contextmanager
def floor(cluster_url: str) -> Iterator[Target]:
    url, port = new_database(cluster_url), free_port()
    sql(url, "CREATE TABLE rows (id text PRIMARY KEY, amount bigint NOT NULL)")
    sql(url, "INSERT INTO rows SELECT n::text, n FROM generate_series(1, $1) n", ROWS)
    command, variables = [sys.executable, "-m", __name__, str(port)], {"FLOOR_DATABASE_URL": url}
    with ExitStack() as workers:
        for _ in range(WORKERS):
            workers.enter_context(serving(command, variables, f"http://{HOST}:{port}/rows/1"))
        yield Target(port, {})


async def hold(connection: Connection, random: Random) -> None:
    await connection.call(201, "POST", "/rows", {"amount": 1024})


async def availability(connection: Connection, random: Random) -> None:
    await connection.call(200, "GET", f"/rows/{random.randint(1, ROWS)}")


if __name__ == "__main__":
    # Each worker has a listener of its own, as Roost's have, so that connections are spread alike.
    listener = socket.create_server((HOST, int(sys.argv[1])), reuse_port=True)
    uvicorn.Server(uvicorn.Config(create_app(), access_log=False)).run([listener])

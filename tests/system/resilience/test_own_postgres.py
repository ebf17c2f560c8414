"""Roost on a host's own Postgres: URLs as they are handed out, and a failover."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from app.database_url import DatabaseUrl
from app.db.backup import write_backup
from app.db.migrate import migrate
from app.db.outages import Outage
from app.db.prepared import driver_of
from app.errors import SetupError
from tests.support.client import ok, refusal
from tests.support.database import run_sql, with_database
from tests.support.postgres import primary_and_standby
from tests.support.replica import Replica, eventually


def uses_tls(url):
    async def ask(database):
        async with database.autocommit() as connection:
            query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
            return await driver_of(connection).fetchval(query)

    return with_database(SimpleNamespace(url=url), ask)


def diagnosis(url):
    with pytest.raises(Outage) as refused:
        uses_tls(url)
    return refused.value.diagnosis


def test_what_psql_takes_and_providers_hand_out_connects(monkeypatch, tmp_path):
    with primary_and_standby() as (primary, _, certificate):
        url = f"postgres://roost:p%40ss@localhost:{primary.port}/postgres?"

        assert "self-signed" in diagnosis(url + "sslrootcert=system")
        assert "sslrootcert" in diagnosis(url + "sslrootcert=/nowhere.pem")
        assert "option sslmod " in diagnosis(url + "sslmod=require")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert "mismatch" in diagnosis(url.replace("localhost", "127.0.0.1") + "sslrootcert=system")

        for options in (
            "sslmode=verify-full&sslrootcert=system&pgbouncer=true",
            f"sslmode=verify-ca&sslrootcert={certificate}",
            "sslmode=require&channel_binding=require",
            "ssl=require&connection_limit=1&schema=public&supa=base-pooler.x",
            "ssl=true&connect_timeout=10&keepalives=1&gssencmode=disable&application_name=x",
            "sslmode=no-verify&options=-c%20work_mem%3D8MB&search_path=public",
        ):
            assert uses_tls(url + options), options
            write_backup(url + options, 14, tmp_path / "dump")
        assert not uses_tls(url + "ssl=false")


@pytest.mark.parametrize("option", ["hostaddr=192.0.2.1", "gssencmode=require", "require_auth=md5"])
def test_an_option_that_cannot_be_honoured_is_named(option):
    with pytest.raises(ValueError, match=option.partition("=")[0]):
        DatabaseUrl.parse(f"postgresql://db.example.com/roost?{option}")


def test_a_database_that_cannot_store_every_letter_is_refused(cluster):
    run_sql(cluster.url, "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")

    with pytest.raises(SetupError, match=r"LATIN1.+UTF8"):
        asyncio.run(migrate(cluster.url.replace("/roost?", "/latin?")))


def test_sales_follow_a_failover_and_the_feed_tells_what_it_lost(panel, node, tmp_path):
    with (
        primary_and_standby() as (primary, standby, _),
        socket.create_server(("127.0.0.1", 0)) as hung,
    ):
        hosts = f"127.0.0.1:{hung.getsockname()[1]},{standby.address},{primary.address}"
        url = f"postgresql://roost@{hosts}/postgres?connect_timeout=2"
        asyncio.run(migrate(url))
        hung.close()
        replica = Replica(panel, SimpleNamespace(url=url))
        try:
            replica.wait_until_ready()
            api = replica.api
            kept = api.hold()
            api.events()
            copy = f"postgresql://roost@{standby.address}/postgres"
            [(written,)] = run_sql(
                f"postgresql://roost@{primary.address}/postgres", "SELECT pg_current_wal_lsn()"
            )
            eventually(
                lambda: run_sql(copy, "SELECT WHERE pg_last_wal_replay_lsn() >= $1", written)
            )
            standby.crash()
            api.hold(memory=2048)  # The standby never hears of this one.
            seen = ok(api.store.get("/v1/events"))

            primary.crash()
            standby.start()
            eventually(
                lambda: api.anyone.get("/readyz").json().get("cause") == "database_read_only"
            )
            assert "promote the standby" in api.admin.get("/readyz").json()["detail"]
            assert refusal(api.reserve()) == (503, "database_unavailable")

            standby.run("pg_ctl", "promote")
            replica.wait_until_ready()
            new = api.hold(memory=3072)
            assert [hold["id"] for hold in api.reservations()] == [new["id"], kept["id"]]
            told = api.store.get("/v1/events", params={"after": seen["next_cursor"]})
            assert refusal(told) == (410, "cursor_lost")
            [event] = api.events(after=told.json()["next_cursor"], type="reservation.created")
            assert (event["reservation_id"], event["id"] > seen["items"][-1]["id"]) == (
                new["id"],
                True,
            )
            write_backup(url, 14, tmp_path / "dump")
        finally:
            replica.stop()

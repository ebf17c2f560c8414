"""Opening a connection to whichever host of the URL is the primary.

asyncpg can try several hosts itself, but under one timeout for them all, so a host that hangs
hides those after it. Here each has its own, and the one that last took writes is tried first.

A standby is never used, since it may be behind. A primary that has been made read-only is used if
there is nothing better: its data is current, so it can still be read and backed up.
"""

import os
import ssl
from functools import lru_cache
from pathlib import Path
from typing import Any

import asyncpg

from app.database_url import DatabaseUrl, Host, url_with
from app.db.disk import is_nearly_full
from app.db.outages import Cause, Outage, failure_to_connect

CONNECT_SECONDS = 5  # for each host

_TLS_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_ONLY_A_STANDBY = (
    "The database is read-only, since only a standby answers: "
    "start the primary, or promote the standby."
)


class Connector:
    def __init__(self, url: str) -> None:
        self._url = DatabaseUrl.parse(url)
        self._primary = self._url.hosts[0]

    async def connect(self, **options: Any) -> "asyncpg.Connection[Any]":
        """Return a connection, or raise the most telling of the hosts' outages."""
        outages, read_only = [], None
        for host in sorted(self._url.hosts, key=lambda host: host != self._primary):
            try:
                driver, takes_writes = await self._open(host, options)
            except Outage as outage:
                outages.append(outage)
                continue
            if takes_writes:
                self._primary = host
                if read_only:
                    read_only.terminate()
                return driver
            if read_only:
                driver.terminate()
            read_only = read_only or driver
        if read_only:
            return read_only
        raise min(outages, key=lambda outage: outage.cause is Cause.UNREACHABLE)

    async def _open(
        self, host: Host, options: dict[str, Any]
    ) -> tuple["asyncpg.Connection[Any]", bool]:
        """Return a connection to a primary, and whether it takes writes."""
        self._require_tls_files()
        given = dict(self._url.options)
        try:
            if given.get("sslrootcert") == "system":
                options = options | {"ssl": _trusting_the_system(given)}
            driver = await asyncpg.connect(
                url_with(given),
                host=host.name,
                port=host.port,
                timeout=self._url.connect_seconds or CONNECT_SECONDS,
                server_settings=self._url.server_settings | {"application_name": "roost"},
                **options,
            )
        except Exception as error:
            raise self._outage(host, error) from error
        try:
            if await is_true(driver, "current_setting('transaction_read_only') = 'off'"):
                return driver, True
            if not await is_true(driver, "pg_is_in_recovery()"):
                return driver, False
        except Exception as error:
            driver.terminate()
            raise self._outage(host, error) from error
        driver.terminate()
        raise Outage(Cause.READ_ONLY, _ONLY_A_STANDBY)

    def _require_tls_files(self) -> None:
        for name in _TLS_FILES:
            path = self._url.options.get(name, "system")
            if path != "system" and not os.access(path, os.R_OK):
                unreadable = f"Cannot read the {name} file in ROOST_DATABASE_URL: check its path."
                raise Outage(Cause.REFUSED, unreadable)

    def _outage(self, host: Host, error: Exception) -> Outage:
        tls_options = [name for name in self._url.options if name.startswith("ssl")]
        tls_options += ["channel_binding"] * self._url.wants_channel_binding
        outage = failure_to_connect(error, " and ".join(tls_options) or "sslmode")
        # Postgres stops when it cannot write its journal. The embedded one has its socket there.
        folder = Path(host.name or "")
        if folder.is_absolute() and os.access(folder / "PG_VERSION", os.F_OK):
            return Outage(Cause.DISK_FULL) if is_nearly_full(folder) else outage
        return outage


@lru_cache
def connector_for(url: str) -> Connector:
    """One for the whole process, so that a host that hangs is waited for only once."""
    return Connector(url)


async def is_true(driver: "asyncpg.Connection[Any]", condition: str) -> bool:
    # `execute` prepares nothing, which suits a pooler, and tells only how many rows there were.
    return await driver.execute(f"SELECT WHERE {condition}", timeout=CONNECT_SECONDS) == "SELECT 1"


def _trusting_the_system(options: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])
    if certificate := options.get("sslcert"):
        context.load_cert_chain(certificate, options.get("sslkey"), options.get("sslpassword", ""))
    return context

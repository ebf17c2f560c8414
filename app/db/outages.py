"""Naming why the database cannot be used, from what the driver raised."""

import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Self

import asyncpg
from sqlalchemy import exc

from app.errors import Busy, DatabaseUnavailable


class Cause(StrEnum):
    """Its value is for programs, `symptom` is for any caller, and `cure` for the host."""

    symptom: str
    cure: str

    def __new__(cls, value: str, symptom: str = "", cure: str = "") -> Self:
        cause = str.__new__(cls, value)
        cause._value_, cause.symptom, cause.cure = value, symptom, cure
        return cause

    UNREACHABLE = (
        "database_unreachable",
        "Cannot reach the database",
        "check the host and port in ROOST_DATABASE_URL, and that Postgres is running",
    )
    REFUSED = (
        "database_refused",
        "The database refuses Roost's connection",
        "check ROOST_DATABASE_URL",
    )
    READ_ONLY = (
        "database_read_only",
        "The database is read-only",
        "promote a standby, or turn default_transaction_read_only off",
    )
    DISK_FULL = ("database_disk_full", "The database's disk is full", "free some space on it")
    RESTORING = (
        "database_restoring",
        "Some of the database's tables are missing",
        "wait for the restore to end, or run `roost migrate`",
    )
    FAILING = (
        "database_failing",
        "The database is short of memory, or cannot use its disk",
        "see Postgres's log",
    )
    SLOW = (
        "database_slow",
        "The database did not answer in time",
        "look for an overloaded server, a long transaction, or a synchronous standby that is away",
    )


class Outage(DatabaseUnavailable):
    def __init__(self, cause: Cause, diagnosis: str | None = None) -> None:
        super().__init__(f"{cause.symptom}. Try again shortly.", retry_after=2)
        self.cause = cause
        self.diagnosis = diagnosis or f"{cause.symptom}: {cause.cure}."  # for the host alone


_BUSY = ("55P03", "40P01", "57014")  # lock timeout, deadlock, cancelled statement
# By the start of the SQLSTATE; the first match counts.
_CAUSES = {
    ("25006",): Cause.READ_ONLY,
    ("53100",): Cause.DISK_FULL,
    ("28", "3D", "53300"): Cause.REFUSED,
    ("53", "58"): Cause.FAILING,
    ("08", "57", "25P03"): Cause.UNREACHABLE,  # connection, shutdown, idle for too long
    # A restore drops each table for a moment, and with it the key that an upsert names.
    ("42P01", "42704", "42P10"): Cause.RESTORING,
}


@contextmanager
def translated_errors() -> Iterator[None]:
    """Raise `Busy` or `Outage` in place of an error that is no fault of the statement."""
    try:
        yield
    except exc.TimeoutError as error:
        raise Busy("Every database connection is in use. Try again.") from error
    except (exc.DBAPIError, asyncpg.PostgresError) as error:
        if _sqlstate(error) in _BUSY:
            raise Busy("A lock was not released in time. Try again.") from error
        if cause := _cause_of(error):
            raise Outage(cause) from error
        if getattr(error, "connection_invalidated", False):
            raise Outage(Cause.UNREACHABLE) from error
        raise
    except TimeoutError as error:
        raise Outage(Cause.SLOW) from error
    except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        raise Outage(Cause.UNREACHABLE) from error


def failure_to_connect(error: Exception, tls_options: str) -> Outage:
    """The driver's own message is left out where it could quote the URL, and so its password."""
    if diagnosis := _refusal(error, tls_options):
        return Outage(Cause.REFUSED, diagnosis)
    if isinstance(error, socket.gaierror):
        unknown = "The host in ROOST_DATABASE_URL is not known: check its spelling."
        return Outage(Cause.UNREACHABLE, unknown)
    return Outage(_cause_of(error) or Cause.UNREACHABLE)


def _refusal(error: Exception, tls_options: str) -> str | None:
    check_tls = f"check {tls_options} in ROOST_DATABASE_URL"
    match error:
        case asyncpg.InvalidCatalogNameError():
            return "The database in ROOST_DATABASE_URL does not exist: create it with `createdb`."
        case asyncpg.InvalidAuthorizationSpecificationError():
            return (
                "Postgres refuses the login in ROOST_DATABASE_URL: "
                "check its user and password, and the server's pg_hba.conf."
            )
        case asyncpg.TooManyConnectionsError():
            return "The server in ROOST_DATABASE_URL is full: raise its max_connections."
        case asyncpg.PostgresError() if option := _refused_option(error):
            return f"The server refuses the option {option} in ROOST_DATABASE_URL: remove it."
        case ssl.SSLError():
            reason = getattr(error, "verify_message", None) or getattr(error, "reason", "no reason")
            return f"TLS to the database failed ({reason}): {check_tls}."
        case ConnectionError() if "SSL" in str(error):
            return f"The database does not offer TLS: {check_tls}."
        case asyncpg.ClientConfigurationError() if "root certificate" in str(error):
            return "ROOST_DATABASE_URL needs sslrootcert to verify the server: a file, or `system`."
        case ValueError():
            return f"An option has a value that the driver does not know: {check_tls}."
    return None


def _refused_option(error: Exception) -> str | None:
    named = re.search(r'parameter(?: in options)?:? "?([\w.-]+)', str(error))
    return named[1] if named else None


def _sqlstate(error: Exception) -> str:
    return getattr(getattr(error, "orig", error), "sqlstate", None) or ""


def _cause_of(error: Exception) -> Cause | None:
    sqlstate = _sqlstate(error)
    return next((cause for starts, cause in _CAUSES.items() if sqlstate.startswith(starts)), None)

"""Finding the database for a command, and saying what is wrong when it cannot be used."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import structlog

from app.cli.output import warn
from app.db.embedded import cluster_exists, default_data_dir, embedded_cluster
from app.db.engine import Database
from app.db.migrate import migrate, stored_revision
from app.db.outages import Outage
from app.errors import SetupError
from app.settings import Settings
from app.sync.panel_identity import refuse_another_panels_database

WATCH_SECONDS = 2
RETRY_SECONDS = 30

T = TypeVar("T")

log = structlog.get_logger()


class NoDatabase(SetupError):
    def __init__(self, settings: Settings) -> None:
        unset = "" if settings.database_url else "ROOST_DATABASE_URL is not set, and "
        super().__init__(
            f"There is no Roost database: {unset}there is none in {place_of_database(settings)}. "
            f"Run this as Roost's user, in the folder that holds its .env (this is {Path.cwd()}), "
            "or make a database with `roost sync` or `roost migrate`."
        )


@contextmanager
def located_database(settings: Settings, *, create: bool = False) -> Iterator[str]:
    """The URL of the configured database, or else of the embedded one, with its schema untouched.

    Without `create`, it must already be Roost's. Run from another folder, as by cron, a command
    misses its .env, and must not seem to succeed on a new database.
    """
    if not create and _cluster_is_missing(settings):
        raise NoDatabase(settings)
    with (
        nullcontext(settings.database_url.get_secret_value())
        if settings.database_url
        else embedded_cluster(_data_dir(settings))
    ) as url:
        try:
            if run_on(url, stored_revision) is None and not create:
                raise NoDatabase(settings)
            yield url
        except Outage as outage:
            raise SetupError(outage.diagnosis) from None


@contextmanager
def restarting_embedded_cluster(settings: Settings) -> Iterator[None]:
    """Start the embedded cluster again if it dies during the block, since nothing else would."""
    stopping = threading.Event()

    def watch() -> None:
        while not settings.database_url and not stopping.wait(WATCH_SECONDS):
            try:
                # Not if the folder has been deleted, which would start an empty one.
                if cluster_exists(_data_dir(settings)):
                    with embedded_cluster(_data_dir(settings)):
                        pass
            except SetupError as error:
                log.error(str(error))
                stopping.wait(RETRY_SECONDS)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        stopping.set()
        watcher.join()


def _data_dir(settings: Settings) -> Path:
    return settings.data_dir or default_data_dir()


def _cluster_is_missing(settings: Settings) -> bool:
    return not settings.database_url and not cluster_exists(_data_dir(settings))


def place_of_database(settings: Settings) -> str:
    """Where the settings point, for a message. It leaves out the login."""
    if not settings.database_url:
        return str(_data_dir(settings))
    url = urlsplit(settings.database_url.get_secret_value())
    return f"ROOST_DATABASE_URL ({url.netloc.rpartition('@')[2]}{url.path})"


def has_database(settings: Settings) -> bool:
    """Whether there is one to use without making it."""
    try:
        with located_database(settings):
            return True
    except NoDatabase:
        return False


@contextmanager
def migrated_database(
    settings: Settings, *, create: bool = False, any_panel: bool = False
) -> Iterator[str]:
    """Yield the database's URL, once it is migrated. Any warning about the settings comes last.

    Without `any_panel`, another panel's database is refused.
    """
    is_new = _cluster_is_missing(settings)
    with located_database(settings, create=create) as url:
        if not any_panel:
            run_on(url, lambda database: refuse_another_panels_database(database, settings))
        asyncio.run(migrate(url))
        yield url
    for warning in settings.warnings():
        warn(warning)
    if is_new:
        warn(f"ROOST_DATABASE_URL is not set, so a new database was made in {_data_dir(settings)}.")


def run_with_database(
    settings: Settings,
    work: Callable[[Database], Awaitable[T]],
    *,
    create: bool = False,
    any_panel: bool = False,
) -> T:
    with migrated_database(settings, create=create, any_panel=any_panel) as url:
        return run_on(url, work)


def run_on(url: str, work: Callable[[Database], Awaitable[T]]) -> T:
    """Connect, do the work and disconnect, with no migration and no check."""

    async def run() -> T:
        database = Database(url)
        try:
            return await work(database)
        finally:
            await database.close()

    return asyncio.run(run())
